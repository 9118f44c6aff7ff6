"""Puts that quantize, against the reference on the whole tensor."""

import json

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

import torchstore as ts
from harness import models
from harness.fp8 import assert_quantized, awkward, reference
from harness.processes import run_ranks
from harness.steps import assert_bits
from torchstore._copy import fp8
from torchstore._write import windows

ALL = ts.BlockFP8(["*"])
SHAPES = [(256, 384), (300, 200), (1, 1), (129, 5), (130, 264)]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float16])
def test_bits_are_the_references_at_each_step(store, device, dtype):
    weights = {f"{n}.w": awkward(shape, dtype, n).to(device) for n, shape in enumerate(SHAPES)}
    weights["transposed.w"] = awkward((256, 140), dtype).to(device).t()
    weights["tied.w"] = weights["0.w"]
    others = {"norm.w": torch.randn(77, device=device), "head": torch.randn(9, 9, device=device)}
    options = {"quantize": ts.BlockFP8("*.w"), "transfer_dtype": torch.bfloat16}
    publisher = ts.sync.publisher("k", weights | others | {"epoch": 3}, **options)
    for _ in range(3):
        publisher.publish()
        loaded = ts.sync.get_state_dict("k")
        assert len(loaded) == 2 * len(weights) + 3
        assert loaded["epoch"] == 3
        assert_bits({n: loaded[n] for n in others}, {n: it.bfloat16() for n, it in others.items()})
        for name, each in weights.items():
            assert_quantized(loaded, name, each)
        for each in weights.values():
            each *= 0.7


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("has_kernel", [fp8.has_kernel, lambda _: False])
def test_windows_may_cut_through_rows(store, monkeypatch, device, has_kernel):
    monkeypatch.setenv("TORCHSTORE_TRANSPORT", "shm")
    monkeypatch.setattr(fp8, "has_kernel", has_kernel)
    monkeypatch.setattr(windows, "WINDOW_BYTES", 20_480)
    weights = {"a": awkward((700, 200)).to(device), "b": awkward((384, 256)).to(device)}
    plain = {"c": torch.randn(30_000, device=device), "d": torch.randn(5000)}

    ts.sync.put_state_dict(weights | plain, "k", quantize=ALL)

    loaded = ts.sync.get_state_dict("k")
    assert_bits({name: loaded[name] for name in plain}, plain)
    for name, each in weights.items():
        assert_quantized(loaded, name, each)


def test_a_nan_or_an_infinity_spoils_only_its_block(store, device):
    matrix = awkward((256, 256))
    matrix[5, 200], matrix[200, 5] = float("nan"), float("-inf")
    ts.sync.put_state_dict({"w": matrix.to(device)}, "k", quantize=ALL)
    for actual, expected in zip(
        ts.sync.get_state_dict("k").values(), reference(matrix), strict=True
    ):
        torch.testing.assert_close(actual.float(), expected.float(), rtol=0, atol=0, equal_nan=True)


def put_shards(rank, device):
    line, square = init_device_mesh("cpu", (4,)), init_device_mesh("cpu", (2, 2))
    ways = {
        "rows": ((300, 200), line, [Shard(0)]),
        "aligned": ((512, 130), line, [Shard(0)]),
        "fewer rows than ranks": ((2, 300), line, [Shard(0)]),
        "both ways": ((390, 270), square, [Shard(0), Shard(1)]),
        "replicas": ((200, 200), square, [Replicate(), Shard(1)]),
    }
    for seed in range(2):
        wholes = {name: awkward(it[0], seed=seed) for name, it in ways.items()}
        shards = {
            n: distribute_tensor(wholes[n], *it[1:], src_data_rank=None) for n, it in ways.items()
        }
        for each in shards.values():
            each._local_tensor = each._local_tensor.to(device)
        if seed:
            version = ts.sync.publisher("k", shards, quantize=ALL).start().result()
        else:
            version = ts.sync.put_state_dict(shards, "k", quantize=ALL)
        dist.barrier()
        loaded = ts.sync.get_state_dict("k", version=version)
        for name, whole in wholes.items():
            assert_quantized(loaded, name, whole)
    rows = distribute_tensor(wholes["rows"], line, [Shard(0)], src_data_rank=None)
    with pytest.raises(ts.InvalidInput, match="cannot be done in a stream"):
        ts.sync.put_stream("k", [("rows", rows)], quantize=ALL)


@pytest.mark.parametrize("device", DEVICES)
def test_shards_that_cut_through_blocks_give_the_bits_of_the_whole(store, device):
    run_ranks(4, put_shards, device)


def fail_on_one(rank):
    whole = awkward((300, 128))
    shard = {
        "w": distribute_tensor(whole, init_device_mesh("cpu", (2,)), [Shard(0)], src_data_rank=None)
    }
    publisher = ts.sync.publisher("k", shard, quantize=ALL)
    with pytest.raises([ts.PutAborted, ts.InvalidInput][rank], match="metadata"):
        publisher.start(1, metadata=[None, "no dict"][rank])
    with pytest.raises(ts.InvalidInput, match="must put together"):
        publisher.publish(2 + rank)
    with pytest.raises(ts.InvalidInput, match="none of the names"):
        ts.sync.put_state_dict(shard, "k", quantize=ts.BlockFP8("v"), step=3)
    shard["w"] *= 4
    publisher.publish(4)
    ts.sync.wait("k")
    assert_quantized(ts.sync.get_state_dict("k"), "w", 4 * whole)


