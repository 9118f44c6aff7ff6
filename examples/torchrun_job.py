"""Trains a model under FSDP2, and loads each step into a tensor-parallel copy.

    .venv/bin/torchrun --nproc-per-node 2 examples/torchrun_job.py

Each rank puts only its shards and gets only its shards, though the two are cut differently.
"""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import torchstore as ts


def model() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 64))


def main() -> None:
    dist.init_process_group("gloo")
    ts.sync.initialize_spmd()  # one store for the job, with a volume on each host
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))

    torch.manual_seed(dist.get_rank())
    trainer, engine = model(), model()
    fully_shard(trainer, mesh=mesh)
    parallelize_module(engine, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    optimizer = torch.optim.SGD(trainer.parameters(), lr=0.1)

    publisher = ts.sync.publisher("policy", trainer)
    subscriber = ts.sync.subscriber("policy", engine, readers=mesh.get_group())
    for step in range(1, 4):
        optimizer.zero_grad()
        trainer(torch.randn(32, 64)).square().mean().backward()
        optimizer.step()
        publisher.publish(step=step)  # visible once the last rank has published
        info = subscriber.update()  # the same version on every rank

        # Only this check gathers whole tensors.
        trained, loaded = (
            {name: shard.full_tensor() for name, shard in each.state_dict().items()}
            for each in (trainer, engine)
        )
        torch.testing.assert_close(loaded, trained, rtol=0, atol=0)
        if dist.get_rank() == 0:
            print(f"step {info.step}: all {len(loaded)} tensors are equal")

    dist.barrier()  # the store ends with rank 0
    ts.sync.shutdown()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
