"""Each rank puts its rows and reads the whole. The job dies once, and torchrun restarts it."""

import contextlib
import os
import sys
from pathlib import Path

import torch

import torchstore as ts

ts.sync.initialize_spmd(memory="64Mi")
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
died = Path(sys.argv[1])
if rank == 0 and not died.exists():
    ts.sync.put("from the first run", 1)
    died.touch()
    os._exit(1)
rows = ts.LocalShard(torch.full((1, 1 << 18), float(rank)), (rank, 0), (size, 1 << 18))
ts.sync.put("k", rows, writers=ts.Ranks("run", rank, size))
ts.sync.wait("k")
read = ts.sync.get("k")[:, -1].tolist()
# In one write: ranks share a pipe, and torchrun runs them unbuffered.
sys.stdout.write(f"read {read} {ts.stats()['shm']['bytes_read']}\n")
assert not ts.sync.exists("from the first run")
# Each host's first rank owns a volume, and rank 0 the controller, so they leave last.
ts.sync.put("done", 0, writers=ts.Ranks("run", rank, size))
if rank == 0:
    ts.sync.wait("done")
elif os.environ["LOCAL_RANK"] == "0":
    with contextlib.suppress(ts.Unavailable):
        ts.sync.wait("never")
