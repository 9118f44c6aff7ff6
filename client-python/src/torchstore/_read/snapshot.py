"""One located version, and the copies that read it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from torchstore._call import Call
from torchstore._copy.families import PieceCopies
from torchstore._copy.programs import Programs
from torchstore._errors import DeadlineExceeded, TorchStoreError, VersionEvicted
from torchstore._net import reports
from torchstore._net.connection import Connection
from torchstore._net.rpc import BlobMissing
from torchstore._net.session import HolderSession
from torchstore._net.stubs import Controller
from torchstore._plan.read import ReadPlan
from torchstore._read.layouts import contents_of
from torchstore._read.sources import HOLDER_FAILED, HOLDERS_AT_ONCE, Sources
from torchstore._transports import inline
from torchstore._transports.base import Access, Copy, Window
from torchstore._transports.choice import Choice
from torchstore._transports.registry import GRPC
from torchstore._values import objects
from torchstore.v1 import controller_pb2 as controller

T = TypeVar("T")
Found = tuple[str, controller.Located]
"""A key, and one of its versions."""


class Snapshot:
    """Pieces go by their place in `located.pieces`, and are leased when first needed."""

    def __init__(self, connection: Connection, found: Found, call: Call, open_ended: bool) -> None:
        key, self.located = found
        self.connection = connection
        self.staged: tuple[ReadPlan, Copy] | None = None
        """A quicker way to do a plan's copy, which a prefetch has made."""
        self.choice = Choice.of(connection.strategy)
        try:
            self.contents = contents_of(self.located, connection, call)
        except BlobMissing:
            raise VersionEvicted("the version was evicted before it could be read") from None
        pieces = self.located.pieces
        goes_inline = not (open_ended or is_offered(self.located)) and self.choice.goes_inline(
            sum(piece.size_bytes for piece in pieces),
            any(holder.gpu for piece in pieces for holder in piece.holders),
        )
        self.sources = Sources(
            connection,
            key,
            self.located,
            open_ended=open_ended,
            inline=goes_inline,
            fans_out=self.choice.reads_locally,
        )

    def lease_all(self, call: Call, to_read_all: bool = True) -> None:
        sizes = enumerate(piece.size_bytes for piece in self.located.pieces)
        self.sources.lease({index: size * to_read_all for index, size in sizes if size}, call)

    def _lease(self, by_piece: Mapping[int, PieceCopies], call: Call) -> None:
        pieces, whole = self.located.pieces, self.choice.must_map == "host"
        wanted = {
            i: pieces[i].size_bytes if whole else copies.nbytes for i, copies in by_piece.items()
        }
        self.sources.lease(wanted, call)

    def is_near(self, session: HolderSession) -> bool:
        return session.is_local and self.choice.reads_locally

    def prepare_copies(
        self, by_piece: Mapping[int, PieceCopies], programs: Programs, call: Call
    ) -> Copy:
        self._lease(by_piece, call)
        if self.sources.inline:
            return functools.partial(self._unpack, by_piece)
        # This node's pieces go together, so that one launch steps them.
        by_holder: dict[HolderSession | None, dict[int, PieceCopies]] = {}
        for index, copies in by_piece.items():
            session = self.sources.leased[index].lease.session
            by_holder.setdefault(None if self.is_near(session) else session, {})[index] = copies
        steps = [self._from(session, each, programs, call) for session, each in by_holder.items()]
        if len(steps) == 1:
            return steps[0]
        return lambda call: call.run_all(
            [functools.partial(copy, call) for copy in steps], HOLDERS_AT_ONCE
        )

    def _unpack(self, by_piece: Mapping[int, PieceCopies], call: Call) -> None:
        for index, copies in by_piece.items():
            inline.unpack(self.sources.inline[index], copies, call)
            self.choice.report(GRPC, True, copies.nbytes)

    def _from(
        self,
        holder: HolderSession | None,
        by_piece: Mapping[int, PieceCopies],
        programs: Programs,
        call: Call,
    ) -> Copy:
        """The copy from this node, or from a holder that another replaces if it fails."""
        accesses = [self.access(index, copies) for index, copies in by_piece.items()]
        if holder is None:
            return self.choice.prepare(accesses, True, programs, call)

        def elsewhere(error: TorchStoreError, call: Call) -> Copy:
            self.sources.give_up(holder, by_piece, error)
            return self.prepare_copies(by_piece, programs, call)

        def copy(call: Call) -> None:
            try:
                first(call)
            except HOLDER_FAILED as error:
                elsewhere(error, call)(call)

        try:
            first = self.choice.prepare(accesses, True, programs, call)
        except HOLDER_FAILED as error:
            return elsewhere(error, call)
        return copy

    def access(self, index: int, copies: PieceCopies) -> Access:
        lease, grant, patience = self.sources.leased[index]
        return Access(lease, grant, copies, patience)

    def copies(self, plan: ReadPlan) -> dict[int, PieceCopies]:
        pairs = enumerate(zip(self.contents.layouts, self.located.pieces, strict=True))
        every = {index: plan.copies(layout, piece.skipped) for index, (layout, piece) in pairs}
        return {index: copies for index, copies in every.items() if copies.nbytes}

    def lease(self, plan: ReadPlan, call: Call) -> bool:
        """Leases the pieces that the plan needs. Returns whether they are all on this node."""
        self._lease(self.copies(plan), call)
        return all(self.is_near(each.lease.session) for each in self.sources.leased.values())

    def prepare(self, plan: ReadPlan, call: Call) -> Copy:
        """Leases those too, and does all but the copy."""
        return self.prepare_copies(self.copies(plan), plan.programs, call)

    def objects(self, names: Sequence[str], call: Call) -> dict[str, object]:
        """Each comes from the first schema that has it."""
        by_schema: dict[bytes, list[str]] = {}
        for name in names:
            by_schema.setdefault(self.contents.holders(name)[0].hash, []).append(name)
        loaded = {}
        for index, (layout, piece) in enumerate(
            zip(self.contents.layouts, self.located.pieces, strict=True)
        ):
            schema = layout.schema
            if (
                schema.hash in by_schema
                and (offset := layout.placement(piece.skipped).objects_offset) is not None
            ):
                packed = np.empty(piece.size_bytes - offset, np.uint8)
                self.prepare_copies(
                    {index: PieceCopies.of_bytes(offset, packed)}, Programs(), call
                )(call)
                wanted = by_schema.pop(schema.hash)
                pickles = objects.split(packed, schema.slots[schema.entries[wanted[0]].form])
                for name in wanted:
                    pickled = pickles[schema.entries[name].slot]
                    loaded[name] = objects.load(name, pickled, self.connection.trusts_pickles)
        return loaded

    def window(self, index: int, call: Call) -> Window:
        return self.choice.window(self.access(index, PieceCopies([])), call)

    def note_loaded(self) -> None:
        located = self.located
        reports.loaded(self.connection.reports_to, located.store_id, located.version.number)

    def release(self) -> None:
        self.staged = None
        self.sources.release()


