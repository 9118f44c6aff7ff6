"""As a worker, serves one host. As the driver, starts a store on the workers' hosts."""

import asyncio
import sys

import torch
from monarch.actor import Actor, attach_to_workers, current_rank, enable_transport, endpoint
from monarch.actor import run_worker_loop_forever as serve

import torchstore as ts


class Rank(Actor):
    @endpoint
    async def put(self):
        rank = current_rank().rank
        await ts.put(f"rank.{rank}", torch.full((1 << 20,), float(rank)))
        return ts.stats()["shm"]["bytes_written"]


async def drive(workers):
    enable_transport("tcp")
    mesh = attach_to_workers(ca="trust_all_connections", workers=workers)
    await ts.initialize(mesh=mesh, memory="64Mi")
    written = await mesh.spawn_procs().spawn("ranks", Rank).put.call()
    values = [(await ts.get(key)).unique().item() for key in await ts.keys("rank")]
    print(f"{list(written.values())} {values} {ts.stats()['tcp']['bytes_read']}", flush=True)
    await ts.shutdown()


if sys.argv[1] == "worker":
    serve(ca="trust_all_connections", address=sys.argv[2])
else:
    asyncio.run(drive(sys.argv[2:]))
