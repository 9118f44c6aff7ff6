"""The calls on a store's contents. Each gives a Job, which the API runs blocking or awaited."""

import functools
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import torch

from torchstore import _limits
from torchstore._call import Call, Job, explaining
from torchstore._errors import InvalidInput, StoreReplaced, quoted
from torchstore._limits import Seconds
from torchstore._net import directory
from torchstore._net.connection import Connection
from torchstore._net.groups import Ranks
from torchstore._offer import offers
from torchstore._read import get as gets
from torchstore._read.info import VersionInfo, info_of
from torchstore._read.snapshot import await_newer
from torchstore._read.subscriber import Subscribing
from torchstore._read.targets import Strict
from torchstore._write.options import Casting, Labels
from torchstore._write.publisher import Publishing
from torchstore._write.put import put_all
from torchstore.transport.types import TensorSlice
from torchstore.v1 import controller_pb2 as wire
from torchstore.v1.common_pb2 import Done

T = TypeVar("T")
Group = Ranks | torch.distributed.ProcessGroup

DEFAULT_NAME = "torchstore"
_DELETE_PAGE_KEYS = 2000


def _job(
    what: str,
    store_name: str,
    timeout: Seconds | None,
    work: Callable[[Connection, Call], T],
    waits: bool = False,
) -> Job[T]:
    return Job(
        what, Call(timeout), lambda call: work(directory.connection(store_name), call), waits
    )


def _key_list(what: str, keys: object) -> list[str]:
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        raise InvalidInput(f"cannot {what}: keys must be a list of strings, not {quoted(keys)}")
    with explaining(what):
        return [_limits.text("a key", key) for key in keys]


def put(
    key: str,
    value: object,
    store_name: str = DEFAULT_NAME,
    *,
    writers: Group | None = None,
    step: int | None = None,
    metadata: dict[str, Any] | None = None,
    ttl: Seconds | None = None,
    durable: bool = False,
    timeout: Seconds | None = None,
) -> Job[int]:
    """Stores a tensor, this rank's shard of one, or an object. Returns the version's number."""
    what, call = f"put {quoted(key)}", Call(timeout)
    work = put_all(
        store_name,
        dict.fromkeys(_key_list(what, [key]), value),
        writers,
        Labels(step, metadata, ttl, durable),
    )
    return Job(what, call, lambda call: work(call)[key])


def put_batch(
    entries: Mapping[str, object],
    store_name: str = DEFAULT_NAME,
    *,
    writers: Group | None = None,
    step: int | None = None,
    metadata: dict[str, Any] | None = None,
    ttl: Seconds | None = None,
    durable: bool = False,
    timeout: Seconds | None = None,
) -> Job[dict[str, int]]:
    """Puts each key, once all values have been checked. Returns each one's version number."""
    what, call = "put the batch", Call(timeout)
    if not isinstance(entries, Mapping):
        raise InvalidInput(f"cannot {what}: entries must be a dict, not {type(entries).__name__}")
    return Job(
        what, call, put_all(store_name, entries, writers, Labels(step, metadata, ttl, durable))
    )