def test_rank_that_fails_alone_leaves_the_next_put_right(store):
    run_ranks(2, fail_on_one)


def test_ranks_with_no_process_group_must_keep_blocks_whole(store, pair):
    whole = awkward((300, 140))

    def put(rank, start, end, step):
        shard = ts.LocalShard(whole[start:end], (start, 0), whole.shape)
        ts.sync.put_state_dict({"w": shard}, "k", quantize=ALL, writers=pair[rank], step=step)

    with pytest.raises(ts.InvalidInput, match=r'"w" cuts through a block.*process group'):
        put(0, 0, 150, 1)
    put(0, 0, 256, 2)
    put(1, 256, 300, 2)
    assert_quantized(ts.sync.get_state_dict("k"), "w", whole)


def test_reader_takes_whole_blocks_with_their_scales_or_is_refused(store):
    ts.sync.put_state_dict({"w": (whole := awkward((256, 300)))}, "k", quantize=ALL)
    stored, scales = reference(whole)

    def get(columns, blocks):
        parts = {"w": (stored, columns), "w_scale_inv": (scales, blocks)}
        shards = {
            name: ts.LocalShard(torch.empty_like(it[:, slice(*some)]), (0, some[0]), it.shape)
            for name, (it, some) in parts.items()
        }
        ts.sync.get_state_dict("k", shards)
        expected = {name: it[:, slice(*some)] for name, (it, some) in parts.items()}
        assert_bits({name: each.tensor for name, each in shards.items()}, expected)

    get((128, 300), (1, 3))
    get((150, 300), (0, 3))
    with pytest.raises(ts.InvalidInput, match=r"at \[0, 150\].* cuts through a block"):
        get((150, 300), (1, 3))
    with pytest.raises(ts.InvalidInput, match=r"needs the scales at \[0, 1\]"):
        get((128, 300), (0, 2))
    with pytest.raises(ts.InvalidInput, match="need their scale"):
        ts.sync.get("k/w", torch.empty_like(whole))


def test_stream_and_nested_dict(store):
    weights = {name: awkward((200, 200), seed=ord(name)) for name in "abc"}
    weights["up_scale_proj"] = awkward((9, 9))
    with pytest.raises(ts.InvalidInput, match="none of the names"):
        ts.sync.put_stream("k", weights, quantize=ts.BlockFP8("d"), max_bytes=100_000)
    ts.sync.put_stream("k", weights, quantize=ALL, max_bytes=100_000)
    ts.sync.put_state_dict({"model": weights}, "nested", quantize=ALL)
    for loaded in (ts.sync.get_state_dict("k"), ts.sync.get_state_dict("nested")["model"]):
        for name, each in weights.items():
            assert_quantized(loaded, name, each)


def test_transformers_model_gets_the_config_of_an_fp8_checkpoint(store):
    from torchstore.integrations import transformers

    model = models.make("qwen3_moe")
    ts.sync.publisher("k", model, quantize=ts.BlockFP8(["*_proj.weight"])).publish()

    config = json.loads(transformers.config("k").to_json_string())["quantization_config"]
    assert (config["quant_method"], config["weight_block_size"]) == ("fp8", [128, 128])
    assert {"lm_head", "model.layers.0.mlp.gate"} <= set(config["modules_to_not_convert"])
    assert not [name for name in config["modules_to_not_convert"] if name.endswith("_proj")]
    expert = model.model.layers[1].mlp.experts.gate_up_proj.detach()[2, 64:]
    assert_quantized(
        ts.sync.get_state_dict("k"), "model.layers.1.mlp.experts.2.up_proj.weight", expert
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="on a GPU, Transformers keeps FP8")
def test_transformers_is_not_left_to_misplace_scales(store):
    from torchstore.integrations import transformers

    model = models.make("qwen3", hidden_size=192)
    ts.sync.publisher("k", model, quantize=ts.BlockFP8(["*_proj.weight"])).publish()
    with pytest.raises(ts.InvalidInput, match="no multiple of 128"):
        transformers.load("k")


@pytest.mark.parametrize(
    ("extra", "options", "cause"),
    [
        ({}, {"quantize": ["*"]}, "must be a BlockFP8"),
        ({}, {"quantize": ts.BlockFP8([])}, "with some names"),
        ({}, {"quantize": ts.BlockFP8("*.wieght")}, "none of the names"),
        ({}, {"quantize": ALL, "direct_rdma": True}, "cannot quantize"),
        ({"w_scale_inv": torch.ones(1)}, {"quantize": ALL}, "cannot be named"),
    ],
)
def test_bad_input(store, extra, options, cause):
    with pytest.raises(ts.InvalidInput, match=cause):
        ts.sync.put_state_dict({"w": torch.ones(4, 4)} | extra, "k", **options)
    assert not ts.sync.exists("k")
