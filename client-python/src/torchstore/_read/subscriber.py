"""A model that is planned once and loaded many times, alone or with other ranks."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from torchstore import _limits
from torchstore._call import Call, Work
from torchstore._errors import InvalidInput, StoreReplaced, TorchStoreError, quoted
from torchstore._models.checkpoint import Import
from torchstore._net import directory
from torchstore._net.connection import Connection
from torchstore._plan.contents import Contents
from torchstore._plan.read import PlanByName
from torchstore._read import targets
from torchstore._read.deltas.reader import Deltas
from torchstore._read.get import Load, plan_for
from torchstore._read.info import VersionInfo, info_of
from torchstore._read.readers import Readers
from torchstore._read.snapshot import Found, Snapshot, await_newer, reading
from torchstore._read.status import Listing, Stopwatch
from torchstore._read.targets import Target
from torchstore._transports.warming import Warming
from torchstore._values.followed import Seen, follow
from torchstore._values.tree import Tree

T = TypeVar("T")


class Subscribing:
    """Owns the plan, which it makes again whenever a tensor has moved, and the version it holds."""

    def __init__(
        self,
        store_name: str,
        key: str,
        model: object,
        strict: object,
        padded: object,
        readers: object,
        call: Call,
    ) -> None:
        self._store_name = store_name
        self._key = _limits.text("the key", key)
        self._strict = targets.checked_strict(strict)
        if not self._strict:
            raise InvalidInput(
                'a subscriber returns no other entries, so strict must be True or "subset"'
            )
        self._padded = targets.checked_padded(padded)
        self._followed = follow(model, writable=True)
        self._import = Import(model)
        tensors = self._look(call).holdings.tensors if self._followed.is_materialized else []
        self._planned: tuple[Tree, Target, PlanByName] | None = None
        self._last: PlanByName | None = None
        self._deltas = Deltas()
        self._lock = threading.Lock()
        connection = directory.connection(store_name)
        connection.local_sessions(call)
        self._store_id = connection.describe(call).store_id
        self._readers = Readers(connection, self._key, readers, call)
        self._listing = Listing(self._key, silent=not self._readers.is_first)
        self._listing.at(connection)
        self.info: VersionInfo | None = None
        devices, nbytes = (
            {each.get_device() for each in tensors},
            sum(each.nbytes for each in tensors),
        )
        self._warming = Warming(connection, devices, nbytes, call)

    def _look(self, call: Call) -> Seen:
        with call.touching():
            return call.on_its_device(self._followed.look)

    def _plan(self, contents: Contents, seen: Seen) -> tuple[Target, PlanByName]:
        planned = self._planned
        if planned and planned[0] is seen.tree and planned[2].contents is contents:
            return replace(planned[1], given=seen.holdings), planned[2]
        named, has_all = self._import.named_as(contents, seen)
        strict = "subset" if has_all else self._strict
        target = targets.state_dict(contents, named.tree, named.holdings, strict)
        self._last = plan = plan_for(contents, target, self._padded, self._last)
        if seen.lasts:
            self._planned = seen.tree, replace(target, given=seen.holdings.over([], [])), plan
            return target, plan
        self._planned = None
        return replace(target, finish=lambda found: named.after_filling(target.finish(found))), plan

    def _find(self, connection: Connection, least: int, exact: bool, call: Call) -> Found:
        try:
            newest = await_newer(connection, self._key, max(least - 1, 0), self._store_id, call)
        except StoreReplaced:
            self._store_id, self.info = "", None
            raise
        self._store_id = newest.store_id
        if exact and newest.version.number != least:
            return self._key, connection.locate(self._key, least, call)
        return self._key, newest

    def _fetch(
        self, version: int | None, open_ended: bool, watch: Stopwatch, call: Call
    ) -> tuple[Snapshot, Load]:
        """Ranks that were given different versions go on to a newer one, until they agree."""
        connection = directory.connection(self._store_name)
        self._listing.at(connection)
        least = version or (self.info.version if self.info else 0) + 1
        seen: list[Seen] = []

        def find() -> Found:
            found = self._find(connection, least, version is not None, call)
            watch.start()
            return found

        def begin(snapshot: Snapshot) -> Load:
            with call.holding(self._lock):
                # A look may be a collective, so ranks that must locate again do not look again.
                seen[:] = seen or [self._look(call)]
                planned = self._plan(snapshot.contents, seen[0])
                watch.lap("plan")
                return Load(snapshot, *planned, call, self._deltas)

        while True:
            seen.clear()
            with self._readers.sharing_failure(connection, call):
                snapshot, load = reading(connection, find, begin, call, open_ended)
            watch.lap("fetch")
            try:
                numbers = self._readers.meet(
                    connection, "chose", snapshot.located.version.number, call
                )
                if min(numbers) == max(numbers):
                    return snapshot, load
                if version is not None:
                    raise InvalidInput(f"the readers asked for different versions: {numbers}")
            except BaseException:
                snapshot.release()
                raise
            snapshot.release()
            least = max(numbers)

    def _stage(self, snapshot: Snapshot, load: Load, call: Call) -> None:
        """An error of the store comes again in `apply`, where all ranks learn of it."""
        # A tensor that is offloaded meanwhile would give up its memory.
        kept = [each.untyped_storage() for each in load.tensors if each.is_cuda]
        try:
            if kept:
                with suppress(TorchStoreError), call.holding(self._lock):
                    self._deltas.stage(snapshot, load.plan, call)
        except BaseException:
            snapshot.release()
            raise

    def _apply(
        self, snapshot: Snapshot, load: Load | None, watch: Stopwatch, call: Call
    ) -> VersionInfo:
        """`load` is given if the call has not waited since it looked at the destination."""
        connection = snapshot.connection
        try:
            with self._readers.sharing_failure(connection, call), call.holding(self._lock):
                watch.lap("wait")
                load = load or Load(
                    snapshot, *self._plan(snapshot.contents, self._look(call)), call, self._deltas
                )
                watch.lap("plan")
                load.finish(call)
                watch.lap("copy")
        except BaseException:
            if call.dirty:
                self._listing.holds_none()
            raise
        finally:
            snapshot.release()
        self._readers.meet(connection, "applied", snapshot.located.version.number, call)
        watch.lap("wait")
        self._warming.syncs += 1
        self.info = info = info_of(snapshot.located.version)
        self._listing.holds(info.version, info.step, snapshot.located.store_id, watch.seconds)
        return info

    def _work(
        self, what: str, timeout: _limits.Seconds | None, body: Callable[[Call], T]
    ) -> Work[T]:
        noting = self._listing.noting_failure()
        return Work(f"{what} {quoted(self._key)}", Call(timeout), noting(body), waits=True)

    def update(self, timeout: _limits.Seconds | None) -> Work[VersionInfo]:
        def work(call: Call) -> VersionInfo:
            snapshot, load = self._fetch(None, False, watch := Stopwatch(), call)
            return self._apply(snapshot, None if self._readers.are_several else load, watch, call)

        return self._work("update", timeout, work)

    def prefetch(self, version: object, timeout: _limits.Seconds | None) -> Work["Staging"]:
        def work(call: Call) -> Staging:
            number = None if version is None else _limits.integer("version", version, 1)
            snapshot, load = self._fetch(number, True, watch := Stopwatch(), call)
            self._stage(snapshot, load, call)
            watch.lap("fetch")
            return Staging(self, snapshot, watch)

        return self._work("prefetch", timeout, work)


class Staging:
    """A leased version that can be applied once."""

    def __init__(self, subscribing: Subscribing, snapshot: Snapshot, watch: Stopwatch) -> None:
        self._subscribing = subscribing
        self._watch = watch
        self._unused = [snapshot]
        self.info = info_of(snapshot.located.version)

    def apply(self, timeout: _limits.Seconds | None) -> Work[VersionInfo]:
        def work(call: Call) -> VersionInfo:
            try:
                snapshot = self._unused.pop()
            except IndexError:
                raise InvalidInput("it was already applied or released") from None
            return self._subscribing._apply(snapshot, None, self._watch, call)

        return self._subscribing._work(f"apply version {self.info.version} of", timeout, work)

    def release(self) -> None:
        with suppress(IndexError):
            self._unused.pop().release()
