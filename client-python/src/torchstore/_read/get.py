"""Plain gets: locate, check, lease, copy."""

import functools
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from torch.autograd.graph import increment_version

from torchstore import _limits
from torchstore._call import Call, explain, explaining
from torchstore._errors import KeyNotFound, TorchStoreError, quoted
from torchstore._net.connection import Connection
from torchstore._plan.contents import Contents
from torchstore._plan.read import PlanByName, ReadPlan
from torchstore._read import targets
from torchstore._read.deltas.reader import Deltas
from torchstore._read.small import Fetched
from torchstore._read.snapshot import Found, Snapshot, reading
from torchstore._read.targets import Target
from torchstore._read.wanted import Wanted
from torchstore._values import fsdp
from torchstore._values.holdings import Holdings
from torchstore._values.tree import Tree
from torchstore.v1.controller_pb2 import Values

_BATCH_THREADS = 8


class Load:
    """A read that has passed every check and holds its leases, and has touched no destination."""

    def __init__(
        self,
        snapshot: Snapshot,
        target: Target,
        plan: ReadPlan,
        call: Call,
        deltas: Deltas | None = None,
    ) -> None:
        self._snapshot = snapshot
        self._target = target
        self.plan, self.tensors = plan, target.given.tensors
        self._copy = (
            deltas.prepare(snapshot, plan, call) if deltas else snapshot.prepare(plan, call)
        )
        self._objects = snapshot.objects(target.object_names, call)
        target.check(self._objects)

    def finish(self, call: Call) -> Any:
        given = self._target.given
        if given.tensors:
            call.dirty = True
            # The copy bypasses autograd, which must still learn that saved values are stale.
            call.deferred.put(
                lambda: increment_version(given.tensors + given.dtensors + given.wrappers)
            )
            fsdp.drop_copies(given)
        try:
            self._copy(call)
        finally:
            call.run_deferred()
        self._snapshot.note_loaded()
        with call.touching():
            return self._target.finish(self._objects)


def plan_for(
    contents: Contents, target: Target, padded: tuple[str, ...], last: PlanByName | None
) -> PlanByName:
    given, made = target.given.by_name, target.made.by_name
    held = given | made if made else given
    is_same = last and last.fits(contents, held, padded)
    return last if last and is_same else PlanByName(contents, held, padded)


class Get:
    """One key's get. After `begin`, `release` must follow."""

    def __init__(
        self, connection: Connection, key: str, wanted: Wanted, padded: object = None
    ) -> None:
        self._connection = connection
        self.key = _limits.text("the key", key)
        self._wanted = wanted.checked()
        self._padded = targets.checked_padded(padded)
        self._snapshot: Snapshot | None = None
        self.fetched: Values.Value | None = None
        """What has come already, and serves for the first attempt."""
        self._data: bytes | None = None

    def locate(self, call: Call) -> Found:
        fetched, self.fetched = self.fetched, None
        self._data = fetched.data if fetched and fetched.HasField("data") else None
        return self.key, fetched.located if fetched else self._wanted.locate(
            self._connection, self.key, call
        )

    def begin(
        self, find: Callable[[], Found], choose: Callable[[Contents], Target], call: Call
    ) -> None:
        plans = self._connection.get_plans

        def load(snapshot: Snapshot) -> Load:
            if self._data is not None:
                snapshot.sources.inline[0] = self._data
            target = choose(snapshot.contents)
            plan = plan_for(snapshot.contents, target, self._padded, plans.get(self.key))
            return Load(snapshot, target, plans.put(self.key, plan), call)

        self._snapshot, self._load = reading(self._connection, find, load, call)

    def begin_value(self, entry: str | None, destination: object, box: object, call: Call) -> None:
        asked = self.key

        def find() -> Found:
            nonlocal entry
            try:
                return self.locate(call)
            except KeyNotFound:
                if entry is None:
                    for cut in reversed([i for i, letter in enumerate(asked) if letter == "/"]):
                        with suppress(KeyNotFound):
                            located = self._wanted.locate(self._connection, asked[:cut], call)
                            self.key, entry = asked[:cut], asked[cut + 1 :]
                            return self.key, located
                raise

        self.begin(
            find, lambda contents: targets.one_value(contents, entry, destination, box), call
        )

    def finish(self, call: Call) -> Any:
        return self._load.finish(call)

    def release(self) -> None:
        if self._snapshot:
            self._snapshot.release()


def get_value(get: Get, entry: object, destination: object, box: object, call: Call) -> Any:
    try:
        get.begin_value(
            None if entry is None else _limits.text("entry", entry), destination, box, call
        )
        return get.finish(call)
    finally:
        get.release()


def get_newest(connection: Connection, key: str, destination: object, call: Call) -> Any:
    """A key's whole value, in one call if it is small."""
    fetched = Fetched(connection, [_limits.text("the key", key)], call)
    if made := fetched.whole(key, destination is None):
        return made[0]
    get = Get(connection, key, Wanted())
    get.fetched = fetched.values.get(key)
    return get_value(get, None, destination, None, call)


def get_values(
    connection: Connection, destinations: Mapping[str, object], call: Call
) -> dict[str, Any]:
    """Checks and leases every key before it fills any."""
    fetched = Fetched(connection, list(destinations), call)
    gets: dict[str, Get] = {}
    results = {}
    for key, destination in destinations.items():
        try:
            made = fetched.whole(key, destination is None)
        except TorchStoreError as error:
            explain(error, f"get {quoted(key)}")
            raise
        if made:
            results[key] = made[0]
        else:
            gets[key] = Get(connection, key, Wanted())
            gets[key].fetched = fetched.values.get(key)

    def begin(key: str) -> None:
        with explaining(f"get {quoted(key)}"):
            gets[key].begin_value(None, destinations[key], None, call)

    def finish(key: str) -> None:
        with explaining(f"get {quoted(key)}"):
            results[key] = gets[key].finish(call)

    try:
        for step in (begin, finish):
            call.run_all([functools.partial(step, key) for key in gets], _BATCH_THREADS)
        return {key: results[key] for key in destinations}
    finally:
        for get in gets.values():
            get.release()


def get_state_dict(get: Get, destination: object, strict: object, call: Call) -> Any:
    mode = targets.checked_strict(strict)
    tree = None if destination is None else Tree(destination, is_state_dict=True)
    holdings = Holdings(tree.entries if tree else {}, writable=True)

    def choose(contents: Contents) -> Target:
        targets.check_is_state_dict(contents)
        return (
            targets.state_dict(contents, tree, holdings, mode) if tree else targets.whole(contents)
        )

    try:
        get.begin(lambda: get.locate(call), choose, call)
        return get.finish(call)
    finally:
        get.release()
