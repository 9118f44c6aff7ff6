"""vLLM's own update calls, on two tensor-parallel ranks of an engine that started from disk."""

import json
import os
import subprocess
import sys

import pytest
import torch

import torchstore as ts
from harness import PROGRAMS, models
from harness.engine import ON_CPU

LEFT_OUT = {
    "qwen3": "model.layers.0.self_attn.v_proj.weight",
    "qwen3_moe": "model.layers.1.mlp.experts.2.up_proj.weight",
}


def test_first_version_is_refused_for_one_tensor_and_the_next_two_load_by_halves(store, tmp_path):
    for kind, name in LEFT_OUT.items():
        models.save(models.make(kind), tmp_path / kind)
        ts.sync.publisher("whole", models.make(kind, seed=9)).publish()
        weights = ts.sync.get_state_dict("whole")
        del weights[name]
        ts.sync.pin(kind, ts.sync.put_state_dict(weights, kind, step=0))
        for step in (1, 2):
            ts.sync.publisher(kind, models.make(kind, seed=step)).publish(step)

    command = [sys.executable, PROGRAMS / "offline_vllm.py", tmp_path, *LEFT_OUT]
    environment = os.environ | ON_CPU | {"VLLM_ALLOW_INSECURE_SERIALIZATION": "1"}
    subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, check=True)

    for kind, results in json.loads((tmp_path / "results.json").read_text()).items():
        nbytes = ts.sync.wait(kind).nbytes
        assert "only a part of vLLM's" in results[0]["error"]
        assert [each["error"] for each in results[1:]] == [None, None]
        # Only the experts are repacked.
        assert results[1]["reloads"] == [kind == "qwen3_moe"] * 2
        for step, result in enumerate(results):
            expected = models.logprobs(models.make(kind, seed=step))
            torch.testing.assert_close(
                torch.tensor(result["logprobs"]), expected, atol=1e-3, rtol=0
            )
            assert result["bytes_read"] == pytest.approx([0.5 * nbytes * step] * 2, rel=0.1)
