"""The calls that start, find and leave a store. Each gives a Job, like those on its contents."""

import itertools
import math
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torchstore import _limits
from torchstore._call import Call, Job
from torchstore._errors import DeadlineExceeded, InvalidInput, Unsupported, quoted
from torchstore._limits import Seconds
from torchstore._net import directory, private
from torchstore._operations import DEFAULT_NAME
from torchstore._strategy import TorchStoreStrategy

_POLL_SECONDS = 0.05


def _checked(strategy: object) -> TorchStoreStrategy:
    if not isinstance(strategy, TorchStoreStrategy | None):
        raise InvalidInput(
            f"strategy must be an instance of TorchStoreStrategy, not {quoted(strategy)}"
        )
    return strategy or TorchStoreStrategy()


def _serve_options(volumes: object, memory: object, gpu_memory: object) -> list[str]:
    options = [f"--volumes={_limits.integer('num_storage_volumes', volumes, 1)}"]
    for flag, size in (("memory", memory), ("gpu-memory", gpu_memory)):
        if isinstance(size, float) and math.isfinite(size):
            size = int(size)
        if size is not None:
            text = (
                _limits.text(flag, size) if isinstance(size, str) else _limits.integer(flag, size)
            )
            options.append(f"--{flag}={text}".replace("\0", " "))
    return options


def _refuse_several_hosts(hosts: int) -> None:
    if hosts > 1:
        raise Unsupported(f"this release cannot start a store that spans {hosts} hosts")


def initialize(
    num_storage_volumes: int = 1,
    strategy: TorchStoreStrategy | None = None,
    store_name: str = DEFAULT_NAME,
    mesh: Any = None,
    *,
    memory: int | str | None = None,
    gpu_memory: int | str | None = None,
    timeout: Seconds | None = None,
) -> Job[None]:
    """Connects if TORCHSTORE_ADDRESS is set, and otherwise starts a private store.

    `memory` and `gpu_memory` cap each volume, on the host and on each GPU.
    """

    def work(call: Call) -> None:
        checked, options = (
            _checked(strategy),
            _serve_options(num_storage_volumes, memory, gpu_memory),
        )

        def start() -> private.Record:
            _refuse_several_hosts(getattr(mesh, "sizes", {}).get("hosts", 1))
            return directory.start(store_name, options, checked, "", call)

        directory.initialize(store_name, checked, call, start)

    return Job(f"initialize {quoted(store_name)}", Call(timeout), work)


@dataclass(frozen=True)
class SPMDEnv:
    """This process's place in a torchrun job."""

    rank: int
    local_rank: int
    world_size: int
    local_world_size: int
    master_addr: str
    master_port: int

    def __post_init__(self) -> None:
        _limits.integer("rank", self.rank, 0, _limits.integer("world_size", self.world_size, 1) - 1)
        local_size = _limits.integer("local_world_size", self.local_world_size, 1)
        _limits.integer("local_rank", self.local_rank, 0, local_size - 1)
        if self.world_size % local_size:
            raise InvalidInput(
                f"world_size {self.world_size} is not divisible by local_world_size {local_size}"
            )

    @property
    def num_hosts(self) -> int:
        return self.world_size // self.local_world_size

    @property
    def group_rank(self) -> int:
        return self.rank // self.local_world_size

    @classmethod
    def from_env(cls, master_addr: str | None = None, master_port: int | None = None) -> "SPMDEnv":
        """Reads the variables that torchrun sets."""

        def text(name: str) -> str:
            if not (value := os.environ.get(name, "").strip()):
                raise InvalidInput(f"{name} is not set: start the program with torchrun")
            return value

        def number(name: str) -> int:
            if not text(name).isdecimal():
                raise InvalidInput(f"{name} must be a number, not {quoted(text(name))}")
            return int(text(name))

        return cls(
            rank=number("RANK"),
            local_rank=number("LOCAL_RANK"),
            world_size=number("WORLD_SIZE"),
            local_world_size=number("LOCAL_WORLD_SIZE"),
            master_addr=master_addr or text("MASTER_ADDR"),
            master_port=number("MASTER_PORT") if master_port is None else master_port,
        )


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
) -> Job[None]:
    """`initialize` for every rank of a torchrun job. Rank 0 owns the store.

    `transport` and `monarch_port` are ignored.
    """

    def work(call: Call) -> None:
        checked, options = _checked(strategy), _serve_options(1, memory, gpu_memory)

        def start_or_join() -> private.Record:
            place = env or SPMDEnv.from_env()
            _refuse_several_hosts(place.num_hosts)
            job = f"{place.master_port}/{next(_rounds[store_name])}"
            if place.rank == 0:
                return directory.start(store_name, options, checked, job, call)
            while call.remaining():
                for record in private.records(store_name):
                    if record.job == job:
                        return record
                call.cancelled.wait(_POLL_SECONDS)
                call.check_cancelled()
            raise DeadlineExceeded(f"rank 0 did not start the store within {call.timeout:g} s")

        directory.initialize(store_name, checked, call, start_or_join)

    return Job(f"initialize {quoted(store_name)}", Call(rendezvous_timeout), work, waits=True)


def connect(
    address: str,
    token: str | None = None,
    *,
    allow_pickle: bool = False,
    timeout: Seconds | None = None,
) -> Job[None]:
    """Makes this process use the store at `host:port`, for every store name."""
    return Job(
        "connect",
        Call(timeout),
        lambda call: directory.connect(directory.target_at(address, token, allow_pickle), call),
    )


def shutdown(store_name: str = DEFAULT_NAME) -> Job[None]:
    """Stops a store that this process started, and only disconnects from any other."""
    return Job(
        f"shut down {quoted(store_name)}", Call(None), lambda _: directory.shutdown(store_name)
    )


def reset_client(store_name: str = DEFAULT_NAME) -> None:
    """Drops this process's connection and caches. The next call connects again."""
    directory.reset(store_name)


def reach(store_name: str, timeout: Seconds | None) -> Job[object]:
    return Job(
        f"reach {quoted(store_name)}",
        Call(timeout),
        lambda call: directory.connection(store_name).describe(call),
    )