def put_state_dict(
    state_dict: Mapping[Any, Any] | None,
    key: str,
    store_name: str = DEFAULT_NAME,
    direct_rdma: bool = False,
    transfer_dtype: torch.dtype | None = None,
    *,
    keep_dtype: Iterable[str] | None = None,
    writers: Group | None = None,
    step: int | None = None,
    metadata: dict[str, Any] | None = None,
    ttl: Seconds | None = None,
    durable: bool = False,
    timeout: Seconds | None = None,
) -> Job[int]:
    """Stores this rank's part of a nested state dict. Returns the version's number.

    `transfer_dtype` casts float16, bfloat16, float32 and float64 entries, but for the names that
    match a pattern in `keep_dtype`.

    The version is visible once every writer has put its part. With `direct_rdma` nothing is stored:
    readers copy from these tensors, which must not change until `retract`. None then offers the
    tensors of the key's last offer again.
    """
    what, call = f"put {quoted(key)}", Call(timeout)
    _key_list(what, [key])
    value = _Value(state_dict, writers, transfer_dtype, keep_dtype)
    if direct_rdma and state_dict is None:
        with explaining(what):
            value = _offered_again(store_name, key, value)
    casting = functools.cache(lambda: Casting.checked(value.transfer_dtype, value.keep_dtype))
    labels, entries = Labels(step, metadata, ttl, durable), {key: value.state_dict}
    put_ = put_all(store_name, entries, value.writers, labels, True, casting, bool(direct_rdma))

    def work(call: Call) -> int:
        version = put_(call)[key]
        if direct_rdma:
            given = value._replace(keep_dtype=casting().keep)
            offers.of(directory.connection(store_name)).remember(key, given)
        return version

    return Job(what, call, work)


class _Value(NamedTuple):
    state_dict: object
    writers: object
    transfer_dtype: object
    keep_dtype: object


def _offered_again(store_name: str, key: str, given: _Value) -> _Value:
    """What is not given again is as it was."""
    known = directory.connection(store_name).offers
    last = known.remembered(key) if known else None
    if last is None:
        raise InvalidInput("the state dict is None, and this process has not offered that key")
    return _Value(*(old if new is None else new for new, old in zip(given, last, strict=True)))


def retract(
    key: str, store_name: str = DEFAULT_NAME, *, timeout: Seconds | None = None
) -> Job[None]:
    """Ends this process's direct offer of the key. Returns when its tensors may be changed."""

    def work(connection: Connection, call: Call) -> None:
        checked = _limits.text("the key", key)
        if connection.offers:
            connection.offers.retract(checked, call)

    return _job(f"retract {quoted(key)}", store_name, timeout, work, waits=True)


def get(
    key: str,
    inplace_tensor: Any = None,
    tensor_slice_spec: TensorSlice | None = None,
    store_name: str = DEFAULT_NAME,
    *,
    entry: str | None = None,
    version: int | None = None,
    timeout: Seconds | None = None,
) -> Job[Any]:
    """Returns a new CPU tensor, the object, or `inplace_tensor` filled.

    `entry="a.b"` reads one entry of a state dict, as does the key `"key/a.b"`.
    """

    def work(connection: Connection, call: Call) -> Any:
        return gets.get_value(
            connection, key, version, entry, inplace_tensor, tensor_slice_spec, call
        )

    return _job(f"get {quoted(key)}", store_name, timeout, work)


def get_batch(
    keys: Iterable[str] | Mapping[str, Any],
    store_name: str = DEFAULT_NAME,
    *,
    timeout: Seconds | None = None,
) -> Job[dict[str, Any]]:
    """Gets a list of keys, or a dict of key to destination or None. One missing key fails all."""
    what = "get the batch"
    names = _key_list(what, keys)
    destinations = dict(keys) if isinstance(keys, Mapping) else dict.fromkeys(names)
    if not names or len(destinations) < len(names):
        cause = (
            f"{quoted(Counter(names).most_common(1)[0][0])} is repeated"
            if names
            else "it has no keys"
        )
        raise InvalidInput(f"cannot {what}: {cause}")
    return _job(
        what,
        store_name,
        timeout,
        lambda connection, call: gets.get_values(connection, destinations, call),
    )


def get_state_dict(
    key: str,
    user_state_dict: Mapping[Any, Any] | None = None,
    strict: Strict = True,
    store_name: str = DEFAULT_NAME,
    direct_rdma: bool = False,
    *,
    version: int | None = None,
    timeout: Seconds | None = None,
) -> Job[dict[Any, Any]]:
    """Fills `user_state_dict` in place from one version, or returns new CPU tensors.

    Floats are cast to each destination's dtype. `direct_rdma` changes nothing: the writer has
    chosen whether a version is direct.
    """
    what = f"get {quoted(key)}"

    def work(connection: Connection, call: Call) -> Any:
        return gets.get_state_dict(connection, key, version, user_state_dict, strict, call)

    return _job(what, store_name, timeout, work)