def is_offered(located: controller.Located) -> bool:
    return any(volume.offer for volume in located.volumes)


def await_newer(
    connection: Connection, key: str, after: int, store_id: str, call: Call
) -> controller.Located:
    """`store_id` is the store that numbered `after`, if known."""
    if not store_id:
        store_id = connection.describe(call).store_id
    request = controller.WaitRequest(key=connection.key(key), after=after, store_id=store_id)
    try:
        located = connection.controller.wait_for(Controller.Wait, request, call)
    except DeadlineExceeded:
        if connection.controller.silence.seconds:
            raise
        newer = f"version after {after}" if after else "version"
        raise DeadlineExceeded(f"no {newer} came within {call.timeout:g} s") from None
    return connection.found(key, located)


def reading(
    connection: Connection,
    find: Callable[[], Found],
    begin: Callable[[Snapshot], T],
    call: Call,
    open_ended: bool = False,
) -> tuple[Snapshot, T]:
    """Locates a version and has `begin` lease what it needs, again if it goes meanwhile."""
    evicted = 0
    while True:
        key, located = found = find()
        snapshot = None
        try:
            snapshot = Snapshot(connection, found, call, open_ended)
            if evicted:  # Planning may take longer than a writer's step.
                snapshot.lease_all(call, to_read_all=open_ended)
            return snapshot, begin(snapshot)
        except BaseException as error:
            if snapshot:
                snapshot.release()
            if not isinstance(error, VersionEvicted):
                raise
            if evicted == located.version.number:
                if not is_offered(located):
                    raise
                # A writer has ended this offer to make the next, and that version is still open.
                await_newer(connection, key, evicted, located.store_id, call)
        if not call.remaining():
            raise call.expired()
        evicted = located.version.number
