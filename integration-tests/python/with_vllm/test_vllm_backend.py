"""vLLM's own update calls, on two tensor-parallel ranks. Step 0 lacks a tensor, and 1 and 2 fit."""

import json
import os
import subprocess
import sys

import pytest
import torch

import torchstore as ts
from harness import PROGRAMS, fp8, models, recipes
from harness.engine import ON_CPU
from harness.server import Server
from torchstore.integrations import transformers

LEFT_OUT = {
    "qwen3": "model.layers.0.self_attn.v_proj.weight",
    "qwen3_moe": "model.layers.1.mlp.experts.2.up_proj.weight",
    "fp8": "model.layers.1.mlp.up_proj.weight_scale_inv",
}
IN_BLOCKS = {"hidden_size": 256, "intermediate_size": 512, "head_dim": 128}


def make(kind, seed):
    return models.make("qwen3", seed, **IN_BLOCKS) if kind == "fp8" else models.make(kind, seed)


def publish(kind, key, step):
    if kind == "fp8":
        recipes.run("vllm", 2, model=make(kind, step), key=key, step=step)["pending"].result()
    else:
        ts.sync.publisher(key, make(kind, step)).publish(step)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    with Server("256Mi") as store:
        ts.sync.connect(store.address)
        for kind, name in LEFT_OUT.items():
            models.save(make(kind, 0), folder / kind)
            publish(kind, f"whole {kind}", 9)
            weights = ts.sync.get_state_dict(f"whole {kind}")
            del weights[name]
            ts.sync.pin(kind, ts.sync.put_state_dict(weights, kind, step=0))
            for step in (1, 2):
                publish(kind, kind, step)
        (folder / "fp8/model.safetensors").unlink()
        transformers.config("fp8").save_pretrained(folder / "fp8")
        sizes = {kind: ts.sync.wait(kind).nbytes for kind in LEFT_OUT}
        ts.sync.shutdown()

        command = [sys.executable, PROGRAMS / "offline_vllm.py", folder, *LEFT_OUT]
        given = {"TORCHSTORE_ADDRESS": store.address, "VLLM_ALLOW_INSECURE_SERIALIZATION": "1"}
        subprocess.run(
            command, env=os.environ | ON_CPU | given, stdin=subprocess.DEVNULL, check=True
        )
    return json.loads((folder / "results.json").read_text()), sizes


def as_served(kind, step):
    model = make(kind, step)
    for name, each in model.named_parameters() if kind == "fp8" else ():
        if name.endswith("_proj.weight"):
            stored, scales = fp8.reference(each.data)
            each.data = stored.float() * scales.kron(torch.ones(128, 128))
        else:
            each.data = each.data.bfloat16().float()
    return model


@pytest.mark.parametrize("kind", LEFT_OUT)
def test_one_missing_tensor_is_refused_and_the_next_steps_load_by_halves(results, kind):
    steps, nbytes = results[0][kind], results[1][kind]
    assert "only a part of vLLM's" in steps[0]["error"]
    assert [each["error"] for each in steps[1:]] == [None, None]
    # The dense model alone is not repacked.
    assert steps[1]["reloads"] == [kind != "qwen3"] * 2
    # With no weights on disk, it starts from the newest step.
    held, starts = ([2, 1, 2], 1) if kind == "fp8" else ([0, 1, 2], 0)
    for count, (step, result) in enumerate(zip(held, steps, strict=True), starts):
        expected = models.logprobs(as_served(kind, step))
        most = 0.1 if kind == "fp8" else 1e-3  # It computes in bfloat16.
        torch.testing.assert_close(torch.tensor(result["logprobs"]), expected, atol=most, rtol=0)
        assert result["bytes_read"] == pytest.approx([0.5 * nbytes * count] * 2, rel=0.1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_reference_for_block_fp8_is_vllms_function(dtype):
    from vllm.utils import deep_gemm

    matrix = fp8.awkward((300, 520), dtype)
    stored, scales = deep_gemm.per_block_cast_to_fp8.__wrapped__(matrix)
    fp8.assert_quantized({"w": stored, "w_scale_inv": scales}, "w", matrix)
