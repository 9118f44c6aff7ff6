"""A model that is planned once and loaded many times, alone or with other ranks."""

import functools
import threading
from contextlib import suppress
from dataclasses import replace

from torchstore import _limits
from torchstore._call import Call, Work
from torchstore._errors import InvalidInput, StoreReplaced, quoted
from torchstore._net import directory
from torchstore._net.connection import Connection
from torchstore._plan.read import PlanByName
from torchstore._read import targets
from torchstore._read.get import Load, plan_for
from torchstore._read.info import VersionInfo, info_of
from torchstore._read.readers import Readers
from torchstore._read.snapshot import Found, Snapshot, await_newer, reading
from torchstore._read.targets import Target
from torchstore._values.followed import Seen, follow
from torchstore._values.tree import Tree


class Subscribing:
    """Owns the plan, which it makes again whenever a tensor has moved, and the version it holds."""

    def __init__(
        self,
        store_name: str,
        key: str,
        model: object,
        strict: object,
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
        self._followed = follow(model, writable=True)
        if self._followed.is_materialized:
            self._look(call)
        self._planned: tuple[Tree, Target, PlanByName] | None = None
        self._last: PlanByName | None = None
        self._lock = threading.Lock()
        connection = directory.connection(store_name)
        connection.local_sessions(call)
        self._store_id = connection.describe(call).store_id
        self._readers = Readers(connection, self._key, readers, call)
        self.info: VersionInfo | None = None

    def _look(self, call: Call) -> Seen:
        with call.touching():
            return call.on_its_device(self._followed.look)

    def _load(self, snapshot: Snapshot, seen: Seen, call: Call) -> Load:
        contents, planned = snapshot.contents, self._planned
        if planned and planned[0] is seen.tree and planned[2].contents is contents:
            return Load(snapshot, replace(planned[1], given=seen.holdings), planned[2], call)
        target = targets.state_dict(contents, seen.tree, seen.holdings, self._strict)
        self._last = plan = plan_for(contents, target, self._last)
        if seen.lasts:
            self._planned = seen.tree, replace(target, given=seen.holdings.over([], [])), plan
            return Load(snapshot, target, plan, call)
        self._planned = None
        loading = replace(target, finish=lambda found: seen.after_filling(target.finish(found)))
        return Load(snapshot, loading, plan, call)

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

    def _fetch(self, version: int | None, open_ended: bool, call: Call) -> tuple[Snapshot, Load]:
        """Ranks that were given different versions go on to a newer one, until they agree."""
        connection = directory.connection(self._store_name)
        least = version or (self.info.version if self.info else 0) + 1

        seen: list[Seen] = []

        def begin(snapshot: Snapshot) -> Load:
            with call.holding(self._lock):
                # A look may be a collective, so ranks that must locate again do not look again.
                seen[:] = seen or [self._look(call)]
                return self._load(snapshot, seen[0], call)

        while True:
            seen.clear()
            with self._readers.sharing_failure(connection, call):
                find = functools.partial(self._find, connection, least, version is not None, call)
                snapshot, load = reading(connection, find, begin, call, open_ended)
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

    def _apply(self, snapshot: Snapshot, load: Load | None, call: Call) -> VersionInfo:
        """`load` is given if the call has not waited since it looked at the destination."""
        connection = snapshot.connection
        try:
            with self._readers.sharing_failure(connection, call), call.holding(self._lock):
                (load or self._load(snapshot, self._look(call), call)).finish(call)
        finally:
            snapshot.release()
        self._readers.meet(connection, "applied", snapshot.located.version.number, call)
        self.info = info_of(snapshot.located.version)
        return self.info

    def update(self, timeout: _limits.Seconds | None) -> Work[VersionInfo]:
        def work(call: Call) -> VersionInfo:
            snapshot, load = self._fetch(None, False, call)
            return self._apply(snapshot, None if self._readers.are_several else load, call)

        return Work(f"update {quoted(self._key)}", Call(timeout), work, waits=True)

    def prefetch(self, version: object, timeout: _limits.Seconds | None) -> Work["Staging"]:
        def work(call: Call) -> Staging:
            number = None if version is None else _limits.integer("version", version, 1)
            return Staging(self, self._fetch(number, True, call)[0])

        return Work(f"prefetch {quoted(self._key)}", Call(timeout), work, waits=True)


class Staging:
    """A leased version that can be applied once."""

    def __init__(self, subscribing: Subscribing, snapshot: Snapshot) -> None:
        self._subscribing = subscribing
        self._unused = [snapshot]
        self.info = info_of(snapshot.located.version)

    def apply(self, timeout: _limits.Seconds | None) -> Work[VersionInfo]:
        def work(call: Call) -> VersionInfo:
            try:
                snapshot = self._unused.pop()
            except IndexError:
                raise InvalidInput("it was already applied or released") from None
            return self._subscribing._apply(snapshot, None, call)

        what = f"apply version {self.info.version} of {quoted(self._subscribing._key)}"
        return Work(what, Call(timeout), work, waits=True)

    def release(self) -> None:
        with suppress(IndexError):
            self._unused.pop().release()
