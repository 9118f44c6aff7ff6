"""Real DTensors on real process groups."""

import itertools
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import torchstore as ts
from harness.checks import assert_same
from harness.processes import run_ranks
from torchstore import sync

pytestmark = pytest.mark.usefixtures("store")


def spread(tensor, mesh, *placements):
    return distribute_tensor(tensor.to(mesh.device_type), mesh, placements, src_data_rank=None)


def model_on(device, seed):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(6, 10), torch.nn.Linear(10, 7)).to(device)


def uneven_and_empty(rank, device):
    four, three = init_device_mesh(device, (4,)), DeviceMesh(device, [0, 1, 2])
    whole, short = (
        torch.arange(70).view(10, 7),
        torch.randn(2, 8, generator=torch.manual_seed(0)).half(),
    )
    sync.put("uneven", spread(whole, four, Shard(0)))
    sync.put("rows", spread(short, four, Shard(0)))
    sync.put("columns", spread(short, four, Shard(1)))
    dist.barrier()
    if rank < 3:
        loaded = sync.get("uneven", spread(torch.zeros_like(whole), three, Shard(1)))
        assert_same(loaded.to_local(), whole.chunk(3, 1)[rank])
    for key, dimension in (("rows", 1), ("columns", 0)):
        loaded = sync.get(key, spread(torch.zeros_like(short), four, Shard(dimension)))
        assert_same(loaded.to_local(), spread(short, four, Shard(dimension)).to_local())
        assert_same(sync.get(key), short)


def test_uneven_and_empty_shards_reshard(device):
    run_ranks(4, uneven_and_empty, device)


def two_dimensional(rank, device):
    mesh = init_device_mesh(device, (2, 2), mesh_dim_names=("data", "tensor"))

    def with_tensor_parallel(seed):
        plan = {"0": ColwiseParallel(), "1": RowwiseParallel()}
        model = parallelize_module(model_on(device, seed), mesh["tensor"], plan, src_data_rank=None)
        return fully_shard(model, mesh=mesh["data"]).state_dict()

    def hybrid(seed):
        return fully_shard(model_on(device, seed), mesh=mesh).state_dict()

    expected = model_on("cpu", 0).state_dict()
    assert "_StridedShard" in repr(with_tensor_parallel(0)["0.weight"].placements)
    for write, read in ((with_tensor_parallel, hybrid), (hybrid, with_tensor_parallel)):
        sync.put_state_dict(write(0), "k")
        dist.barrier()
        torch.testing.assert_close(sync.get_state_dict("k"), dict(expected), rtol=0, atol=0)
        assert sync.versions("k")[-1].nbytes == sum(each.nbytes for each in expected.values())
        for name, tensor in sync.get_state_dict("k", read(1)).items():
            assert_same(tensor.to_local(), read(0)[name].to_local())
        dist.barrier()
    partial = DTensor.from_local(torch.ones(4, device=device), mesh, [Partial(), Replicate()])
    with pytest.raises(ts.InvalidInput, match=r'"k".*entry "grad".*Partial'):
        sync.put_state_dict({"grad": partial}, "k")
    # It failed on every rank, so their counts still agree.
    sync.put_state_dict(hybrid(0), "k")


def test_fsdp_with_tensor_parallel_and_hsdp_load_into_each_other_with_replicas_stored_once(device):
    run_ranks(4, two_dimensional, device)


def pipeline(rank, device):
    stage = init_device_mesh(device, (2, 2), mesh_dim_names=("stage", "data"))["data"]
    half = {
        f"stage{rank // 2}": {
            "weight": spread(torch.full((5, 3), rank // 2 + 1), stage, Shard(0)),
            "layers": 3,
        },
        f"buffer{rank // 2}": torch.full((2,), rank // 2, device=device),
        "shared": torch.ones(3, device=device),
    }
    with pytest.raises(ts.InvalidInput, match=r"2 of 4 ranks.*writers="):
        sync.put_state_dict(half, "k")
    sync.put_state_dict(half, "k", writers=dist.group.WORLD, step=1)


def test_pipeline_stages_need_writers_and_then_make_one_version(device):
    run_ranks(4, pipeline, device)
    expected = {"shared": torch.ones(3)}
    for stage in range(2):
        expected[f"stage{stage}"] = {"weight": torch.full((5, 3), stage + 1), "layers": 3}
        expected[f"buffer{stage}"] = torch.full((2,), stage)
    assert len(sync.versions("k")) == 1
    torch.testing.assert_close(sync.get_state_dict("k"), expected, rtol=0, atol=0)


def replicated(rank):
    mesh = init_device_mesh("cpu", (2,))
    tensor = spread(torch.arange(6), mesh, Replicate())
    if rank == 1:
        sync.put("alone", tensor)
        assert_same(sync.get("alone"), torch.arange(6))
        sync.put_state_dict({"x": tensor, "buffer": torch.ones(2)}, "k")
        with pytest.raises(KeyError, match="partially committed"):
            sync.get("k")
    dist.barrier()
    if rank == 0:
        sync.put_state_dict({"x": tensor, "buffer": torch.ones(2)}, "k")


def test_a_replicated_dtensor_has_one_writer_unless_it_is_in_a_state_dict():
    run_ranks(2, replicated)
    assert_same(sync.get("k", entry="x"), torch.arange(6))
    assert sync.versions("k")[0].nbytes == 6 * 8 + 2 * 4


def readers_in_step(rank):
    mesh = init_device_mesh("cpu", (2,))
    mine = {"w": spread(torch.zeros(4, 6), mesh, Shard(1))}
    subscriber = sync.subscriber("k", mine, readers=dist.group.WORLD)
    seen = []
    for _ in range(30):
        seen.append(subscriber.update(timeout=120).step)
        assert (mine["w"].to_local() == seen[-1]).all()
    return seen


def test_readers_of_a_process_group_all_load_the_same_versions():
    with ThreadPoolExecutor() as pool:
        readers = pool.submit(run_ranks, 2, readers_in_step)
        for step in itertools.count(1):
            if not wait([readers], timeout=0.001).not_done:
                break
            sync.put_state_dict({"w": torch.full((4, 6), float(step))}, "k", step=step)
    first, second = readers.result()
    assert first == second == sorted(set(first))
