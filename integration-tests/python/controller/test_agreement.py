"""Ranks that claim the same entry or box must hold the same values."""

import io
import types

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard

import torchstore as ts
from harness.checks import MIB, assert_same
from harness.processes import run_ranks
from torchstore import sync

pytestmark = pytest.mark.usefixtures("store")

FORMS = {
    "plain": lambda tensor: tensor,
    "transposed": lambda tensor: tensor.T.contiguous().T,
    "shard": lambda tensor: ts.LocalShard(tensor, (0, 0), tensor.shape),
}


def put_both(pair, first, second, **options):
    for state_dict, writers in zip((first, second), pair, strict=True):
        sync.put_state_dict(state_dict, "k", writers=writers, **options)


@pytest.mark.parametrize("form", FORMS)
def test_one_differing_element_is_refused_with_the_entry_and_both_ranks(device, pair, form):
    ours = torch.randn(301, 257, device=device)
    theirs = ours.clone()
    put_both(pair, {"e": {"0": ours}}, {"e": {"0": FORMS[form](theirs)}}, step=1)
    theirs[123, 45] += 1
    with pytest.raises(ts.InvalidInput, match=r'entry "e.0": ranks 0 and 1 both claim'):
        put_both(pair, {"e": {"0": ours}}, {"e": {"0": FORMS[form](theirs)}}, step=2)
    assert [each.step for each in sync.versions("k")] == [1]


def drift(rank, direct):
    norm = torch.ones(9)
    own = ts.LocalShard(torch.zeros(5 * MIB), (5 * MIB * rank,), (10 * MIB,))
    publisher = sync.publisher(
        "k", {"w": own, "n": norm}, writers=dist.group.WORLD, direct_rdma=direct
    )
    for step in range(4):
        norm[8] += rank * (step == 3)
        try:
            publisher.publish(step)
        except ts.InvalidInput as error:
            dist.barrier()
            return step, 'entry "n"' in str(error)
        dist.barrier()
    return None


@pytest.mark.parametrize("direct", [False, True], ids=["stored", "offered"])
def test_a_large_rank_goes_on_comparing_what_it_shares_once_it_omits_the_rest(direct):
    assert (3, True) in run_ranks(2, drift, direct)


def test_values_are_compared_as_they_are_stored(device, pair):
    wide = torch.randn(1000, device=device)
    put_both(pair, {"w": wide}, {"w": wide.bfloat16()}, transfer_dtype=torch.bfloat16)
    assert_same(sync.get("k/w"), wide.bfloat16())


def test_stages_that_disagree_on_an_object_are_refused(pair):
    def stage(name, rate):
        return {name: torch.ones(3), "param_groups": [{"lr": rate}]}

    put_both(pair, stage("a", 0.1), stage("b", 0.1), step=1)
    with pytest.raises(ts.InvalidInput, match=r'entry "param_groups.*ranks 0 and 1'):
        put_both(pair, stage("a", 0.1), stage("b", 0.2), step=2)


def test_equal_objects_agree_though_their_pickles_differ(pair):
    def value(order):
        word = "".join(["lay", "er"])
        twice = [word, word] if order[0] else [word, "layer"]
        config = types.SimpleNamespace(**{f"k{n}": n for n in order})
        return {"all": {8 * n for n in order}, "config": config, "twice": frozenset([tuple(twice)])}

    put_both(
        pair, value([0, 1, 2]) | {"b": io.BytesIO(b"x")}, value([2, 1, 0]) | {"b": io.BytesIO(b"x")}
    )
    assert sync.exists("k")


def test_entries_that_may_differ_come_from_one_rank_and_the_others_are_still_compared(pair):
    models = [torch.nn.BatchNorm1d(4) for _ in pair]
    for model in models:
        model(torch.randn(8, 4))
    first, second = (model.state_dict() for model in models)
    with pytest.raises(ts.InvalidInput, match=r"running_mean.*may_differ"):
        put_both(pair, first, second, step=1)
    put_both(pair, first, second, step=2, may_differ=["running_*"])
    assert_same(sync.get("k/running_var"), first["running_var"])
    second["bias"].add_(1)
    with pytest.raises(ts.InvalidInput, match='"bias"'):
        put_both(pair, first, second, step=3, may_differ="running_*")


def put_experts(rank):
    mesh = init_device_mesh("cpu", (2,))

    def expert(placement):
        return DTensor.from_local(torch.full((6, 8), float(rank)), mesh, [placement])

    sync.put_state_dict({"w": expert(Shard(0)), f"e.{rank}": expert(Replicate())}, "k", step=1)
    dist.barrier()
    loaded = sync.get_state_dict("k")
    assert [loaded[f"e.{n}"].unique().tolist() for n in range(2)] == [[0], [1]]
    try:
        sync.put_state_dict({"e.0": expert(Replicate())}, "k", step=2)
    except ts.InvalidInput as error:
        return str(error)
    return ""


def test_an_expert_marked_replicate_is_taken_from_its_rank_and_two_under_one_name_are_not():
    assert '"e.0": ranks' in "".join(run_ranks(2, put_experts))
    assert [each.step for each in sync.versions("k")] == [1]
