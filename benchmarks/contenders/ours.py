"""TorchStore, in each of the ways to call it."""

import asyncio
import contextlib
import os
import time
from collections.abc import Iterator
from typing import Any

import torch

import torchstore as ts
from contenders.base import Contender, Sample, Side, Step
from footprint import idle_store

_KEY = "weights"


class Prepared(Contender):
    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        workload = self.workload
        on_gpu = workload.transport == "cuda-ipc"
        size = (0 if workload.direct else self._copies(on_gpu)) * workload.nbytes + (128 << 20)
        began = time.monotonic()
        ts.sync.initialize(memory=size, gpu_memory=size if on_gpu else 0)
        started = time.monotonic() - began
        try:
            yield
            if type(self) is Prepared and workload.name == "dense-1b":
                self.notes.append(f"`initialize()` took {started:.1f} s. {idle_store()}")
        finally:
            ts.sync.shutdown()

    def _copies(self, on_gpu: bool) -> int:
        """A key needs two. With room for a third, as by default, a put waits for no eviction."""
        if self.workload.device == "cuda" and not on_gpu:
            return 3
        needed = (6 + self.workload.casts) * self.workload.nbytes
        return 3 if on_gpu and torch.cuda.get_device_properties(0).total_memory > needed else 2

    def connect(self, writes: bool, rank: int) -> None:
        if not self.workload.one_by_one:
            is_near = writes and self.workload.writer_is_near
            os.environ["TORCHSTORE_TRANSPORT"] = "shm" if is_near else self.workload.transport

    def _state_dict(self, side: Side) -> dict[str, Any]:
        if not self.workload.reshards:
            return side.tensors
        return {
            name: ts.LocalShard(side.tensors[name], [cut.start for cut in side.boxes[name]], shape)
            for name, shape in self.workload.shapes.items()
        }

    def _options(self, side: Side) -> dict[str, Any]:
        workload = self.workload
        return {
            "direct_rdma": workload.direct,
            "transfer_dtype": torch.bfloat16 if workload.casts else None,
            "writers": ts.Ranks("run", side.rank, workload.writers) if workload.reshards else None,
        }

    def writer(self, side: Side) -> Step:
        return ts.sync.publisher(_KEY, self._state_dict(side), **self._options(side)).publish

    def reader(self, side: Side) -> Step:
        return ts.sync.subscriber(_KEY, self._state_dict(side)).update

    def before_round(self, side: Side) -> None:
        if side.writes:
            ts.sync.retract(_KEY)
            self._await_memory(side)

    def _await_memory(self, side: Side) -> None:
        """As a first training step would, it leaves the store some seconds to take its memory."""
        if side.round == side.rank == 0:
            time.sleep(min(self.workload.nbytes / 1e9 + 1, 15))


class Columns(Prepared):
    """One process stores each matrix as two blocks of rows, and one loads two blocks of columns."""

    def _state_dict(self, side: Side) -> dict[str, Any]:
        dimension = 0 if side.writes else -1
        self._halves, shards = {}, {}
        for name, whole in side.tensors.items():
            halves = [each if side.writes else each.clone() for each in whole.chunk(2, dimension)]
            corners = [[0] * whole.dim() for _ in halves]
            corners[1][dimension] = halves[0].shape[dimension]
            self._halves[name] = halves
            shards[name] = ts.LocalShards(map(ts.LocalShard, halves, corners, [whole.shape] * 2))
        return shards

    def before_check(self, side: Side) -> None:
        for name, tensor in side.tensors.items():
            torch.cat(self._halves[name], -1, out=tensor)


class Awaited(Prepared):
    def writer(self, side: Side) -> Step:
        run = asyncio.Runner().run
        publisher = run(ts.publisher(_KEY, side.tensors))
        return lambda: run(publisher.publish())

    def reader(self, side: Side) -> Step:
        run = asyncio.Runner().run
        subscriber = run(ts.subscriber(_KEY, side.tensors))
        return lambda: run(subscriber.update())


class Plain(Prepared):
    _loaded = 0

    def before_round(self, side: Side) -> None:
        """As a module's `state_dict()` does, it makes new tensors over the same memory."""
        side.tensors = {name: tensor.detach() for name, tensor in side.tensors.items()}
        self._given = self._state_dict(side)

    def writer(self, side: Side) -> Step:
        return lambda: ts.sync.put_state_dict(self._given, _KEY, **self._options(side))

    def reader(self, side: Side) -> Step:
        return lambda: ts.sync.get_state_dict(_KEY, self._given, version=self._await_next())

    def _await_next(self) -> int:
        self._loaded = ts.sync.wait(_KEY, after=self._loaded).version
        return self._loaded

    def put_one(self, key: str, tensor: torch.Tensor) -> object:
        ts.sync.put(key, tensor)
        return key

    def get_one(self, handle: str) -> Any:
        return ts.sync.get(handle)


class Queue(Prepared):
    def connect(self, writes: bool, rank: int) -> None:
        self._queue = ts.sync.queue(_KEY)

    def before_round(self, side: Side) -> None:
        pass

    def put_many(self, samples: list[Sample], side: Side) -> None:
        self._queue.put_many(samples)

    def take_many(self, side: Side) -> list[Sample]:
        with self._queue.take(self.workload.batch) as samples:
            return samples


class PlainFromAfar(Plain):
    """Without the volume's Unix socket, every call goes by gRPC, as from another host."""

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with super().running():
            (socket,) = (each for each in self.folder.rglob("*") if each.is_socket())
            socket.unlink()
            yield


class Viewing(Plain):
    writer = Prepared.writer
    before_round = Prepared.before_round

    def reader(self, side: Side) -> Step:
        self._open = contextlib.ExitStack()

        def read() -> None:
            self._seen = self._open.enter_context(ts.sync.view(_KEY, version=self._await_next()))

        return read

    def before_check(self, side: Side) -> None:
        with self._open:
            torch._foreach_copy_(list(side.tensors.values()), list(self._seen.values()))
