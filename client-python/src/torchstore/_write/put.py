"""One put, from the caller's value to a sealed piece. `Put.send` is the whole way."""

import functools
import threading
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Literal, NamedTuple

import torch

from torchstore import _limits
from torchstore._call import Call, explaining
from torchstore._errors import PutAborted, TorchStoreError, Unsupported, quoted
from torchstore._net import directory, groups
from torchstore._net.connection import Connection
from torchstore._net.groups import Group
from torchstore._offer import offers
from torchstore._plan.casting import Casting, matching, patterns
from torchstore._values import digest, dtensor, objects
from torchstore._values.holdings import Holdings
from torchstore._values.tree import MOST_DEPTH, Tree
from torchstore._write import abandoning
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

_BATCH_THREADS = 8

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
    ) -> None:
        self._direct = direct
        self._follows = follows
        self.is_streamed = bool(follows)
        self.more = False
        """Whether the writer will add another piece to the version."""
        self._store_name = store_name
        self._key = key
        self._labels = labels
        self._id = uuid.uuid4().hex
        self._guard = Guard()
        self._opened, self._sealed = bool(follows), False
        self.group: Group | None = None
        self._exchange: Exchange | None = None
        self.copied = threading.Event()
        """Set once its tensors may change."""
        self._turn = Turn((repr(store_name), repr(key), repr(writers), follows))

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
        self._objects = objects.pack(values) if values else None
        self._request = wire.OpenRequest(
            metadata=self._labels.metadata_json(),
            ttl_millis=self._labels.ttl_millis(),
            durable=self._labels.is_durable(self._direct),
            rollback=self._labels.rolls_back(),
        )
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
        self._request.put.CopyFrom(self._identity().message(connection, call))
        self._opened = True
        with PieceWriter(
            connection, self._source.prepared, self._objects, self._manner, call
        ) as piece:
            if self._direct:
                opened = self._offer(connection, piece, call)
            else:
                opened = self._open(piece, call)
                self._turn.pass_on()
                if self.more and not opened.more:
                    raise Unsupported("the store's release takes only one piece from each writer")
                self._learn_from(opened, connection)
                piece.fill(opened)
                with call.touching():
                    checksums, change = self._checksums(), self._guard.change()
                self.copied.set()
                if change:
                    raise PutAborted(f"{change} while it was being copied, so nothing is stored")
                durable = self._request.durable
                piece.seal(
                    opened, SealRequest(put_id=self._id, checksums=checksums, durable=durable)
                )
        self._sealed = True
        return opened.version

    def _open(self, piece: PieceWriter, call: Call) -> wire.OpenReply:
        """A put that has its call to itself uses the wait for the controller."""
        if not self._copies_while_opening:
            return piece.open(self._request, call)

        def begin_guard() -> None:
            with call.touching():
                self._guard.begin(self._source.holdings, self._source.prepared, lasts=False)

        call.deferred.put(begin_guard)  # No byte is copied before that has run.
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
            self._source.prepared.checksums.exclusive = opened.exclusive_boxes
        if opened.ranks_awaited and self._request.put.HasField("age_millis"):
            connection.heartbeats.keep_up(self._request.put)

    @property
    def _has_peers(self) -> bool:
        return self.group is not None and self.group.size > 1

    def _checksums(self) -> Checksums | None:
        checksums = self._source.prepared.checksums if self._has_peers else None
        return checksums.take(self._digest, self._may_differ) if checksums else None

    def _identity(self) -> Identity:
        key = _limits.text("the key", self._key)
        step = self._labels.checked_step()
        return Identity(key, self._id, self.group, step, self._follows, self.more)


def _source_of(connection: Connection, key: str, tree: Tree, casting: Casting) -> Source:
    holdings = Holdings(tree.entries, writable=False)
    last = connection.put_plans.get(_limits.text("the key", key))
    prepared = PreparedPut.after(last, tree, holdings, casting)
    return Source(tree, holdings, connection.put_plans.put(key, prepared))


def put_all(
    store_name: str,
    entries: Mapping[str, object],
    writers: object,
    labels: Labels,
    is_state_dict: bool = False,
    casting: Callable[[], Casting] = Casting,
    direct: bool = False,
) -> Callable[[Call], dict[str, int]]:
    """Takes a turn for each key now. The work checks all values before it sends any."""
    entries = dict(entries)
    puts = {key: Put(store_name, key, writers, labels, direct) for key in entries}

    def work(call: Call) -> dict[str, int]:
        versions: dict[str, int] = {}

        def send(key: str) -> None:
            with explaining(f"put {quoted(key)}"):
                versions[key] = puts[key].send(connection, call)

        with ExitStack() as stack:
            for put in puts.values():
                stack.enter_context(put)
            for key, put in puts.items():
                with explaining(f"put {quoted(key)}"):
                    put.group = writers_of(entries[key], is_state_dict, writers)
                    put.set_quantizes(bool(casting().quantize), call)
            connection = directory.connection(store_name)
            for key, put in puts.items():
                with explaining(f"put {quoted(key)}"), call.touching():
                    tree = Tree(entries[key], is_state_dict)
                    put.check(
                        _source_of(connection, key, tree, casting()),
                        "now" if len(puts) == 1 else "batched",
                    )
            call.run_all([functools.partial(send, key) for key in puts], _BATCH_THREADS)
        return {key: versions[key] for key in puts}

    return work
