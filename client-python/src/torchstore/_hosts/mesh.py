"""Starts a store on a Monarch mesh: the controller beside the caller, and a volume on each host."""

import os
import socket
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from monarch.actor import (
    Actor,
    ActorError,
    HostMesh,
    current_rank,
    endpoint,
    get_or_spawn_controller,
    this_host,
)

from torchstore._call import Call
from torchstore._errors import InvalidInput, Unavailable
from torchstore._net import addresses, directory
from torchstore._net.private import Launch, Record
from torchstore._process import boot_id
from torchstore._strategy import TorchStoreStrategy

_STOP_SECONDS = 30.0


def _host_identity() -> tuple[str, int]:
    """The same for processes that share a loopback, whatever their hosts are named."""
    return boot_id(), os.stat("/proc/self/ns/net").st_ino


class Keeper(Actor):  # type: ignore[misc]
    """Owns one host's volume, by which that host's other processes find the store."""

    def __init__(self, name: str) -> None:
        self._name = name

    @endpoint  # type: ignore[untyped-decorator]
    def identify(self) -> tuple[str, int]:
        return _host_identity()

    @endpoint  # type: ignore[untyped-decorator]
    def start(
        self,
        address: str,
        token: str,
        options: Sequence[str],
        strategy: TorchStoreStrategy,
        seconds: float,
    ) -> None:
        launch = Launch.of_volume(current_rank().rank, address, token, options, "")
        directory.start(self._name, launch, strategy, Call(seconds))

    @endpoint  # type: ignore[untyped-decorator]
    def stop_volume(self) -> None:
        directory.shutdown(self._name)


class Registry(Actor):  # type: ignore[misc]
    """Tells a store's address and token to the job's actors on hosts that have no volume."""

    def __init__(self) -> None:
        self._stores: dict[str, tuple[str, str]] = {}

    @endpoint  # type: ignore[untyped-decorator]
    def add(self, name: str, address: str, token: str) -> None:
        self._stores[name] = address, token

    @endpoint  # type: ignore[untyped-decorator]
    def find(self, name: str) -> tuple[str, str] | None:
        return self._stores.get(name)


def _registry(call: Call) -> Any:
    return get_or_spawn_controller("torchstore", Registry).get(call.attempt_seconds())


def join(name: str, call: Call) -> None:
    """For an actor, within its context."""
    if found := _registry(call).find.call_one(name).get(call.attempt_seconds()):
        directory.join(name, directory.target_at(found[0], found[1], allow_pickle=True))


def start(
    name: str,
    mesh: Any,
    is_routed: bool,
    alone: Launch,
    options: Sequence[str],
    strategy: TorchStoreStrategy,
    call: Call,
) -> Record:
    """`alone` is for a job that has no host but this one. If routed, it has more than `mesh`."""
    if not hasattr(mesh, "sizes"):
        raise InvalidInput(f"mesh must be a mesh of Monarch's, not {type(mesh).__name__}")
    if isinstance(mesh, HostMesh) and mesh == this_host():
        return directory.start(name, alone, strategy, call)
    if isinstance(mesh, HostMesh):
        processes = mesh.spawn_procs()
    else:
        others = {dimension: 0 for dimension in mesh.sizes if dimension != "hosts"}
        processes = mesh.slice(**others) if others else mesh
    keepers = processes.spawn(f"torchstore_{uuid.uuid4().hex[:8]}", Keeper, name)

    def dismiss() -> None:
        with suppress(Exception):  # A host that is lost has lost its volume too.
            keepers.stop_volume.call().get(_STOP_SECONDS)
            (processes if isinstance(mesh, HostMesh) else keepers).stop().get(_STOP_SECONDS)

    try:
        hosts = set(keepers.identify.call().get(call.attempt_seconds()).values())
        if hosts == {_host_identity()} and not (is_routed and _is_attached(processes)):
            dismiss()
            return directory.start(name, alone, strategy, call)
        # Monarch's own hosts reach the caller by its name.
        launch = Launch(("controller", f"--host={addresses.own(facing=socket.gethostname())}"))
        record = directory.start(name, launch, strategy, call, on_stop=dismiss)
    except BaseException as error:
        dismiss()
        raise _worded(error, call) from None
    try:
        seconds = call.attempt_seconds()
        keepers.start.call(record.address, record.token, options, strategy, seconds).get(seconds)
        _registry(call).add.call_one(name, record.address, record.token).get(seconds)
    except BaseException as error:
        directory.shutdown(name)
        raise _worded(error, call) from None
    return record


def _is_attached(processes: Any) -> bool:
    """Whether a launcher has given these, which may have given other hosts too."""
    return processes.slice(**dict.fromkeys(processes.sizes, 0)).host_mesh != this_host()  # type: ignore[no-any-return]


def _worded(error: BaseException, call: Call) -> BaseException:
    if isinstance(error, ActorError):
        return Unavailable(f"a host of the mesh could not start its volume: {error.exception}")
    return call.expired() if isinstance(error, TimeoutError) else error
