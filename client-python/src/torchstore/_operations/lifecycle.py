"""The calls that start, find and leave a store."""

import contextvars
import itertools
import math
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from torchstore import _limits
from torchstore._call import Call, Work
from torchstore._errors import InvalidInput, quoted
from torchstore._hosts import torchrun
from torchstore._hosts.spmd_env import SPMDEnv
from torchstore._limits import Seconds
from torchstore._net import directory
from torchstore._net.directory import DEFAULT_NAME
from torchstore._net.private import Launch, Record, find
from torchstore._strategy import ClientType, RankRole, TorchStoreStrategy
from torchstore._write import pending


def _check_kind(what: str, value: object, kind: type) -> None:
    if not (value is None or isinstance(value, kind)):
        raise InvalidInput(f"{what} must be an instance of {kind.__name__}, not {quoted(value)}")


def _checked(strategy: TorchStoreStrategy | None) -> TorchStoreStrategy:
    _check_kind("strategy", strategy, TorchStoreStrategy)
    return strategy or TorchStoreStrategy()


def _size_options(memory: object, gpu_memory: object) -> list[str]:
    options = []
    for flag, size in (("memory", memory), ("gpu-memory", gpu_memory)):
        if isinstance(size, float) and math.isfinite(size):
            size = f"{size:f}".rstrip("0").rstrip(".")
        if size is not None:
            text = (
                _limits.text(flag, size) if isinstance(size, str) else _limits.integer(flag, size)
            )
            options.append(f"--{flag}={text}".replace("\0", " "))
    return options


def initialize(
    num_storage_volumes: int = 1,
    strategy: TorchStoreStrategy | None = None,
    store_name: str = DEFAULT_NAME,
    mesh: Any = None,
    *,
    client_type: ClientType | None = None,
    memory: int | str | None = None,
    gpu_memory: int | str | None = None,
    timeout: Seconds | None = None,
) -> Work[None]:
    """Connects if TORCHSTORE_ADDRESS is set, and otherwise starts a private store.

    `memory` and `gpu_memory` cap each volume, on the host and on each GPU. A Monarch `mesh` of
    other hosts gets one volume on each.
    """

    def work(call: Call) -> None:
        checked, options = _checked(strategy), _size_options(memory, gpu_memory)
        _check_kind("client_type", client_type, ClientType)
        volumes = _limits.integer("num_storage_volumes", num_storage_volumes, 1)
        alone = Launch(("serve", f"--volumes={volumes}", *options))

        def start() -> Record:
            if mesh is None:
                return directory.start(store_name, alone, checked, call)
            from torchstore._hosts import mesh as on_mesh

            is_routed = client_type is ClientType.ROUTING
            return on_mesh.start(store_name, mesh, is_routed, alone, options, checked, call)

        directory.initialize(store_name, checked, call, start)

    return Work(f"initialize {quoted(store_name)}", Call(timeout), work)


# Counts each name's initializations, so that no rank joins the store of the one before.
_rounds: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)


def initialize_spmd(
    strategy: TorchStoreStrategy | None = None,
    store_name: str = DEFAULT_NAME,
    *,
    env: SPMDEnv | None = None,
    rendezvous_timeout: Seconds = 120,
    transport: object = None,
    monarch_port: object = None,
    memory: int | str | None = None,
    gpu_memory: int | str | None = None,
) -> Work[None]:
    """`initialize` for every rank of a torchrun job. Each host's first rank owns its volume.

    `transport` and `monarch_port` are ignored.
    """

    def work(call: Call) -> None:
        checked, options = _checked(strategy), _size_options(memory, gpu_memory)

        def start_or_join() -> Record:
            place = env or SPMDEnv.from_env()
            job = f"{place.master_port}/{next(_rounds[store_name])}"
            return torchrun.Start(store_name, job, place, options, checked, call).run()

        directory.initialize(store_name, checked, call, start_or_join)

    return Work(f"initialize {quoted(store_name)}", Call(rendezvous_timeout), work, waits=True)


def connect(
    address: str,
    token: str | None = None,
    *,
    ca: str | os.PathLike[str] | None = None,
    allow_pickle: bool = False,
    timeout: Seconds | None = None,
) -> Work[None]:
    """Makes this process use the store at `host:port`, for every store name.

    `ca` is a PEM file of certificates to trust, and turns TLS on.
    """
    return Work(
        "connect",
        Call(timeout),
        lambda call: directory.connect(directory.target_at(address, token, ca, allow_pickle), call),
    )


def shutdown(store_name: str = DEFAULT_NAME) -> Work[None]:
    """Stops a store that this process started, and only disconnects from any other."""

    def work(call: Call) -> None:
        pending.await_all(store_name, call)
        directory.shutdown(store_name)

    return Work(f"shut down {quoted(store_name)}", Call(None), work)


def reset_client(store_name: str = DEFAULT_NAME) -> None:
    """Drops this process's connection and caches. The next call connects again."""
    directory.reset(store_name)


def reach(store_name: str, role: RankRole | None, timeout: Seconds | None) -> Work[None]:
    actor = contextvars.copy_context()

    def work(call: Call) -> None:
        _check_kind("role", role, RankRole)
        is_actor = role and "monarch.actor" in sys.modules
        if is_actor and not (directory.shared_target() or find(directory.checked_name(store_name))):
            from torchstore._hosts import mesh

            actor.run(mesh.join, store_name, call)
        directory.connection(store_name).describe(call)
        if role:
            directory.publish_as_job(store_name, role is RankRole.PUBLISHER)

    return Work(f"reach {quoted(store_name)}", Call(timeout), work)
