"""One put, from the caller's value to a sealed piece, or to telling the group that it failed."""

import functools
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import NamedTuple

from torchstore import _limits
from torchstore._call import Call, explaining
from torchstore._errors import PutAborted, TorchStoreError, quoted
from torchstore._net import directory, groups
from torchstore._net.connection import Connection
from torchstore._net.groups import Group
from torchstore._offer import offers
from torchstore._process import PerProcess
from torchstore._values import dtensor, objects, optimizers
from torchstore._values.holdings import Holdings
from torchstore._values.tree import MOST_DEPTH, Tree
from torchstore._write.guard import Guard
from torchstore._write.head_start import HeadStart
from torchstore._write.options import Casting, Labels, patterns
from torchstore._write.outgoing import Outgoing
from torchstore._write.piece import PieceWriter
from torchstore._write.turns import Turn
from torchstore.v1 import controller_pb2 as wire
from torchstore.v1.common_pb2 import Checksums, Done, VolumeInfo
from torchstore.v1.volume_pb2 import SealRequest

_ABANDON_SECONDS = 1.0
_BATCH_THREADS = 8


class Source(NamedTuple):
    """A value that has passed every check that needs no store."""

    tree: Tree
    holdings: Holdings
    outgoing: Outgoing
    head_start: HeadStart | None


class _Identity(NamedTuple):
    put_id: str
    group: Group | None
    step: int | None


# By store name and key. The controller must hear of these before the rank's next put of the key.
_unreported: PerProcess[dict[tuple[str, str], list[_Identity]]] = PerProcess(dict)


def writers_of(value: object, is_state_dict: bool, writers: object) -> Group | None:
    if writers is not None:
        return groups.given("writers", writers)
    return groups.of_dtensors(
        dtensor.find_all(value, MOST_DEPTH if is_state_dict else 0), is_state_dict
    )


