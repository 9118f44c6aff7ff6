"""Monarch actors put a matrix by rows, and get it by columns.

    .venv/bin/pip install torchmonarch
    .venv/bin/python examples/monarch_actors.py

The actors find their owner's store by themselves, and the weights pass through no actor's message.
"""

import asyncio
import uuid

import torch
from monarch.actor import Actor, current_rank, endpoint, this_host

import torchstore as ts
from torchstore.utils import spawn_actors

ACTORS = 2
SHAPE = (4, 4)
SHARE = 4 // ACTORS


class Worker(Actor):
    def __init__(self, run: str) -> None:
        self.writers = ts.Ranks(run, current_rank().rank, ACTORS)
        self.start = self.writers.rank * SHARE

    @endpoint
    async def put_rows(self, step: int) -> None:
        rows = torch.arange(16.0).view(SHAPE).narrow(0, self.start, SHARE) * step
        shard = ts.LocalShard(rows, offsets=(self.start, 0), global_shape=SHAPE)
        await ts.put("weight", shard, writers=self.writers, step=step)

    @endpoint
    async def sum_columns(self) -> list[float]:
        columns = torch.empty(SHAPE[0], SHARE)
        await ts.get("weight", ts.LocalShard(columns, offsets=(0, self.start), global_shape=SHAPE))
        return columns.sum(dim=0).tolist()


async def main() -> None:
    workers = await spawn_actors(ACTORS, Worker, "workers", run=uuid.uuid4().hex)
    await ts.initialize(ACTORS, ts.LocalRankStrategy(), mesh=this_host())
    for step in (1, 2):
        await workers.put_rows.call(step)
        sums = [each for part in (await workers.sum_columns.call()).values() for each in part]
        assert sums == (await ts.get("weight")).sum(dim=0).tolist()
        print(f"step {step}: the columns add up to {sums}")
    await ts.shutdown()


if __name__ == "__main__":
    asyncio.run(main())
