"""Looking into a version, asking for a step, and destinations that are padded."""

import pytest
import torch

import torchstore as ts
from harness.checks import assert_same


def bytes_read():
    return sum(each["bytes_read"] for each in ts.stats().values())


def test_entries_have_global_shapes_and_cost_no_bytes(store, pair):
    for rank in pair:
        shard = ts.LocalShard(torch.ones(2, 3, dtype=torch.bfloat16), (2 * rank.rank, 0), (4, 3))
        ts.sync.put_state_dict({"a": {"w": shard}, f"own{rank.rank}": "text"}, "k", writers=rank)
    first = ts.sync.wait("k").version
    ts.sync.put("k", torch.ones(5), step=2)
    before = bytes_read()

    assert ts.sync.entries("k", first) == {
        "a.w": ts.EntryInfo(torch.Size([4, 3]), torch.bfloat16),
        "own0": ts.EntryInfo(torch.Size(), None),
        "own1": ts.EntryInfo(torch.Size(), None),
    }
    assert (
        ts.sync.entries("k")
        == ts.sync.entries("k", step=2)
        == {"": ts.EntryInfo((5,), torch.float32)}
    )
    assert bytes_read() == before
    with pytest.raises(ts.KeyNotFound, match='cannot list the entries of "other"'):
        ts.sync.entries("other")


def put_step(step, value=None, **options):
    return ts.sync.put_state_dict({"w": torch.tensor(value or step)}, "k", step=step, **options)


def test_every_read_can_name_a_step(store):
    put_step(7)
    put_step(8)

    assert ts.sync.get_state_dict("k", step=7)["w"] == 7
    assert ts.sync.get("k", entry="w", step=7) == ts.sync.get("k/w", step=7) == 7
    assert dict(ts.sync.stream("k", step=7))["w"] == 7
    with ts.sync.view("k", step=7) as viewed:
        assert viewed["w"] == 7


def test_step_that_is_not_there_says_why(store):
    with pytest.raises(ts.KeyNotFound, match="no such key"):
        ts.sync.get_state_dict("k", step=1)
    ts.sync.put_state_dict({}, "k")
    with pytest.raises(ts.KeyNotFound, match="only versions with none"):
        ts.sync.get_state_dict("k", step=1)
    for step in (1, 2, 3):
        version = put_step(step)
    with pytest.raises(ts.VersionEvicted, match=r"step 1 of it, only \[2, 3\]"):
        ts.sync.get_state_dict("k", step=1)
    with pytest.raises(ts.KeyNotFound, match="step 4"):
        ts.sync.get_state_dict("k", step=4)
    with pytest.raises(ts.InvalidInput, match="not both"):
        ts.sync.get_state_dict("k", version=version, step=3)


def test_step_that_a_rollback_has_undone_is_not_given_for_the_one_to_come(store):
    ts.sync.pin("k", put_step(7, value=-7))
    put_step(6, rollback=True)
    with pytest.raises(ts.KeyNotFound, match="gone back to step 6"):
        ts.sync.get_state_dict("k", step=7)

    put_step(7)

    assert ts.sync.get_state_dict("k", step=7)["w"] == 7


VOCABULARY = torch.arange(10.0).view(5, 2)


def test_padding_is_left_alone_in_a_tensor_and_in_its_shards(store, device):
    ts.sync.put_state_dict({"embed": VOCABULARY.to(device)}, "k")
    expected = torch.cat([VOCABULARY, -torch.ones(7, 2)])

    whole = ts.sync.get("k/embed", -torch.ones(12, 2, device=device), padded=True)
    shards = -torch.ones(3, 4, 2, device=device)
    for rank, shard in enumerate(shards):
        destination = {"embed": ts.LocalShard(shard, (4 * rank, 0), (12, 2))}
        ts.sync.get_state_dict("k", destination, padded=["emb*"])

    assert_same(whole, expected)
    assert_same(shards.flatten(0, 1), expected)


def test_subscriber_fills_a_padded_module_at_each_step(store):
    model = torch.nn.Embedding(8, 2)
    subscriber = ts.sync.subscriber("k", model, padded=["weight"])
    for step in range(3):
        ts.sync.put_state_dict({"weight": VOCABULARY + step}, "k")
        subscriber.update()
        assert_same(model.weight[:5], VOCABULARY + step)


@pytest.mark.parametrize(
    ("shape", "padded", "cause"),
    [
        ((8, 2), None, "say so with padded="),
        ((8, 2), ["other"], "say so with padded="),
        ((4, 2), ["*"], r"destination has \[4, 2\]$"),
        ((8, 2, 1), ["*"], r"destination has \[8, 2, 1\]$"),
    ],
)
def test_only_a_larger_destination_that_says_so_is_taken(store, shape, padded, cause):
    ts.sync.put_state_dict({"embed": VOCABULARY}, "k")
    destination = {"embed": torch.zeros(shape)}
    if shape == (8, 2):  # Its plan must not serve the next get.
        ts.sync.get_state_dict("k", destination, padded=["embed"])
    with pytest.raises(ts.InvalidInput, match=cause):
        ts.sync.get_state_dict("k", destination, padded=padded)
