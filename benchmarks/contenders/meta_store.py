"""Meta's TorchStore, in Monarch actors. In its environment, `torchstore` is its package."""

import asyncio
import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from monarch.actor import Actor, current_rank, endpoint
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

import torchstore as ts
from contenders.base import Contender, Side, Step
from contenders.packing import narrowed
from torchstore.utils import spawn_actors

_KEY = "weights"


class _Runner(Actor):  # type: ignore[misc]
    @endpoint  # type: ignore[untyped-decorator]
    async def run(self, programs: Sequence[Step]) -> None:
        await asyncio.to_thread(programs[current_rank().rank])


class Meta(Contender):
    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        os.environ["TORCHSTORE_RDMA_ENABLED"] = "0"
        asyncio.run(ts.initialize())
        yield

    @contextlib.contextmanager
    def launched(self, programs: Sequence[Step]) -> Iterator[None]:
        actors = asyncio.run(spawn_actors(len(programs), _Runner, "sides"))
        actors.run.broadcast(programs)
        yield

    def connect(self, writes: bool, rank: int) -> None:
        self._run = asyncio.Runner().run
        if self.workload.reshards:
            size = self.workload.writers if writes else self.workload.readers
            meeting = (self.folder / f"group-{writes}").as_uri()
            dist.init_process_group("gloo", meeting, rank=rank, world_size=size)
            self._mesh = init_device_mesh("cpu", (size,))

    def _state_dict(self, side: Side, tensors: Sequence[torch.Tensor]) -> dict[str, Any]:
        if self.workload.reshards:
            placements = [Shard(0 if side.writes else -1)]
            tensors = [DTensor.from_local(each, self._mesh, placements) for each in tensors]
        return dict(zip(side.tensors, tensors, strict=True))

    def writer(self, side: Side) -> Step:
        tensors, narrow = narrowed(side, self.empty)
        state_dict = self._state_dict(side, tensors)

        def write() -> None:
            narrow()
            self._run(ts.put_state_dict(state_dict, _KEY))
            side.tell(None)

        return write

    def reader(self, side: Side) -> Step:
        state_dict = self._state_dict(side, list(side.tensors.values()))

        def read() -> None:
            side.hear()
            self._run(ts.get_state_dict(_KEY, state_dict))

        return read

    def put_one(self, key: str, tensor: torch.Tensor) -> object:
        self._run(ts.put(key, tensor))
        return key

    def get_one(self, handle: str) -> Any:
        return self._run(ts.get(handle))
