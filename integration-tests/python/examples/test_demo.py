"""The demo, run as a user runs it."""

import dataclasses
import importlib
import os
import re
import subprocess
import sys

import psutil
import pytest
import torch

from harness import CLONE

COMMAND = [sys.executable, "examples/demo.py"]


def environment(gpu=False):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in ("TORCHSTORE_ADDRESS", "TORCHSTORE_TRANSPORT")
    }
    return inherited | {"HF_HUB_OFFLINE": "1"} | ({} if gpu else {"CUDA_VISIBLE_DEVICES": ""})


def demo(*args, gpu=False):
    return subprocess.run(
        [*COMMAND, *args],
        cwd=CLONE,
        env=environment(gpu),
        capture_output=True,
        text=True,
        timeout=280,
    )


def assert_passed(result, steps, transport):
    assert result.returncode == 0, result.stdout + result.stderr
    rows = [line.split() for line in result.stdout.splitlines() if re.match(r" *\d+ ", line)]
    assert [int(row[0]) for row in rows] == list(range(1, steps + 1))
    assert all(row[-3:] == [transport, "equal", "equal"] for row in rows), result.stdout
    assert float(rows[-1][1]) < float(rows[0][1]), "the loss did not fall"
    assert "GB/s" in result.stdout
    assert result.stdout.splitlines()[-1].startswith("OK")


def test_default_model_is_trained_published_and_checked():
    result = demo()
    assert_passed(result, steps=6, transport="shm")
    assert result.stderr == ""


@pytest.mark.slow
def test_hugging_face_folder_with_tied_and_uneven_weights(tmp_path):
    import transformers

    config = transformers.GPT2Config(vocab_size=101, n_positions=32, n_embd=33, n_layer=2, n_head=3)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    result = demo("--model", str(tmp_path), "--steps", "2")
    assert_passed(result, steps=2, transport="shm")
    assert result.stderr == ""


@pytest.mark.gpu
def test_one_gpu_uses_cuda_ipc():
    assert_passed(demo(gpu=True), steps=6, transport="cuda-ipc")


@pytest.mark.parametrize("name", ["./no-such-folder", "no-such-owner/no-such-model"])
def test_missing_model_is_a_one_line_error(name):
    result = demo("--model", name)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert line.startswith(f'torchstore demo: cannot load "{name}": ')


@pytest.mark.slow
def test_dead_rank_ends_the_demo_and_the_other_ranks():
    with subprocess.Popen(
        [*COMMAND, "--steps", "1000"],
        cwd=CLONE,
        env=environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert any("equal" in line for line in process.stdout)
            children = psutil.Process(process.pid).children()
            ranks = [rank for child in children for rank in child.children()]
            assert len(ranks) == 4
            ranks[-1].kill()
            _, errors = process.communicate(timeout=30)
        finally:
            process.kill()
    assert process.returncode == 1
    assert re.fullmatch(r"torchstore demo: (trainer|reader) \d died with signal 9\n", errors)
    assert not any(rank.is_running() for rank in ranks)


@pytest.fixture
def reporting(monkeypatch):
    monkeypatch.syspath_prepend(CLONE / "examples")
    return importlib.import_module("demo_report")


def report_of(reporting, rank, weight):
    weights = reporting.digests([("bias", torch.ones(3)), ("weight", weight)])
    return reporting.Report(rank, 1, reporting.Transfer(), weights, logits="same")


# The sign bit turns 0.0 into -0.0, which torch.equal would let pass.
@pytest.mark.parametrize("bit", [1, -(1 << 31)], ids=["lowest", "sign"])
def test_one_flipped_bit_fails_the_check(reporting, bit):
    weight = torch.zeros(64, 64)
    trainer = report_of(reporting, "trainer 0", weight)
    reporting.check(1, [trainer, report_of(reporting, "reader 1", weight.clone())])

    weight.view(torch.int32)[63, 63] ^= bit
    with pytest.raises(reporting.DemoError, match=r'reader 1 .* 1 of 2 tensors, first in "weight"'):
        reporting.check(1, [trainer, report_of(reporting, "reader 1", weight)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logits": "other"}, "other logits"),
        ({"step": 0}, "loaded step 0"),
        ({"weights": {}}, "2 of 2 tensors"),
    ],
)
def test_other_logits_a_stale_step_or_missing_tensors_fail_the_check(reporting, change, message):
    trainer = report_of(reporting, "trainer 0", torch.zeros(2, 2))
    with pytest.raises(reporting.DemoError, match=message):
        reporting.check(1, [trainer, dataclasses.replace(trainer, rank="reader 0", **change)])
