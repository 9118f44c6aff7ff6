"""Trains on 2 FSDP ranks, publishes each step, loads it on 2 other ranks and checks every bit.

The trainers hold rows of each weight and the readers hold columns. The store does the resharding.
"""

import argparse
import signal
import sys

import demo_models as models
import torch
import torch.distributed as dist
from demo_collectives import gather, shard_with_fsdp
from demo_ranks import RANKS, DemoError, Rank, spawn
from demo_report import HEADER, Report, check, digest, digests, measured, row
from torch.distributed.tensor import DTensor

import torchstore as ts

KEY = "torchstore-demo"


def train(rank: Rank, name: str | None, steps: int) -> None:
    """A trainer: takes an optimizer step, then publishes its rows of the weights."""
    model = models.load(name).to(rank.device)
    shard_with_fsdp(model, rank.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)

    # Planned once. The DTensors say which part this rank holds, and who else writes.
    publisher = ts.sync.publisher(KEY, model.state_dict)

    for step in range(1, steps + 1):
        loss = models.loss(model, rank.device, seed=rank.index)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

        rank.wait_for_all()
        with measured() as transfer:
            publisher.publish(step=step)
        rank.wait_for_all()
        rank.wait_for_all()  # Idle while the readers load, so that their time is the store's alone.

        weights = digests(
            (entry, gather(value.to_local(), dim=0) if isinstance(value, DTensor) else value)
            for entry, value in model.state_dict().items()
        )
        logits = digest(models.predict(model, rank.device))
        rank.send(Report(rank.name, step, transfer, weights, logits, loss.item()))


def infer(rank: Rank, name: str | None, steps: int) -> None:
    """A reader: starts from random weights, and loads its columns of each published step."""
    model = models.untrained(name).to(rank.device)
    shards = {entry: columns(value, rank.index) for entry, value in model.state_dict().items()}

    # Planned once. Each update fills the shards in place, from the same version on all readers.
    subscriber = ts.sync.subscriber(KEY, shards, readers=dist.group.WORLD)

    for _ in range(steps):
        # update() would wait for the step itself. The demo waits here, to time only the load.
        rank.wait_for_all()
        rank.wait_for_all()
        with measured() as transfer:
            info = subscriber.update(timeout=120)
        rank.wait_for_all()

        # An engine would compute on its shards. The demo joins them, to compare exactly.
        model.load_state_dict(
            {
                entry: gather(value.tensor, dim=-1) if isinstance(value, ts.LocalShard) else value
                for entry, value in shards.items()
            }
        )
        weights = digests(model.state_dict().items())
        logits = digest(models.predict(model, rank.device))
        rank.send(Report(rank.name, info.step, transfer, weights, logits))


def columns(tensor: torch.Tensor, rank: int) -> ts.LocalShard | torch.Tensor:
    """A copy of this rank's columns of a matrix. Every rank holds the whole of a vector."""
    if tensor.dim() < 2:
        return tensor.clone()
    start, end = (tensor.shape[-1] * edge // RANKS for edge in (rank, rank + 1))
    offsets = (0,) * (tensor.dim() - 1) + (start,)
    return ts.LocalShard(tensor[..., start:end].clone(), offsets, global_shape=tensor.shape)


def run(name: str | None, steps: int) -> None:
    size_bytes = models.fetch(name)
    on_gpu = torch.cuda.is_available()
    print(f"Model:    {name or 'a small transformer'}")
    print(f"Device:   {torch.cuda.get_device_name(0) if on_gpu else 'CPU'}")
    print(f"Trainers: {RANKS} FSDP ranks, which hold rows")
    print(f"Readers:  {RANKS} ranks, which hold columns\n", flush=True)

    # A private store, which child processes find by name. It keeps two versions while a third
    # is written.
    room = 4 * size_bytes + (256 << 20)
    ts.sync.initialize(memory=room, gpu_memory=room if on_gpu else None)
    try:
        with spawn({"trainer": train, "reader": infer}, name, steps) as ranks:
            print(HEADER, flush=True)
            for step in range(1, steps + 1):
                reports = ranks.receive()
                check(step, reports)
                print(row(step, trainers=reports[:RANKS], readers=reports[RANKS:]), flush=True)
        ts.sync.delete(KEY)
    finally:
        ts.sync.shutdown()
    print("\nThe first three steps are cold: they map memory that later steps reuse.")
    print(f"OK: at each step, every bit of {len(reports[0].weights)} tensors and the logits match.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="torchstore demo", description=__doc__)
    parser.add_argument("--model", help="a Hugging Face name or folder (default: a built-in model)")
    parser.add_argument("--steps", type=int, default=6, help="steps to train (default: 6)")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        run(options.model, options.steps)
    except (DemoError, ts.TorchStoreError) as error:
        sys.exit(f"torchstore demo: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    main()
