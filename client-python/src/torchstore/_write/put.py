"""One put, from the caller's value to a sealed piece. `Put.send` is the whole way."""

import functools
import threading
import uuid
from collections.abc import Hashable
from contextlib import suppress
from typing import Literal, NamedTuple

import torch

from torchstore import _limits
from torchstore._call import Call
from torchstore._errors import PutAborted, StoreFull, TorchStoreError, Unsupported
from torchstore._net import groups
from torchstore._net.connection import Connection
from torchstore._net.groups import Group
from torchstore._offer import offers
from torchstore._plan.casting import matching, patterns
from torchstore._values import digest, dtensor, objects
from torchstore._values.holdings import Holdings
from torchstore._values.optimizers import Moment
from torchstore._values.tree import MOST_DEPTH, Tree
from torchstore._write import abandoning, spanning
from torchstore._write.abandoning import Identity
from torchstore._write.edges import Exchange, nothing_to_quantize
from torchstore._write.filling import Manner
from torchstore._write.guard import Guard
from torchstore._write.labels import Labels
from torchstore._write.piece import PieceWriter
from torchstore._write.prepared import PreparedPut
from torchstore._write.turns import Turn
from torchstore.v1 import controller_pb2 as wire
from torchstore.v1.common_pb2 import Checksums, VolumeInfo
from torchstore.v1.volume_pb2 import SealRequest

When = Literal["now", "batched", "background"]


class Source(NamedTuple):
    """A value that has passed every check that needs no store."""

    tree: Tree
    holdings: Holdings
    prepared: PreparedPut


def writers_of(value: object, is_state_dict: bool, writers: object) -> Group | None:
    if writers is not None:
        return groups.given("writers", writers)
    return groups.of_dtensors(
        dtensor.find_all(value, MOST_DEPTH if is_state_dict else 0), is_state_dict
    )


def turn_of(store_name: str, key: str, writers: object, follows: str = "") -> Hashable:
    return repr(store_name), repr(key), repr(writers), follows


