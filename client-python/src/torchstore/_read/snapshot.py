"""One located version, and the leases that keep its pieces in place while it is read."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from torchstore._call import Call
from torchstore._copy.plan import Plan
from torchstore._errors import DeadlineExceeded, VersionEvicted
from torchstore._lru import Lru
from torchstore._net.connection import Connection
from torchstore._net.lease import Lease
from torchstore._net.rpc import BlobMissing
from torchstore._read.contents import contents_of
from torchstore._read.incoming import Incoming
from torchstore._transports import chunks
from torchstore._transports.base import Access, Copy, Programs, Window
from torchstore._transports.choice import GRPC, Choice
from torchstore._values import objects
from torchstore.v1 import controller_pb2 as controller
from torchstore.v1 import volume_pb2 as volume

T = TypeVar("T")


class Snapshot:
    """Pieces go by their place in `located.pieces`, and are leased when first needed."""

    def __init__(
        self, connection: Connection, located: controller.Located, call: Call, open_ended: bool
    ) -> None:
        self.located = located
        self.connection = connection
        self.before_release: Callable[[], object] | None = None
        self._open_ended = open_ended
        self._choice = Choice.of(connection.strategy)
        self._leases: dict[int, tuple[Lease, volume.Grant]] = {}
        self._inline: dict[int, bytes] = {}
        try:
            self.contents = contents_of(located, connection, call)
        except BlobMissing:
            raise VersionEvicted("the version was evicted before it could be read") from None
        pieces = located.pieces
        self._goes_inline = not open_ended and self._choice.goes_inline(
            sum(piece.size_bytes for piece in pieces), any(piece.holders[0].gpu for piece in pieces)
        )

    def lease_all(self, call: Call) -> None:
        self._lease((i for i, piece in enumerate(self.located.pieces) if piece.size_bytes), call)

    def _lease(self, wanted: Iterable[int], call: Call) -> None:
        pieces = self.located.pieces
        by_volume: dict[str, list[int]] = {}
        for index in wanted:
            if index not in self._leases and index not in self._inline:
                by_volume.setdefault(pieces[index].holders[0].volume, []).append(index)
        for info in self.located.volumes:
            if indices := by_volume.get(info.ref.id):
                lease = Lease(self.connection.link(info, call), self.before_release)
                request = volume.LeaseRequest(
                    lease=lease.ref,
                    pieces=[pieces[index].id for index in indices],
                    open_ended=self._open_ended,
                    inline=self._goes_inline,
                )
                try:
                    reply = lease.link.ask("Lease", request, volume.LeaseReply, call)
                except BaseException:
                    lease.release()
                    raise
                if self._goes_inline:
                    lease.ended_by_volume()
                    self._inline.update(zip(indices, reply.data, strict=True))
                else:
                    self._leases.update(
                        zip(indices, ((lease, grant) for grant in reply.grants), strict=True)
                    )

    def _prepare(self, plans: Mapping[int, Plan], programs: Programs, call: Call) -> Copy:
        self._lease(plans, call)
        if not self._goes_inline:
            accesses = [Access(*self._leases[index], plan) for index, plan in plans.items()]
            return self._choice.prepare(accesses, True, programs, call)

        def copy(call: Call) -> None:
            for index, plan in plans.items():
                chunks.unpack_inline(self._inline[index], plan, call)
                self._choice.report(GRPC, True, plan.nbytes)

        return copy

    def prepare(self, incoming: Incoming, call: Call) -> Copy:
        """Leases the pieces that the tensors need, and does all but the copy."""
        pairs = enumerate(zip(self.contents.layouts, self.located.pieces, strict=True))
        plans = {index: incoming.plan(layout, piece.skipped) for index, (layout, piece) in pairs}
        return self._prepare(
            {i: plan for i, plan in plans.items() if plan.nbytes}, incoming.programs, call
        )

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
                self._prepare({index: Plan.of_bytes(offset, packed)}, Lru(1), call)(call)
                wanted = by_schema.pop(schema.hash)
                pickles = objects.split(packed, schema.slots[schema.entries[wanted[0]].form])
                for name in wanted:
                    pickled = pickles[schema.entries[name].slot]
                    loaded[name] = objects.load(name, pickled, self.connection.trusts_pickles)
        return loaded

    def window(self, index: int, call: Call) -> Window:
        return self._choice.window(Access(*self._leases[index], Plan([])), call)

    def release(self) -> None:
        for lease, _ in self._leases.values():
            lease.release()
        self.forget()

    def forget(self) -> None:
        """Leaves each lease to end with the last tensor that uses it."""
        self._leases.clear()


def locate(connection: Connection, key: str, version: int | None, call: Call) -> controller.Located:
    request = controller.LocateRequest(key=connection.key(key), version=version)
    located = connection.controller.ask("Locate", request, controller.Located, call)
    connection.store_id = located.store_id
    return located


def await_newer(
    connection: Connection, key: str, after: int, store_id: str, call: Call
) -> controller.Located:
    """`store_id` is the store that numbered `after`, if known."""
    if not store_id:
        store_id = connection.describe(call).store_id
    request = controller.WaitRequest(key=connection.key(key), after=after, store_id=store_id)
    try:
        located = connection.controller.wait_for("Wait", request, controller.Located, call)
    except DeadlineExceeded:
        newer = f"version after {after}" if after else "version"
        raise DeadlineExceeded(f"no {newer} came within {call.timeout:g} s") from None
    connection.store_id = located.store_id
    return located


def reading(
    connection: Connection,
    find: Callable[[], controller.Located],
    begin: Callable[[Snapshot], T],
    call: Call,
    open_ended: bool = False,
) -> tuple[Snapshot, T]:
    """Locates a version and has `begin` lease what it needs, again if it goes meanwhile."""
    evicted = 0
    while True:
        located = find()
        snapshot = None
        try:
            snapshot = Snapshot(connection, located, call, open_ended)
            if evicted:  # Planning may take longer than a writer's step.
                snapshot.lease_all(call)
            return snapshot, begin(snapshot)
        except BaseException as error:
            if snapshot:
                snapshot.release()
            if not isinstance(error, VersionEvicted) or evicted == located.version.number:
                raise
        if not call.remaining():
            raise call.expired()
        evicted = located.version.number
