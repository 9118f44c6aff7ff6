"""A writer's part that no one volume has room for."""

import time

import pytest
import safetensors.torch
import torch

import torchstore as ts
from harness import commands
from harness.checks import MIB, assert_same, eventually
from harness.monitoring import Scrape
from harness.server import Server
from torchstore import sync


@pytest.fixture(scope="module")
def four_volumes():
    with Server("8Mi", "--volumes=4", "--gpu-memory=0") as server:
        yield server


@pytest.fixture(autouse=True)
def store(four_volumes, monkeypatch):
    monkeypatch.setenv("TORCHSTORE_ADDRESS", four_volumes.address)
    yield four_volumes
    sync.delete_batch([*sync.keys(), "k"])


def test_a_model_keeps_its_nesting_its_ties_and_its_objects_step_after_step():
    tied = torch.rand(512, 1024)
    layers = [{"w": torch.rand(1000, 301).T, "b": torch.rand(7)} for _ in range(9)]
    model = {"embed": tied, "layers": layers, "note": "text", "head": tied}
    publisher = sync.publisher("k", model)
    for step in range(4):
        tied += 1
        publisher.publish(step=step)
        found = sync.get_state_dict("k")
        assert (list(found), found["note"]) == (list(model), "text")
        assert found["head"] is found["embed"]
        assert_same(found["head"], tied)
        for actual, expected in zip(found["layers"], layers, strict=True):
            assert_same(actual["w"], expected["w"])


@pytest.mark.parametrize("shape", [(7 * MIB + 3,), (2, 3, MIB)])
def test_one_tensor_takes_most_of_the_store(shape):
    sync.put("k", value := torch.rand(shape))
    assert_same(sync.get("k"), value)


def test_ranks_that_span_are_cast_and_compared(pair):
    own, shared = torch.rand(2, 5 * MIB), torch.rand(MIB)

    def put(rank, step, bias):
        shard = ts.LocalShard(own[rank : rank + 1], (rank, 0), own.shape)
        sync.put_state_dict(
            {"w": shard, "b": bias},
            "k",
            transfer_dtype=torch.bfloat16,
            writers=pair[rank],
            step=step,
        )

    put(0, 1, shared)
    with pytest.raises(ts.InvalidInput, match='"b"'):
        put(1, 1, shared + 1)
    for rank in range(2):
        put(rank, 2, shared)
    assert_same(sync.get("k/w"), own.bfloat16())


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_shared_tensor_is_one_box_though_only_one_rank_spans(pair, order):
    own, shared = torch.rand(11, MIB // 4), torch.rand(MIB // 2)
    rows = slice(0, 10), slice(10, 11)
    for rank in order:
        shard = ts.LocalShard(own[rows[rank]], (rows[rank].start, 0), own.shape)
        sync.put_state_dict({"w": shard, "b": shared}, "k", writers=pair[rank], step=1)
    assert_same(sync.get("k/w"), own)
    assert_same(sync.get("k/b"), shared)


@pytest.mark.parametrize("dtypes", [(torch.float32, torch.float32), (torch.float64, torch.float32)])
def test_a_shared_tensor_that_fits_no_volume_is_stored_once(pair, store, dtypes):
    shared = torch.rand(5 * MIB)
    for rank, dtype in enumerate(dtypes):
        sync.put_state_dict(
            {"w": shared.to(dtype)}, "k", transfer_dtype=torch.float32, writers=pair[rank], step=1
        )
    assert_same(sync.get("k/w"), shared)
    eventually(lambda: Scrape(store).sum("arena_used_bytes") == shared.nbytes)


def test_what_the_whole_store_cannot_hold_is_refused_and_leaves_nothing(store):
    sync.put("other", kept := torch.rand(4 * MIB))
    for elements in (9 * MIB, 5 * MIB):
        began = time.monotonic()
        with pytest.raises(ts.StoreFull, match=f"its {4 * elements // MIB}.0 MiB.*32.0 MiB of 4"):
            sync.put("k", torch.zeros(elements))
        assert time.monotonic() - began < 30
    assert_same(sync.get("other"), kept)
    eventually(lambda: Scrape(store).sum("arena_used_bytes") == kept.nbytes)


def test_an_import_spans_volumes_and_is_exported_whole(tmp_path):
    model = {f"w{n:02}": torch.rand(MIB // 4) for n in range(26)}
    safetensors.torch.save_file(model, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"a": 1}')
    commands.output("import", str(tmp_path), "k")
    commands.output("export", "k", str(tmp_path / "out"))
    assert (tmp_path / "out/config.json").read_text() == '{"a": 1}'
    for found in (
        sync.get_state_dict("k"),
        safetensors.torch.load_file(tmp_path / "out/model.safetensors"),
    ):
        assert found.keys() == model.keys()
        assert all(torch.equal(found[name], model[name]) for name in model)
