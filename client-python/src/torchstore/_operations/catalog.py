"""The calls that list, pin and delete, and move no tensor."""

import uuid
from collections.abc import Iterable

from torchstore import _limits
from torchstore._call import Call, Job
from torchstore._errors import quoted
from torchstore._limits import Seconds
from torchstore._net.connection import Connection
from torchstore._net.directory import DEFAULT_NAME
from torchstore._operations.arguments import job, key_list
from torchstore._read.info import VersionInfo, info_of
from torchstore.v1 import controller_pb2 as wire
from torchstore.v1.common_pb2 import Done

_DELETE_PAGE_KEYS = 2000


def _list_versions(connection: Connection, key: str, call: Call) -> wire.ListVersionsReply:
    request = wire.ListVersionsRequest(key=connection.key(key))
    return connection.controller.ask("ListVersions", request, wire.ListVersionsReply, call)


def versions(
    key: str, store_name: str = DEFAULT_NAME, *, timeout: Seconds | None = None
) -> Job[list[VersionInfo]]:
    """A `VersionInfo` for each of the key's committed versions, oldest first."""

    def work(connection: Connection, call: Call) -> list[VersionInfo]:
        return list(map(info_of, _list_versions(connection, key, call).versions))

    return job(f"list the versions of {quoted(key)}", store_name, timeout, work)


def exists(
    key: str, store_name: str = DEFAULT_NAME, *, timeout: Seconds | None = None
) -> Job[bool]:
    """Whether the key has a committed newest version."""
    return job(
        f"look for {quoted(key)}",
        store_name,
        timeout,
        lambda connection, call: _list_versions(connection, key, call).exists,
    )


def keys(
    prefix: str | None = None, *, store_name: str = DEFAULT_NAME, timeout: Seconds | None = None
) -> Job[list[str]]:
    """The keys that exist. A prefix matches whole components: `v0` finds `v0.x`, not `v01`."""

    def work(connection: Connection, call: Call) -> list[str]:
        checked = None if prefix is None else _limits.text("the prefix", prefix)
        request = wire.ListKeysRequest(space=connection.name, prefix=checked)
        names: list[str] = []
        while True:
            page = connection.controller.ask("ListKeys", request, wire.ListKeysReply, call)
            names += page.names
            if not page.more:
                return names
            request.after = names[-1]

    return job("list the keys", store_name, timeout, work)


def _delete(
    what: str, names: object, missing_ok: bool, store_name: str, timeout: Seconds | None
) -> Job[None]:
    checked = key_list(what, names)

    def work(connection: Connection, call: Call) -> None:
        try:
            for start in range(0, len(checked), _DELETE_PAGE_KEYS):
                page = map(connection.key, checked[start : start + _DELETE_PAGE_KEYS])
                request = wire.DeleteRequest(
                    request_id=uuid.uuid4().hex, keys=page, missing_ok=missing_ok
                )
                connection.controller.ask("Delete", request, Done, call)
        finally:
            for key in checked if connection.offers else ():
                connection.offers.retract(key, call, forget=True)

    return job(what, store_name, timeout, work)


def delete(
    key: str, *, store_name: str = DEFAULT_NAME, timeout: Seconds | None = None
) -> Job[None]:
    """Removes every version of the key, pinned ones too. A missing key is a KeyError."""
    return _delete(f"delete {quoted(key)}", [key], False, store_name, timeout)


def delete_batch(
    keys: Iterable[str], *, store_name: str = DEFAULT_NAME, timeout: Seconds | None = None
) -> Job[None]:
    """Removes the keys, half-written ones too, and ignores those that are missing."""
    return _delete("delete the batch", keys, True, store_name, timeout)


def _pin(
    key: str, version: int, pinned: bool, store_name: str, timeout: Seconds | None
) -> Job[None]:
    def work(connection: Connection, call: Call) -> None:
        request = wire.PinRequest(
            request_id=uuid.uuid4().hex,
            key=connection.key(key),
            version=_limits.integer("version", version),
            pinned=pinned,
        )
        connection.controller.ask("Pin", request, Done, call)

    return job(f"{'pin' if pinned else 'unpin'} {quoted(key)}", store_name, timeout, work)


def pin(
    key: str, version: int, store_name: str = DEFAULT_NAME, *, timeout: Seconds | None = None
) -> Job[None]:
    """Keeps a version from eviction and from its ttl."""
    return _pin(key, version, True, store_name, timeout)


def unpin(
    key: str, version: int, store_name: str = DEFAULT_NAME, *, timeout: Seconds | None = None
) -> Job[None]:
    """Lets a pinned version go as any other would."""
    return _pin(key, version, False, store_name, timeout)