class Put:
    """Made on the caller's thread, where it takes its turn, and then run inside `with`."""

    def __init__(
        self,
        store_name: str,
        key: str,
        writers: object,
        labels: Labels,
        direct: bool,
        follows: str = "",
        begun: tuple[Turn, Moment] | None = None,
    ) -> None:
        """`begun` has its turn and its moment, if those were taken earlier."""
        self._turn, moment = begun or (Turn(turn_of(store_name, key, writers, follows)), None)
        self._direct = direct
        self._follows = follows
        self.is_streamed = bool(follows)
        self.more = False
        """Whether the writer will add another piece to the version."""
        self._store_name = store_name
        self._key = key
        self._labels = labels
        self._id = uuid.uuid4().hex
        self._guard = Guard(moment)
        self._opened, self._is_placed, self._sealed = bool(follows), False, False
        self.group: Group | None = None
        self._exchange: Exchange | None = None
        self.copied = threading.Event()
        """Set once its tensors may change."""

    def following(self) -> "Put":
        """That of the next piece. The first one's labels are the version's."""
        labels = self._labels._replace(metadata=None, ttl=None, rollback=False)
        after = Put(self._store_name, self._key, None, labels, self._direct, self._id)
        after.group = self.group
        return after

    def __enter__(self) -> "Put":
        return self

    def __exit__(self, _kind: object = None, error: object = None, _stack: object = None) -> None:
        self.copied.set()
        try:
            if self._exchange and isinstance(error, Exception):
                self._exchange.fail(error)
            is_counted = self._has_peers and self._labels.step is None
            if not self._sealed and (is_counted or self._opened):
                with suppress(TorchStoreError):
                    self._turn.pass_on(abandoning.noting(self._store_name, self._identity()))
        finally:
            self._turn.pass_on()
        # Also of later puts, which failed while this one had the turn.
        abandoning.try_to_report(self._store_name, self._key)

    def check(self, source: Source, when: When = "now") -> None:
        """Does all that can fail on bad input. It is sent "now", or else after other work."""
        self._identity()
        self._source = source
        values = {name: source.tree.entries[name] for name in source.prepared.plan.object_names}
        packed = values.get("")
        self._request = wire.OpenRequest(
            items=packed.items if isinstance(packed, objects.Packed) else None
        )
        self._objects = (
            packed.data
            if isinstance(packed, objects.Packed)
            else objects.pack(values)
            if values
            else None
        )
        self._labels.fill(self._request, self._direct)
        self._may_differ = patterns("may_differ", self._labels.may_differ)
        if self._has_peers:
            _ = source.prepared.checksums
        is_background = when == "background"
        self._copies_while_opening = when == "now" and not (
            self._direct or source.prepared.filling.edges.exist
        )
        if not self._copies_while_opening:
            self._guard.begin(source.holdings, source.prepared, self._direct, is_background)
        entries = source.tree.entries
        self._digest = functools.cache(lambda name: digest.checksum(name, entries[name]))
        for name in values if is_background and self._has_peers else ():
            if not matching(self._may_differ)(name):
                self._digest(name)
        self._manner = Manner(self._floors() if source.prepared.quantizes else [], is_background)

    def set_quantizes(self, does: bool, call: Call) -> None:
        """Once its group is known. Streams' ranks end their pieces apart, and so cannot meet."""
        self._exchange = None
        if does and self.group and self._has_peers and (ranks := self.group.process_group):
            self._exchange = Exchange(ranks, (self._key, self._labels.checked_step()), call)

    def _floors(self) -> list[torch.Tensor]:
        prepared = self._source.prepared
        if not (prepared.plan.scaled or self.is_streamed or self._has_peers):
            raise nothing_to_quantize()
        return prepared.filling.edges.agree(self._exchange)

    def send(self, connection: Connection, call: Call) -> int:
        """Returns the version's number."""
        self._turn.wait(call)
        abandoning.report(connection, self._key, call)
        try:
            return self._send(connection, call)
        except StoreFull as error:
            with suppress(TorchStoreError):
                spanning.explain(error, self._source.prepared, self._key, connection, Call(1))
            raise

    def _send(self, connection: Connection, call: Call) -> int:
        whole = self._source.prepared
        may_be_cut = self._has_peers and not (self._direct or whole.parts)
        if may_be_cut and spanning.must_cut(whole, connection, call):
            whole.parts = self._parts(connection, call)
        if not whole.parts:
            try:
                return self._send_piece(whole, True, connection, call)
            except StoreFull:
                if not self._is_placed and call.remaining():
                    whole.parts = self._parts(connection, call)
                if not whole.parts:
                    raise
        return self._send_parts(whole.parts, connection, call)

    def _parts(self, connection: Connection, call: Call) -> list[PreparedPut]:
        return spanning.parts_of(*self._source, self._key, self._has_peers, connection, call)

    def _send_parts(self, parts: list[PreparedPut], connection: Connection, call: Call) -> int:
        """As a piece each, since no one volume has room for all."""
        more, self._source.prepared.parts = self.more, []
        for part in parts[:-1]:
            self.more = True
            self._send_piece(part, False, connection, call)
            self._follows, self._id = self._id, uuid.uuid4().hex
        self.more = more
        version = self._send_piece(parts[-1], True, connection, call)
        self._source.prepared.parts = parts
        return version

    def _send_piece(
        self, prepared: PreparedPut, is_last: bool, connection: Connection, call: Call
    ) -> int:
        self._prepared = prepared
        self._request.put.CopyFrom(self._identity().message(connection, call))
        self._opened = True
        with PieceWriter(connection, prepared, self._objects, self._manner, call) as piece:
            if self._direct:
                opened = self._offer(connection, piece, call)
            else:
                opened = self._open(piece, call)
                self._is_placed = True
                self._turn.pass_on()
                if self.more and not opened.more:
                    raise Unsupported("the store's release takes only one piece from each writer")
                self._learn_from(opened, connection)
                piece.fill(opened)
                with call.touching():
                    checksums, change = self._checksums(), self._guard.change()
                if is_last:
                    self.copied.set()
                if change:
                    raise PutAborted(f"{change} while it was being copied, so nothing is stored")
                durable = self._request.durable
                piece.seal(
                    opened, SealRequest(put_id=self._id, checksums=checksums, durable=durable)
                )
        self._sealed = is_last
        return opened.version

    def _open(self, piece: PieceWriter, call: Call) -> wire.OpenReply:
        """A put that has its call to itself uses the wait for the controller."""
        if not self._copies_while_opening:
            return piece.open(self._request, call)
        self._copies_while_opening = False

        def begin_guard() -> None:
            with call.touching():
                self._guard.begin(self._source.holdings, self._source.prepared, lasts=False)

        call.deferred.put(begin_guard)  # No byte is copied before that has run.
        if self._prepared is not self._source.prepared:
            return piece.open(self._request, call)
        return piece.open_early(self._request, after_queued=self._guard.look_now)

    def _offer(self, connection: Connection, piece: PieceWriter, call: Call) -> wire.OpenReply:
        """Opens the piece as sealed, with this process as its holder."""

        def open_(offer: VolumeInfo, guarded: bytes) -> wire.OpenReply:
            with call.touching():
                added = wire.OpenRequest(
                    offer=offer, guarded_offer=guarded, checksums=self._checksums()
                )
                self._guard.settle()
            self._request.MergeFrom(added)
            self._learn_from(opened := piece.open(self._request, call), connection)
            return opened

        plan = self._source.prepared.plan
        return offers.of(connection).offer(self._key, self._guard, plan, self._objects, open_, call)

    def _learn_from(self, opened: wire.OpenReply, connection: Connection) -> None:
        if self._has_peers:
            self._prepared.checksums.exclusive = opened.exclusive_boxes
        if opened.ranks_awaited and self._request.put.HasField("age_millis"):
            connection.heartbeats.keep_up(self._request.put)

    @property
    def _has_peers(self) -> bool:
        return self.group is not None and self.group.size > 1

    def _checksums(self) -> Checksums | None:
        checksums = self._prepared.checksums if self._has_peers else None
        return checksums.take(self._digest, self._may_differ) if checksums else None

    def checked_key(self) -> str:
        return _limits.text("the key", self._key)

    def _identity(self) -> Identity:
        key, step = self.checked_key(), self._labels.checked_step()
        return Identity(key, self._id, self.group, step, self._follows, self.more)
