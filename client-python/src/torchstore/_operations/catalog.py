"""The calls that list, pin and delete, and move no tensor."""

import uuid
from collections.abc import Iterable

from torchstore import _limits
from torchstore._call import Call, Work
from torchstore._errors import quoted
from torchstore._limits import Seconds
from torchstore._net.connection import Connection
from torchstore._net.directory import DEFAULT_NAME
from torchstore._net.stubs import Controller
from torchstore._operations.arguments import key_list, on_store
from torchstore._read.info import EntryInfo, VersionInfo, entries_of, info_of
from torchstore._read.layouts import described
from torchstore._read.wanted import Wanted
from torchstore.v1 import controller_pb2 as wire

_DELETE_PAGE_KEYS = 2000


def versions(
    key: str, store_name: str = DEFAULT_NAME, *, timeout: Seconds | None = None
) -> Work[list[VersionInfo]]:
    """A `VersionInfo` for each of the key's committed versions, oldest first."""

    def work(connection: Connection, call: Call) -> list[VersionInfo]:
        return list(map(info_of, connection.versions(key, call).versions))

    return on_store(f"list the versions of {quoted(key)}", store_name, timeout, work)


def entries(
    key: str,
    version: int | None = None,
    store_name: str = DEFAULT_NAME,
    *,
    step: int | None = None,
    timeout: Seconds | None = None,
) -> Work[dict[str, EntryInfo]]:
    """An `EntryInfo` for each name in a version. It fetches none of their bytes."""

    def work(connection: Connection, call: Call) -> dict[str, EntryInfo]:
        return entries_of(described(connection, key, Wanted(version, step), call)[1])

    return on_store(f"list the entries of {quoted(key)}", store_name, timeout, work)


def exists(
    key: str, store_name: str = DEFAULT_NAME, *, timeout: Seconds | None = None
) -> Work[bool]:
    """Whether the key has a committed newest version."""
    return on_store(
        f"look for {quoted(key)}",
        store_name,
        timeout,
        lambda connection, call: connection.versions(key, call).exists,
    )


def keys(
    prefix: str | None = None, *, store_name: str = DEFAULT_NAME, timeout: Seconds | None = None
) -> Work[list[str]]:
    """The keys that exist. A prefix matches whole components: `v0` finds `v0.x`, not `v01`."""

    def work(connection: Connection, call: Call) -> list[str]:
        checked = None if prefix is None else _limits.text("the prefix", prefix)
        request = wire.ListKeysRequest(space=connection.name, prefix=checked)
        names: list[str] = []
        while True:
            page = connection.controller.ask(Controller.ListKeys, request, call)
            names += page.names
            if not page.more:
                return names
            request.after = names[-1]

    return on_store("list the keys", store_name, timeout, work)


def _delete(
    what: str, names: object, missing_ok: bool, store_name: str, timeout: Seconds | None
) -> Work[None]:
    checked = key_list(what, names)

    def work(connection: Connection, call: Call) -> None:
        try:
            for start in range(0, len(checked), _DELETE_PAGE_KEYS):
                page = map(connection.key, checked[start : start + _DELETE_PAGE_KEYS])
                request = wire.DeleteRequest(
                    request_id=uuid.uuid4().hex, keys=page, missing_ok=missing_ok
                )
                connection.controller.ask(Controller.Delete, request, call)
        finally:
            for key in checked if connection.offers else ():
                connection.offers.retract(key, call, forget=True)

    return on_store(what, store_name, timeout, work)


def delete(
    key: str, *, store_name: str = DEFAULT_NAME, timeout: Seconds | None = None
) -> Work[None]:
    """Removes every version of the key, pinned ones too. A missing key is a KeyError."""
    return _delete(f"delete {quoted(key)}", [key], False, store_name, timeout)


def delete_batch(
    keys: Iterable[str], *, store_name: str = DEFAULT_NAME, timeout: Seconds | None = None
) -> Work[None]:
    """Removes the keys, half-written ones too, and ignores those that are missing."""
    return _delete("delete the batch", keys, True, store_name, timeout)


def _pin(
    key: str, version: int, pinned: bool, store_name: str, timeout: Seconds | None
) -> Work[None]:
    def work(connection: Connection, call: Call) -> None:
        request = wire.PinRequest(
            request_id=uuid.uuid4().hex,
            key=connection.key(key),
            version=_limits.integer("version", version),
            pinned=pinned,
        )
        connection.controller.ask(Controller.Pin, request, call)

    return on_store(f"{'pin' if pinned else 'unpin'} {quoted(key)}", store_name, timeout, work)


def pin(
    key: str, version: int, store_name: str = DEFAULT_NAME, *, timeout: Seconds | None = None
) -> Work[None]:
    """Keeps a version from eviction and from its ttl."""
    return _pin(key, version, True, store_name, timeout)


def unpin(
    key: str, version: int, store_name: str = DEFAULT_NAME, *, timeout: Seconds | None = None
) -> Work[None]:
    """Lets a pinned version go as any other would."""
    return _pin(key, version, False, store_name, timeout)