class Put:
    """Made on the caller's thread, where it takes its turn, and then run inside `with`."""

    def __init__(
        self, store_name: str, key: str, writers: object, labels: Labels, direct: bool
    ) -> None:
        self._direct = direct
        self._store_name = store_name
        self._key = key
        self._labels = labels
        self._id = uuid.uuid4().hex
        self._began = optimizers.Moment()
        self._opened = self._sealed = False
        self.group: Group | None = None
        self._turn = Turn((repr(store_name), repr(key), repr(writers)))

    def __enter__(self) -> "Put":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if not self._sealed:
                self._abandon()
        finally:
            self._turn.pass_on()

    def check(self, source: Source) -> None:
        """Does all that can fail on bad input."""
        _limits.text("the key", self._key)
        self._source = source
        values = {name: source.tree.entries[name] for name in source.outgoing.object_names}
        self._objects = objects.pack(values) if values else None
        self._request = wire.OpenRequest(
            metadata=self._labels.metadata_json(),
            ttl_millis=self._labels.ttl_millis(),
            durable=self._labels.is_durable(self._direct),
            rollback=self._labels.rolls_back(),
        )
        self._step = self._labels.checked_step()
        self._may_differ = patterns("may_differ", self._labels.may_differ)
        if self._has_peers:
            _ = source.outgoing.checksums
        if self._direct or not source.head_start:
            self._begin_guard()

    def _begin_guard(self) -> None:
        _, holdings, outgoing, _ = self._source
        imprint = holdings.imprint if self._direct or holdings.has_imprint else None
        self._guard = Guard(holdings, outgoing, imprint, self._began)

    def send(self, connection: Connection, call: Call) -> int:
        writer = PieceWriter(connection, self._source.outgoing, self._objects, call)
        self._turn.wait(call)
        self._report_failures(connection, call)
        self._request.put.CopyFrom(
            self._named(_Identity(self._id, self.group, self._step), connection, call)
        )
        self._opened = True
        opened = (self._offer if self._direct else self._store)(writer, call)
        self._sealed = True
        return opened.version

    def _store(self, writer: PieceWriter, call: Call) -> wire.OpenReply:
        start, request = self._source.head_start, self._request
        if start:
            # The first request hides it, and no byte is copied before the chores are done.
            call.chores.put(lambda: call.touching()(self._begin_guard)())
            opened = writer.open_and_copy(request, start, lambda: self._guard.look_now())
            call.do_chores()
        else:
            opened = writer.open(request, call)
        self._turn.pass_on()
        self._learn_from(opened, writer.connection)

        def seal() -> SealRequest:
            with call.touching():
                checksums = self._checksums()
                if change := self._guard.change():
                    raise PutAborted(f"{change} while it was being copied, so nothing is stored")
            return SealRequest(put_id=self._id, checksums=checksums, durable=request.durable)

        writer.fill_and_seal(opened, seal)
        return opened

    def _offer(self, writer: PieceWriter, call: Call) -> wire.OpenReply:
        def open_(offer: VolumeInfo, guarded: bytes) -> wire.OpenReply:
            with call.touching():
                added = wire.OpenRequest(
                    offer=offer, guarded_offer=guarded, checksums=self._checksums()
                )
                self._guard.settle()
            self._request.MergeFrom(added)
            return self._learn_from(writer.open(self._request, call), writer.connection)

        return offers.of(writer.connection).offer(
            self._key, self._guard, self._source.outgoing, self._objects, open_, call
        )

    def _learn_from(self, opened: wire.OpenReply, connection: Connection) -> wire.OpenReply:
        if self._has_peers:
            self._source.outgoing.checksums.exclusive = opened.exclusive_boxes
        if opened.ranks_awaited and self._request.put.HasField("age_millis"):
            connection.heartbeats.keep_up(self._request.put)
        return opened

    @property
    def _has_peers(self) -> bool:
        return self.group is not None and self.group.size > 1

    def _checksums(self) -> Checksums | None:
        tree, _, outgoing, _ = self._source
        return outgoing.checksums.take(tree.entries, self._may_differ) if self._has_peers else None

    def _named(self, put: _Identity, connection: Connection, call: Call) -> wire.Put:
        named = wire.Put(id=put.put_id, key=connection.key(self._key), step=put.step)
        groups.identify(named, put.group, connection, call)
        return named

    def _abandon(self) -> None:
        counted = self._has_peers and self._labels.step is None
        with suppress(TorchStoreError):
            if counted or self._opened:
                place = directory.checked_name(self._store_name), _limits.text("the key", self._key)
                failure = _Identity(self._id, self.group, self._labels.checked_step())
                _unreported.value.setdefault(place, []).append(failure)
                self._report_failures(
                    directory.connection(self._store_name), Call(_ABANDON_SECONDS)
                )

    def _report_failures(self, connection: Connection, call: Call) -> None:
        place = self._store_name, self._key
        failures = _unreported.value.get(place, [])
        for failure in list(failures):
            request = wire.AbandonRequest(put=self._named(failure, connection, call))
            connection.controller.ask("Abandon", request, Done, call)
            with suppress(ValueError):
                failures.remove(failure)
        if not failures:
            _unreported.value.pop(place, None)


def source_of(connection: Connection, key: str, tree: Tree, casting: Casting) -> Source:
    """Reuses the key's last plan if the value has the same names, boxes and addresses."""
    holdings = Holdings(tree.entries, writable=False)
    last: tuple[Outgoing, HeadStart] | None = connection.put_plans.get(_limits.text("the key", key))
    if last is None or not last[0].fits(tree, holdings, casting):
        outgoing = Outgoing(tree, holdings, casting)
        last = connection.put_plans.put(key, (outgoing, HeadStart(outgoing)))
    return Source(tree, holdings, *last)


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
            connection = directory.connection(store_name)
            for key, put in puts.items():
                with explaining(f"put {quoted(key)}"), call.touching():
                    tree = Tree(entries[key], is_state_dict)
                    source = source_of(connection, key, tree, casting())
                    # The threads of a batch share its chores, and a head start must do its own.
                    put.check(source._replace(head_start=None) if len(puts) > 1 else source)
            call.run_all([functools.partial(send, key) for key in puts], _BATCH_THREADS)
        return {key: versions[key] for key in puts}

    return work