def wait(
    key: str,
    after: int | None = None,
    timeout: Seconds | None = None,
    *,
    store_name: str = DEFAULT_NAME,
) -> Job[VersionInfo]:
    """Returns the newest version's `VersionInfo`, as soon as there is one above `after`."""

    def work(connection: Connection, call: Call) -> VersionInfo:
        number = 0 if after is None else _limits.integer("after", after, -1)
        place = _limits.text("the key", key)
        store_id = (connection.waited_on.get(place) or connection.store_id) if number > 0 else ""
        try:
            located = await_newer(connection, key, max(number, 0), store_id, call)
        except StoreReplaced:
            connection.waited_on.put(place, connection.describe(call).store_id)
            raise
        connection.waited_on.put(place, located.store_id)
        return info_of(located.version)

    return _job(f"wait for {quoted(key)}", store_name, timeout, work, waits=True)


def _list_versions(connection: Connection, key: str, call: Call) -> wire.ListVersionsReply:
    request = wire.ListVersionsRequest(key=connection.key(key))
    return connection.controller.ask("ListVersions", request, wire.ListVersionsReply, call)


def versions(
    key: str, store_name: str = DEFAULT_NAME, *, timeout: Seconds | None = None
) -> Job[list[VersionInfo]]:
    """A `VersionInfo` for each of the key's committed versions, oldest first."""

    def work(connection: Connection, call: Call) -> list[VersionInfo]:
        return list(map(info_of, _list_versions(connection, key, call).versions))

    return _job(f"list the versions of {quoted(key)}", store_name, timeout, work)


def exists(
    key: str, store_name: str = DEFAULT_NAME, *, timeout: Seconds | None = None
) -> Job[bool]:
    """Whether the key has a committed newest version."""
    return _job(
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

    return _job("list the keys", store_name, timeout, work)


def _delete(
    what: str, names: object, missing_ok: bool, store_name: str, timeout: Seconds | None
) -> Job[None]:
    checked = _key_list(what, names)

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

    return _job(what, store_name, timeout, work)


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

    return _job(f"{'pin' if pinned else 'unpin'} {quoted(key)}", store_name, timeout, work)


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


def publisher(
    key: str,
    state_dict: Mapping[Any, Any],
    store_name: str = DEFAULT_NAME,
    *,
    direct_rdma: bool = False,
    transfer_dtype: torch.dtype | None = None,
    keep_dtype: Iterable[str] | None = None,
    writers: Group | None = None,
    ttl: Seconds | None = None,
    durable: bool = False,
    timeout: Seconds | None = None,
) -> Job[Publishing]:
    """Plans once how to put this state dict, and returns a `Publisher`."""

    def work(call: Call) -> Publishing:
        casting = Casting.checked(transfer_dtype, keep_dtype)
        labels = Labels(ttl=ttl, durable=durable)
        return Publishing(
            store_name, key, state_dict, writers, casting, labels, bool(direct_rdma), call
        )

    return Job(f"prepare to publish {quoted(key)}", Call(timeout), work)


def subscriber(
    key: str,
    state_dict: Mapping[Any, Any],
    store_name: str = DEFAULT_NAME,
    *,
    strict: Strict = True,
    readers: Group | None = None,
    timeout: Seconds | None = None,
) -> Job[Subscribing]:
    """Plans once how to fill this state dict, and returns a `Subscriber`.

    All ranks in `readers` get the same version. `strict` is True or "subset".
    """
    return Job(
        f"subscribe to {quoted(key)}",
        Call(timeout),
        lambda call: Subscribing(store_name, key, state_dict, strict, readers, call),
    )
