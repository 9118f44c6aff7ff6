"""Holdings that are taken from an earlier call are the ones that a check of each tensor gives."""

import gc
import weakref

import pytest
import torch
import torch.distributed as dist
from test_fingerprint import MOVES
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.testing._internal.distributed.fake_pg import FakeStore

import torchstore as ts
from torchstore._values import holdings
from torchstore._values.holdings import Holdings
from torchstore._values.prepared import Prepared

WRAPPERS = {
    "tensor": lambda t: t.detach(),
    "parameter": lambda t: torch.nn.Parameter(t, requires_grad=False),
    "shard": lambda t: ts.LocalShard(t, (0, 0), (64, 64)),
    "shards": lambda t: ts.LocalShards([ts.LocalShard(t, (0, 0), (64, 64))]),
}


@pytest.fixture
def tensors():
    return {str(n): torch.ones(64).resize_(4, 4) for n in range(20)}


def wrapped(tensors, wrapper=WRAPPERS["tensor"]):
    return {"step": 3} | {name: wrapper(tensor) for name, tensor in tensors.items()}


def outcome(entries, writable=True):
    try:
        return list(Holdings(entries, writable).by_name.items())
    except ts.TorchStoreError as error:
        return str(error)


@pytest.fixture
def assert_noticed(monkeypatch):
    def check(before, entries):
        seen = outcome(entries)
        with monkeypatch.context() as patch:
            patch.setattr(holdings, "signature_of", lambda _: None)
            assert seen == outcome(entries) != before

    return check


@pytest.mark.parametrize("wrapper", WRAPPERS.values(), ids=WRAPPERS)
def test_new_objects_over_the_same_memory_are_not_checked_again(tensors, wrapper):
    first = Holdings(wrapped(tensors, wrapper), writable=True)
    again = Holdings(wrapped(tensors, wrapper), writable=True)
    assert again.by_name is first.by_name
    assert [t.data_ptr() for t in again.tensors] == [t.data_ptr() for t in tensors.values()]


@pytest.mark.parametrize("wrapper", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize("move", [name for name in MOVES if name != "storage grown"])
def test_a_move_of_one_tensor_is_noticed(tensors, wrapper, move, assert_noticed):
    before = outcome(wrapped(tensors, wrapper))
    MOVES[move](tensors["17"])
    assert_noticed(before, wrapped(tensors, wrapper))


@pytest.mark.parametrize(
    "other",
    [
        lambda t: ts.LocalShard(t, (4, 0), (64, 64)),
        lambda t: ts.LocalShard(t, (0, 0), (64, 32)),
        lambda t: ts.LocalShard(t, (0.0, 0), (64, 64)),
        lambda t: ts.LocalShard(t, (0,), (0, 64, 64)),
        lambda t: ts.LocalShard(t._neg_view(), (0, 0), (64, 64)),
        lambda t: ts.LocalShard(t.to_sparse(), (0, 0), (64, 64)),
        lambda t: ts.LocalShard(None, (0, 0), (64, 64)),
        lambda t: t,
        lambda t: 7,
    ],
)
def test_another_shard_of_the_same_memory_is_noticed(tensors, other, assert_noticed):
    entries = wrapped(tensors, WRAPPERS["shard"])
    assert_noticed(outcome(entries), entries | {"17": other(tensors["17"])})


def test_state_dicts_that_are_prepared_once_do_not_push_out_a_plain_calls(tensors):
    first = Holdings(tensors, writable=True)
    others = [{name: each.clone() for name, each in tensors.items()} for _ in range(20)]
    for each in others:
        Prepared(each, writable=True)
    assert Holdings(tensors, writable=True).by_name is first.by_name


def test_other_names_are_noticed(tensors, assert_noticed):
    assert_noticed(outcome(tensors), dict(zip(reversed(tensors), tensors.values(), strict=True)))


def test_a_source_is_checked_anew_as_a_destination(tensors):
    tensors["17"] = torch.ones(1).expand(4)
    assert isinstance(outcome(tensors, writable=False), list)
    assert "share memory" in outcome(tensors)


@pytest.fixture
def meshes():
    dist.init_process_group("fake", store=FakeStore(), rank=1, world_size=4)
    grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("rows", "columns"))
    yield grid["rows"], grid["columns"]
    dist.destroy_process_group()


def test_another_placement_or_mesh_is_noticed(tensors, meshes, assert_noticed):
    entries = wrapped(tensors, lambda t: DTensor.from_local(t, meshes[0], [Shard(0)]))
    first = Holdings(entries, writable=True)
    again = Holdings({n: t if n == "step" else t.detach() for n, t in entries.items()}, True)
    assert again.by_name is first.by_name
    assert len(again.dtensors) == len(again.tensors) == 20
    for mesh, placement in ((0, Shard(1)), (0, Replicate()), (1, Shard(0))):
        other = DTensor.from_local(tensors["17"], meshes[mesh], [placement])
        assert_noticed(outcome(entries), entries | {"17": other})


def test_what_is_remembered_keeps_no_tensor_alive(tensors):
    Holdings(wrapped(tensors), writable=True)
    storage = weakref.ref(tensors.pop("17").untyped_storage())
    gc.collect()
    assert storage() is None
