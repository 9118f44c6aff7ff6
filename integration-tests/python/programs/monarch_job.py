"""Actors that were started before the store put into it."""

import asyncio

import torch
from monarch.actor import Actor, current_rank, endpoint, this_host

import torchstore as ts
from torchstore.utils import spawn_actors


class Writer(Actor):
    def __init__(self, prefix):
        self.prefix = prefix

    @endpoint
    async def put(self):
        rank = current_rank().rank
        await ts.put(f"{self.prefix}.{rank}", torch.tensor([float(rank)]))


async def main():
    writers = await spawn_actors(2, Writer, "writers", prefix="rank")
    await ts.initialize(2, ts.LocalRankStrategy(), mesh=this_host())
    await writers.put.call()
    print([(await ts.get(key)).tolist() for key in await ts.keys("rank")], flush=True)
    await ts.shutdown()


asyncio.run(main())
