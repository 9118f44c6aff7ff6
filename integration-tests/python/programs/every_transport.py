"""Reshards and casts a model between processes, over each transport that needs no GPU."""

import multiprocessing
import os
import platform

import torch

import torchstore as ts

WAYS = [("shm", False), ("tcp", False), ("grpc", False), ("tcp", True), ("ucx", True)]


def weights(step):
    return torch.randn(1031, 1033, generator=torch.Generator().manual_seed(step))


def write(pipe):
    for step, (transport, direct) in enumerate(WAYS):
        pipe.recv()
        os.environ["TORCHSTORE_TRANSPORT"] = transport
        cast = None if direct else torch.bfloat16
        state = {"w": weights(step)}
        pipe.send(ts.sync.put_state_dict(state, "k", transfer_dtype=cast, direct_rdma=direct))
    pipe.recv()
    reduce(1)


def reduce(rank):
    del os.environ["TORCHSTORE_TRANSPORT"]
    group = ts.sync.group("pair", rank, 2)
    for step in range(200):
        tensor = torch.full((100,), float(rank + step))
        group.all_reduce(tensor)
        assert tensor.unique().tolist() == [1 + 2 * step]
    group.close()


if __name__ == "__main__":
    ts.sync.initialize()
    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    writer = context.Process(target=write, args=(theirs,), daemon=True)
    writer.start()
    theirs.close()
    for step, (transport, direct) in enumerate(WAYS):
        os.environ["TORCHSTORE_TRANSPORT"] = transport
        pipe.send(None)
        pipe.recv()
        columns = torch.empty(1031, 500, dtype=torch.bfloat16)
        ts.sync.get_state_dict("k", {"w": ts.LocalShard(columns, (0, 7), (1031, 1033))})
        assert columns.equal(weights(step)[:, 7:507].bfloat16())
        print("passed:", transport, "direct" if direct else "stored", flush=True)
    pipe.send(None)
    reduce(0)
    writer.join()
    assert writer.exitcode == 0
    print("passed: a group, on", platform.machine())
