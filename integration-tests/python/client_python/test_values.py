"""What frameworks put into state dicts, and names that do not go together."""

import ctypes
import gc
import io
import mmap
import struct

import pytest
import torch
from torch import nn

import torchstore as ts
from harness.checks import MIB, assert_same, status_bytes
from harness.processes import run
from torchstore import sync

pytestmark = pytest.mark.usefixtures("store")

WEIGHT_ONLY = ["Int8WeightOnlyConfig", "Float8WeightOnlyConfig", "IntxWeightOnlyConfig"]


def quantized(config=WEIGHT_ONLY[0], **options):
    from torchao import quantization

    model = nn.Sequential(nn.Linear(256, 128), nn.Linear(128, 32))
    quantization.quantize_(model, getattr(quantization, config)(**options))
    return model


def assert_computes_as(model, expected):
    inputs = torch.randn(4, 256)
    assert_same(model(inputs), expected(inputs))


@pytest.mark.parametrize("config", WEIGHT_ONLY)
def test_quantized_weights_load_with_their_scales(config):
    source, by_get, by_module, by_dict = (quantized(config) for _ in range(4))
    options = {"transfer_dtype": torch.bfloat16, "keep_dtype": ["*.bias"]}
    publisher = sync.publisher("k", source, **options)
    subscribers = sync.subscriber("k", by_module), sync.subscriber("k", by_dict.state_dict())
    for _ in range(2):
        source.load_state_dict(quantized(config).state_dict(), assign=True)
        publisher.publish()
        mine = by_get.state_dict()
        assert sync.get_state_dict("k", mine, strict=False)["0.weight"] is mine["0.weight"]
        for subscriber in subscribers:
            subscriber.update()
        for model in (by_get, by_module, by_dict):
            assert_computes_as(model, source)


def test_a_quantized_weight_is_made_anew_only_from_a_trusted_store(monkeypatch):
    source, model = quantized(), quantized()
    sync.put_state_dict(source.state_dict(), "k")
    sync.put("one", source[0].weight)
    with pytest.raises(ts.PickleRefused, match=r"0\.weight"):
        sync.get_state_dict("k")
    for key in ("one", "k/0.weight"):
        filled = sync.get(key, quantized()[0].weight)
        assert_same(filled.dequantize(), source[0].weight.dequantize())
    monkeypatch.setenv("TORCHSTORE_ALLOW_PICKLE", "1")
    model.load_state_dict(sync.get_state_dict("k"), assign=True)
    assert_computes_as(model, source)
    for key in ("one", "k/0.weight"):
        assert_same(sync.get(key).dequantize(), source[0].weight.dequantize())


@pytest.mark.parametrize("strict", [True, False])
def test_weights_that_are_quantized_otherwise_are_refused(strict):
    plain = nn.Sequential(nn.Linear(256, 128), nn.Linear(128, 32))
    for source, model, cause in (
        (quantized(WEIGHT_ONLY[2], weight_dtype=torch.int4), quantized(WEIGHT_ONLY[2]), "int4"),
        (plain, quantized(), "on one side"),
        (quantized(), plain, "on one side"),
    ):
        sync.put_state_dict(source.state_dict(), "k")
        with pytest.raises(ts.InvalidInput, match=rf'"0\.weight".*{cause}') as caught:
            sync.get_state_dict("k", model.state_dict(), strict)
        assert not caught.value.destination_dirty


def test_extra_state_in_a_bytes_io_is_plain_data():
    sync.put_state_dict({"w": torch.ones(2), "_extra_state": io.BytesIO(b"scales")}, "k")
    mine = {"w": torch.zeros(2), "_extra_state": io.BytesIO()}
    assert sync.get_state_dict("k", mine)["_extra_state"].read() == b"scales"


