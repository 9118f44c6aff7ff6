"""The ways to sync weights. Each is set up in the parent, and then runs in two other processes."""

import asyncio
import contextlib
import functools
import logging
import os
import pickle
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_tensor

import torchstore as ts
from footprint import idle_store
from workloads import StateDict, Workload

Step = Callable[[], object]


@dataclass
class Contender:
    """`peer` is a pipe to the other side, for those that need to say when and where."""

    workload: Workload
    name: str = field(init=False)
    notes: list[str] = field(default_factory=list)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        yield

    def writer(self, tensors: StateDict, peer: Connection) -> Step:
        raise NotImplementedError

    def reader(self, tensors: StateDict, peer: Connection) -> Step:
        raise NotImplementedError

    def before_change(self) -> None:
        """Off the clock, before the writer's tensors get their next values."""

    def before_check(self, tensors: StateDict) -> None:
        """Off the clock, before the reader's tensors are compared."""


class Prepared(Contender):
    name = "TorchStore, prepared"

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        on_gpu = self.workload.transport == "cuda-ipc"
        size = (0 if self.workload.direct else self._copies(on_gpu)) * self.workload.nbytes + (
            64 << 20
        )
        os.environ["TORCHSTORE_TRANSPORT"] = self.workload.transport
        began = time.monotonic()
        ts.sync.initialize(memory=size, gpu_memory=size if on_gpu else 0)
        started = time.monotonic() - began
        try:
            yield
            if type(self) is Prepared:
                self.notes.append(f"initialize() took {started:.1f} s. {idle_store()}")
        finally:
            ts.sync.shutdown()

    def _copies(self, on_gpu: bool) -> int:
        """A key needs two. With room for a third, a GPU's copy need not wait for an eviction."""
        roomy = (
            on_gpu and torch.cuda.get_device_properties(0).total_memory > 6 * self.workload.nbytes
        )
        return 3 if roomy else 2

    def writer(self, tensors: Any, peer: Connection) -> Step:
        direct = self.workload.direct
        prepared = functools.cache(
            lambda: ts.sync.publisher("weights", tensors, direct_rdma=direct)
        )
        return lambda: prepared().publish()

    def reader(self, tensors: Any, peer: Connection) -> Step:
        prepared = functools.cache(lambda: ts.sync.subscriber("weights", tensors))
        return lambda: prepared().update()

    def before_change(self) -> None:
        ts.sync.retract("weights")


class Resharded(Prepared):
    """Each matrix is stored as two blocks of rows, and loaded into two tensors of columns."""

    name = "TorchStore, rows to columns"

    def writer(self, tensors: StateDict, peer: Connection) -> Step:
        return super().writer({n: _shards(t, t.chunk(2), 0) for n, t in tensors.items()}, peer)

    def reader(self, tensors: StateDict, peer: Connection) -> Step:
        self._columns = {n: [half.clone() for half in t.chunk(2, -1)] for n, t in tensors.items()}
        return super().reader(
            {n: _shards(t, self._columns[n], -1) for n, t in tensors.items()}, peer
        )

    def before_check(self, tensors: StateDict) -> None:
        for name, tensor in tensors.items():
            torch.cat(self._columns[name], -1, out=tensor)


def _shards(whole: torch.Tensor, halves: Sequence[torch.Tensor], dimension: int) -> ts.LocalShards:
    offsets = [[0] * whole.dim() for _ in halves]
    offsets[1][dimension] = halves[0].shape[dimension]
    return ts.LocalShards(
        [ts.LocalShard(half, at, whole.shape) for half, at in zip(halves, offsets, strict=True)]
    )


class Awaited(Prepared):
    name = "TorchStore, prepared, async"

    def writer(self, tensors: StateDict, peer: Connection) -> Step:
        run = asyncio.Runner().run
        prepared = functools.cache(lambda: run(ts.publisher("weights", tensors)))
        return lambda: run(prepared().publish())

    def reader(self, tensors: StateDict, peer: Connection) -> Step:
        run = asyncio.Runner().run
        prepared = functools.cache(lambda: run(ts.subscriber("weights", tensors)))
        return lambda: run(prepared().update())


