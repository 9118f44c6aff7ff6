"""Which store each store name means in this process."""

import os
import re
import threading
from collections.abc import Callable
from contextlib import closing
from typing import Any

import torch.distributed as dist

from torchstore import _background, _limits
from torchstore._call import Call
from torchstore._errors import InvalidInput, Unavailable, quoted
from torchstore._net import private
from torchstore._net.connection import Connection, Target
from torchstore._net.credentials import Credentials
from torchstore._process import PerProcess
from torchstore._strategy import TorchStoreStrategy

DEFAULT_NAME = "torchstore"
_STORE_NAME_BYTES = 256
_ADDRESS = re.compile(
    r"(?:(?P<scheme>[a-z][\w+.-]*):///?)?(?P<host>\[[\w:.%-]+\]|[\w.-]+)(?::(?P<port>\d{1,5}))?/?",
    re.IGNORECASE | re.ASCII,
)
_DEFAULT_PORT = 7700


class _Owned:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.starting = threading.Lock()
        self.connections: dict[str, Connection] = {}
        self.stores: dict[str, private.PrivateStore] = {}


_owned = PerProcess(_Owned)

# A forked child inherits these choices, and connects afresh.
_connected: list[Target] = []
_joined: dict[str, Target] = {}
_strategies: dict[str, TorchStoreStrategy] = {}
# The store names at which this process puts state dicts with all ranks of its job.
_publishing: set[str] = set()
# What tied this process to the private store that it last used. A successor must share that.
_kin: dict[str, private.Process | None] = {}


def checked_name(name: object) -> str:
    return _limits.text("store_name", name, _STORE_NAME_BYTES)


def target_at(
    address: object,
    token: str | None = None,
    ca: str | os.PathLike[str] | None = None,
    allow_pickle: bool = False,
) -> Target:
    parts = list(
        filter(None, map(str.strip, _limits.text("the address", address, 4096).split(",")))
    )
    matches = list(filter(None, map(_ADDRESS.fullmatch, parts)))
    ports = [int(each["port"] or _DEFAULT_PORT) for each in matches]
    if not parts or len(matches) < len(parts) or not all(0 < port < 65536 for port in ports):
        raise InvalidInput(
            f"the address {quoted(address)} is not host:port, or several with commas"
        )
    addresses = [f"{each['host']}:{port}" for each, port in zip(matches, ports, strict=True)]
    asks_for_tls = any(str(each["scheme"]).lower() in ("https", "grpcs") for each in matches)
    return Target(addresses, Credentials.of(token, ca, asks_for_tls), allow_pickle)


def shared_target() -> Target | None:
    """The store that connect() or the environment names."""
    if _connected:
        return _connected[0]
    address = os.environ.get("TORCHSTORE_ADDRESS", "").strip()
    return target_at(address) if address else None


def _is_live(target: Target) -> bool:
    return target.record is None or os.access(target.record, os.F_OK)


def connection(name: str) -> Connection:
    """For the start of a call, which is where a background thread's failure is raised."""
    _background.raise_failure()
    return reach(name)


def reach(name: str) -> Connection:
    owned = _owned.value
    with owned.lock:
        known = owned.connections.get(checked_name(name))
        if known is None or not _is_live(known.target):
            reset(name)
            known = owned.connections[name] = _resolve(name)
        return known


def _resolve(name: str) -> Connection:
    strategy = _strategies.get(name)
    target = _joined.get(name)
    if target is None or not _is_live(target):
        target = shared_target()
    if target is None:
        record = private.find(name)
        if record is None:
            raise Unavailable(
                f"there is no store named {quoted(name)}. Call initialize() or connect(), or set "
                "TORCHSTORE_ADDRESS."
            )
        if (kin := _kin.get(name)) and kin not in record.lineage:
            raise Unavailable(
                f"the private store {quoted(name)} that this process used has ended. The one of "
                f"process {record.lineage[0][0]} has that name, but is another job's."
            )
        _kin[name] = kin or record.kin()
        target, strategy = record.target(), record.strategy()
    return Connection(name, target, strategy or TorchStoreStrategy())


def publish_as_job(name: str, does: bool) -> None:
    (_publishing.add if does else _publishing.discard)(name)


def writers(name: object) -> Any:
    """Those of a state dict for which the caller names none, if not the ones that it implies."""
    return dist.group.WORLD if isinstance(name, str) and name in _publishing else None


def visiting(target: Target) -> closing[Connection]:
    return closing(Connection("", target, TorchStoreStrategy()))


def connect(target: Target, call: Call) -> None:
    """Makes every store name mean this store, once it has answered."""
    with visiting(target) as trial:
        trial.describe(call)
    with _owned.value.lock:
        if _connected != [target] or _joined:
            _connected[:] = [target]
            _joined.clear()
            for name in list(_owned.value.connections):
                reset(name)


def initialize(
    name: str, strategy: TorchStoreStrategy, call: Call, otherwise: Callable[[], private.Record]
) -> None:
    """Uses the shared store if one is named, and otherwise a private one."""
    checked_name(name)
    record = None if shared_target() else otherwise()
    with _owned.value.lock:
        _strategies[name] = strategy
        if record:
            _joined[name], _kin[name] = record.target(), record.kin()
        known = _owned.value.connections.get(name)
        if known and known.target == (_joined.get(name) or shared_target()):
            known.strategy = strategy
        else:
            reset(name)
    if record is None:
        connection(name).describe(call)


def join(name: str, target: Target) -> None:
    """Uses a private store whose owner is on another host."""
    with _owned.value.lock:
        _joined[name] = target
        reset(name)


def start(
    name: str,
    launch: private.Launch,
    strategy: TorchStoreStrategy,
    call: Call,
    on_stop: Callable[[], object] = bool,
) -> private.Record:
    """Starts a private store, unless this process has that very one."""
    owned = _owned.value
    with call.holding(owned.starting):
        store = owned.stores.get(name)
        if store and not store.is_running:
            store.stop()
        elif store and store.launch == launch and on_stop is bool:
            return store.record
        elif store:
            raise InvalidInput("it is already running with other settings: call shutdown() first")
        store = owned.stores[name] = private.PrivateStore(name, launch, strategy, call)
        store.on_stop = on_stop
        return store.record


def reset(name: str) -> None:
    with _owned.value.lock:
        known = _owned.value.connections.pop(checked_name(name), None)
    if known:
        known.close()


def shutdown(name: str) -> None:
    owned = _owned.value
    with owned.lock:
        reset(name)
        _joined.pop(name, None)
        _strategies.pop(name, None)
        _kin.pop(name, None)
        _publishing.discard(name)
        store = owned.stores.pop(name, None)
        if not owned.connections and not store:
            _connected.clear()
    if store:
        store.stop()
