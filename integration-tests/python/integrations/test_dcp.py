"""torch.distributed.checkpoint, with a key as its storage."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import torchstore as ts
from harness import recipes
from harness.checks import assert_same
from harness.processes import run_ranks
from torchstore.integrations.dcp import StoreReader, StoreWriter

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def trained(seed, steps):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(4, 7), torch.nn.Linear(7, 1))
    if dist.is_initialized():
        fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1 + seed)
    return model, optimizer, train(model, optimizer, steps)


def train(model, optimizer, steps):
    for _ in range(steps):
        (loss := model(torch.ones(2, 4)).square().sum()).backward()
        optimizer.step()
        optimizer.zero_grad()
    return loss.item()


def state_of(model, optimizer):
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


def _save(rank, how):
    model, optimizer, _ = trained(0, 2)
    state, writer = state_of(model, optimizer), StoreWriter("k", step=2)
    if how == "async":
        saving = dcp.async_save(state, storage_writer=writer, process_group=dist.new_group())
        loss = train(model, optimizer, 3)
        saving.result()
        return loss
    dcp.save(state, storage_writer=writer, use_collectives=how == "together")
    return train(model, optimizer, 3)


def _resume(rank):
    model, optimizer, _ = trained(1, 1)
    dcp.load(state := state_of(model, optimizer), storage_reader=StoreReader("k", step=2))
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )
    return train(model, optimizer, 3)


@pytest.mark.parametrize(("how", "ranks"), [("together", 3), ("async", 2), ("apart", 1)])
def test_training_goes_on_alike_on_any_number_of_ranks(store, how, ranks):
    loss, _ = run_ranks(2, _save, how)
    assert len(ts.sync.versions("k")) == 1
    assert run_ranks(ranks, _resume) == pytest.approx([loss] * ranks, rel=1e-4)


def test_recipe(store):
    model, optimizer, _ = trained(0, 1)
    recipes.run("checkpoints", model=model, optimizer=optimizer)
    assert [each.step for each in ts.sync.versions("checkpoint")] == [7, 8]
    assert_same(ts.sync.get("checkpoint/model.0.weight"), model[0].weight)


@pytest.mark.parametrize("on", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_checkpoints_and_plain_calls_read_each_other(store, on):
    state = {
        "a": {"w": torch.rand(3, 2, device=on), "none": torch.ones(0)},
        "epoch": 3,
        "betas": (1, 2),
    }

    def blank():
        return {
            "a": {"w": torch.zeros(3, 2, device=on), "none": torch.ones(0)},
            "epoch": 0,
            "betas": (),
        }

    dcp.save(state, storage_writer=StoreWriter("unused"), checkpoint_id="saved")
    ts.sync.put_state_dict(state, "put")

    torch.testing.assert_close(ts.sync.get_state_dict("saved", blank()), state)
    dcp.load(loaded := blank(), storage_reader=StoreReader("put"))
    torch.testing.assert_close(loaded, state)


def test_object_that_could_run_code_loads_only_where_pickles_may(store, monkeypatch):
    dcp.save({"pair": (torch.ones(1), 2), "call": print}, storage_writer=StoreWriter("k"))
    state = {"pair": None, "call": None}
    with pytest.raises(dcp.CheckpointException, match="PickleRefused"):
        dcp.load(state, storage_reader=StoreReader("k"))

    monkeypatch.setenv("TORCHSTORE_ALLOW_PICKLE", "1")
    dcp.load(state, storage_reader=StoreReader("k"))

    assert state == {"pair": (torch.ones(1), 2), "call": print}


def _fail_on_one(rank):
    class Failing(dcp.DefaultSavePlanner):
        def resolve_data(self, item):
            assert not rank, "no data"
            return super().resolve_data(item)

    state = state_of(*trained(0, 1)[:2])
    with pytest.raises(dcp.CheckpointException, match="no data"):
        dcp.save(state, storage_writer=StoreWriter("k"), planner=Failing())
    assert not ts.sync.exists("k")
    dcp.save(state, storage_writer=StoreWriter("k"))


def test_save_that_fails_on_one_rank_stores_nothing_and_the_next_one_works(store):
    run_ranks(2, _fail_on_one)
    assert len(ts.sync.versions("k")) == 1