class Plain(Prepared):
    name = "TorchStore, plain calls"

    def writer(self, tensors: StateDict, peer: Connection) -> Step:
        run = asyncio.Runner().run
        return lambda: run(ts.put_state_dict(tensors, "weights"))

    def reader(self, tensors: StateDict, peer: Connection) -> Step:
        run, loaded = asyncio.Runner().run, 0

        async def load() -> None:
            nonlocal loaded
            loaded = (await ts.wait("weights", after=loaded)).version
            await ts.get_state_dict("weights", tensors, version=loaded)

        return lambda: run(load())


class Ray(Contender):
    """NumPy arrays, which Ray reads without a copy, in one object."""

    name = "Ray object store"

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        import ray
        from ray.util.queue import Queue

        os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
        size = 3 * self.workload.nbytes + (128 << 20)
        context: Any = ray.init(
            "local", object_store_memory=size, include_dashboard=False, logging_level=logging.ERROR
        )
        self.name = f"Ray {ray.__version__} object store"
        self._address = context.address_info["gcs_address"]
        queue = Queue()
        self._queue = ray.cloudpickle.dumps(queue)
        try:
            yield
        finally:
            ray.shutdown()

    def _join(self) -> tuple[Any, Any]:
        import ray

        ray.init(self._address, logging_level=logging.ERROR)
        return ray, pickle.loads(self._queue)

    def writer(self, tensors: StateDict, peer: Connection) -> Step:
        ray, queue = self._join()
        arrays = [bits.numpy() for bits in _as_integers(tensors)]
        return lambda: queue.put([ray.put(arrays)])

    def reader(self, tensors: StateDict, peer: Connection) -> Step:
        ray, queue = self._join()
        targets = _as_integers(tensors)
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return lambda: torch._foreach_copy_(
            targets, list(map(torch.from_numpy, ray.get(queue.get()[0])))
        )


class Safetensors(Contender):
    name = "safetensors file on tmpfs"

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            self._file = Path(folder, "weights.safetensors")
            yield

    def writer(self, tensors: StateDict, peer: Connection) -> Step:
        from safetensors.torch import save_file

        def write() -> None:
            save_file(tensors, self._file)
            peer.send(None)

        return write

    def reader(self, tensors: StateDict, peer: Connection) -> Step:
        from safetensors import safe_open

        def read() -> None:
            peer.recv()
            with safe_open(self._file, "pt") as file:
                for name, tensor in tensors.items():
                    tensor.copy_(file.get_tensor(name))

        return read


class IpcHandles(Contender):
    """It copies once and keeps no version, so the writer must stand still while it is read."""

    name = "PyTorch's IPC handle for each tensor"

    def writer(self, tensors: StateDict, peer: Connection) -> Step:
        bits = _as_integers(tensors)
        return lambda: peer.send(list(map(reduce_tensor, bits)))

    def reader(self, tensors: StateDict, peer: Connection) -> Step:
        targets = _as_integers(tensors)

        def read() -> None:
            sources = [rebuild(*arguments) for rebuild, arguments in peer.recv()]
            torch._foreach_copy_(targets, sources)
            torch.cuda.synchronize()

        return read


def _as_integers(tensors: StateDict) -> list[torch.Tensor]:
    """NumPy has no bfloat16, and a GPU's `_foreach_copy_` may change the bits of its NaNs."""
    return [tensor.view(torch.int16) for tensor in tensors.values()]


def contenders(workload: Workload, with_baselines: bool, with_ray: bool) -> list[Contender]:
    kinds: list[type[Contender]] = [Prepared]
    if workload.transport in ("tcp", "ucx"):
        kinds += [Resharded]
    elif with_baselines and workload.device == "cpu":
        kinds += [Plain, Ray, Safetensors] if with_ray else [Plain, Safetensors]
    elif with_baselines and workload.transport == "cuda-ipc" and not workload.direct:
        kinds += [Awaited, Plain, IpcHandles]
    return [kind(workload) for kind in kinds]
