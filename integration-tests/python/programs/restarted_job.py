"""First rank 0 puts and the job dies. After torchrun restarts it, rank 1 puts first."""

import os
import sys
import threading
from pathlib import Path

import torch
import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg
from torch.distributed.tensor import DTensor, Shard, init_device_mesh

from torchstore import sync

folder = Path(sys.argv[1])
restarted = (folder / "died").exists()
rank = int(os.environ["RANK"])
# Gloo would read the dead run's addresses from the store that outlives it, and no rank needs it.
shared, _, size = next(dist.rendezvous("env://"))
dist.init_process_group("fake", store=shared, rank=rank, world_size=size)
shard = DTensor.from_local(
    torch.full((4,), 1.0 + restarted), init_device_mesh("cpu", (2,)), [Shard(0)]
)

if not restarted:
    if rank == 1:
        shared.set("rank 1 has started", "")
        threading.Event().wait()
    shared.wait(["rank 1 has started"])
    sync.put("k", shard, step=1)
    (folder / "died").touch()
    os._exit(1)

if rank == 0:
    shared.set("rank 0 has restarted", "")
    shared.wait(["rank 1 has put"])
    sync.put("k", shard, step=1)
else:
    shared.wait(["rank 0 has restarted"])
    sync.put("k", shard, step=1)
    (folder / "exists-after-rank-1").write_text(str(sync.exists("k")))
    shared.set("rank 1 has put", "")