def test_gpt2_as_it_is_distributed_is_told_its_prefix_and_then_fills_its_tied_head():
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_layer=2, n_embd=16, n_head=2)
    source, model = GPT2LMHeadModel(config), GPT2LMHeadModel(config)
    sync.put_state_dict(source.transformer.state_dict(), "k")
    for strict in (True, "subset", False):
        with pytest.raises(ts.InvalidInput, match=r'differ by "transformer\."') as caught:
            sync.get_state_dict("k", model.state_dict(), strict)
        assert "strict" not in str(caught.value)
    sync.put_state_dict({f"transformer.{n}": t for n, t in sync.stream("k")}, "k")
    sync.subscriber("k", model).update()
    torch.testing.assert_close(model.state_dict(), source.state_dict(), rtol=0, atol=0)


def test_a_get_that_would_skip_what_torch_compile_has_renamed_is_refused():
    plain = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    whole, partly = torch.compile(plain), nn.Sequential(plain[0], torch.compile(plain[1]))
    for source, model in ((plain, whole), (whole, plain), (plain, partly), (partly, plain)):
        sync.put_state_dict({"model": source.state_dict(), "step": 1}, "k")
        with pytest.raises(ts.InvalidInput, match=r'differ by "_orig_mod\."'):
            sync.get_state_dict("k", {"model": model.state_dict(), "step": 0}, strict=False)


def test_a_get_that_would_fill_no_tensor_is_refused():
    sync.put_state_dict({"a": torch.ones(2), "step": 1}, "k")
    with pytest.raises(ts.InvalidInput, match=r'fill nothing.*lacks "b"'):
        sync.get_state_dict("k", {"b": torch.ones(2), "step": 0}, strict=False)
    assert list(sync.get_state_dict("k", {}, strict=False)) == ["a", "step"]


def refuse_executable_mappings():
    """A seccomp filter on this process: mmap with PROT_EXEC fails as on a noexec mount."""
    load, equals, has_bits, result = 0x20, 0x15, 0x45, 0x06
    steps = [
        (load, 0, 0, 0),
        (equals, 0, 3, 9),  # mmap
        (load, 0, 0, 32),  # its third argument
        (has_bits, 0, 1, mmap.PROT_EXEC),
        (result, 0, 0, 0x0005_0001),  # EPERM
        (result, 0, 0, 0x7FFF_0000),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in steps))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    assert prctl(38, word(1), word(0), word(0), word(0)) == 0  # PR_SET_NO_NEW_PRIVS
    assert prctl(22, word(2), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
    with pytest.raises(PermissionError):
        mmap.mmap(-1, 4096, prot=mmap.PROT_READ | mmap.PROT_EXEC)


def sync_without_new_code():
    refuse_executable_mappings()
    trainer, engine = nn.Linear(300, 300), nn.Linear(300, 300)
    publisher = sync.publisher("k", trainer, transfer_dtype=torch.bfloat16, keep_dtype=["bias"])
    subscriber = sync.subscriber("k", engine.state_dict())
    for _ in range(2):
        trainer.weight.data = torch.randn(300, 300)
        publisher.publish()
        subscriber.update()
        assert_same(engine.weight, trainer.weight.bfloat16().float())
        assert_same(engine.bias, trainer.bias)


@pytest.mark.parametrize("route", ["shm", "tcp", "grpc"])
def test_a_sync_makes_no_executable_mapping(route, monkeypatch):
    monkeypatch.setenv("TORCHSTORE_TRANSPORT", route)
    run(sync_without_new_code)


def growth_by_new_names():
    values = torch.zeros(4000)
    for step in range(110):
        names = (f"step.{step}.{'layer.' * 20}{n}" for n in range(1500))
        sync.put_state_dict(
            {name: values[: step + n + 1 : 64] for n, name in enumerate(names)}, "k"
        )
        sync.get("k", entry=f"step.{step}.{'layer.' * 20}0")
        if step == 50:
            gc.collect()
            settled = status_bytes("RssAnon")
    return status_bytes("RssAnon") - settled


def test_new_names_and_shapes_in_every_put_do_not_grow_the_client():
    assert run(growth_by_new_names) < 20 * MIB
