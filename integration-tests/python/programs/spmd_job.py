"""Each rank puts its shard and reads the whole, in two stores one after the other."""

import asyncio

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Shard, init_device_mesh

import torchstore as ts


async def main():
    dist.init_process_group("gloo")
    shard = DTensor.from_local(
        torch.tensor([float(dist.get_rank())]), init_device_mesh("cpu", (2,)), [Shard(0)]
    )
    for _ in range(2):
        await ts.spmd.initialize(ts.LocalRankStrategy())
        assert await ts.keys() == []
        await ts.put("k", shard)
        await ts.wait("k")
        print((await ts.get("k")).tolist(), flush=True)
        dist.barrier()
        await ts.shutdown()
    dist.destroy_process_group()


asyncio.run(main())
