"""The calls that load versions, or wait for them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from torchstore import _limits
from torchstore._call import Call, Work
from torchstore._errors import InvalidInput, StoreReplaced, quoted
from torchstore._limits import Seconds
from torchstore._net.connection import Connection
from torchstore._net.directory import DEFAULT_NAME
from torchstore._operations.arguments import Group, key_list, on_store
from torchstore._read import get as gets
from torchstore._read.info import VersionInfo, info_of
from torchstore._read.snapshot import await_newer
from torchstore._read.subscriber import Subscribing
from torchstore._read.targets import Strict
from torchstore._read.wanted import Wanted
from torchstore._values.followed import Model
from torchstore.transport.types import TensorSlice


def get(
    key: str,
    inplace_tensor: Any = None,
    tensor_slice_spec: TensorSlice | None = None,
    store_name: str = DEFAULT_NAME,
    *,
    entry: str | None = None,
    version: int | None = None,
    step: int | None = None,
    padded: bool = False,
    timeout: Seconds | None = None,
) -> Work[Any]:
    """Returns a new CPU tensor, the object, or `inplace_tensor` filled.

    `entry="a.b"` reads one entry of a state dict, as does the key `"key/a.b"`. A `padded`
    destination may be larger than what is stored.
    """

    def work(connection: Connection, call: Call) -> Any:
        if (
            entry is None
            and tensor_slice_spec is None
            and version is None
            and step is None
            and padded is False
        ):
            return gets.get_newest(connection, key, inplace_tensor, call)
        get = gets.Get(connection, key, Wanted(version, step), padded)
        return gets.get_value(get, entry, inplace_tensor, tensor_slice_spec, call)

    return on_store(f"get {quoted(key)}", store_name, timeout, work)


def get_batch(
    keys: Iterable[str] | Mapping[str, Any],
    store_name: str = DEFAULT_NAME,
    *,
    timeout: Seconds | None = None,
) -> Work[dict[str, Any]]:
    """Gets a list of keys, or a dict of key to destination or None. One missing key fails all."""
    what = "get the batch"
    names = key_list(what, keys)
    destinations = dict(keys) if isinstance(keys, Mapping) else dict.fromkeys(names)
    if not names or len(destinations) < len(names):
        cause = (
            f"{quoted(Counter(names).most_common(1)[0][0])} is repeated"
            if names
            else "it has no keys"
        )
        raise InvalidInput(f"cannot {what}: {cause}")
    return on_store(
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
    step: int | None = None,
    padded: Iterable[str] | None = None,
    timeout: Seconds | None = None,
) -> Work[dict[Any, Any]]:
    """Fills `user_state_dict` in place from one version, or returns new CPU tensors.

    Floats of 16 bits or more are cast to each destination's dtype. One whose name matches a pattern
    in `padded` may be larger than its entry. `direct_rdma` changes nothing: the writer has chosen
    whether a version is direct.
    """
    what = f"get {quoted(key)}"

    def work(connection: Connection, call: Call) -> Any:
        get = gets.Get(connection, key, Wanted(version, step), padded)
        return gets.get_state_dict(get, user_state_dict, strict, call)

    return on_store(what, store_name, timeout, work)


def wait(
    key: str,
    after: int | None = None,
    timeout: Seconds | None = None,
    *,
    store_name: str = DEFAULT_NAME,
) -> Work[VersionInfo]:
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

    return on_store(f"wait for {quoted(key)}", store_name, timeout, work, waits=True)


def subscriber(
    key: str,
    state_dict: Model,
    store_name: str = DEFAULT_NAME,
    *,
    strict: Strict = True,
    padded: Iterable[str] | None = None,
    readers: Group | None = None,
    timeout: Seconds | None = None,
) -> Work[Subscribing]:
    """Returns a `Subscriber` that fills a module, a state dict, or what a function returns.

    All ranks in `readers` get the same version. `strict` is True or "subset".
    """
    return Work(
        f"subscribe to {quoted(key)}",
        Call(timeout),
        lambda call: Subscribing(store_name, key, state_dict, strict, padded, readers, call),
    )
