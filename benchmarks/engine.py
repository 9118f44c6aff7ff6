"""An update of vLLM's own server, beside its reload from a folder and a plain subscriber."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import torch

from figures import Figure, milliseconds_of, print_figures
from services import serving
from torchstore import sync

_ROOT = Path(__file__).parents[1]
_PYTHON = _ROOT / ".venv/vllm/bin/python"
_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_WARM_UP_ROUNDS = 10

Ask = Callable[..., Any]


@contextlib.contextmanager
def _vllm(folder: str) -> Iterator[Ask]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]

    def ask(path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        url, headers = f"http://127.0.0.1:{port}{path}", {"Content-Type": "application/json"}
        with urllib.request.urlopen(urllib.request.Request(url, data, headers)) as reply:
            return json.loads(reply.read() or "null")

    on_cpu = [str(_ROOT / "testbed/vllm_on_cpu.py")]
    command = ["-m", "vllm.entrypoints.cli.main"] if torch.cuda.is_available() else on_cpu
    command += ["serve", folder, "--host=127.0.0.1", f"--port={port}", "--enforce-eager"]
    command += ["--max-model-len=128", "--kv-cache-memory-bytes=64M"]
    command += ["--weight-transfer-config.backend=torchstore"]
    command += ["--middleware=torchstore.integrations.vllm.Follower"]
    environment = os.environ | {"VLLM_SERVER_DEV_MODE": "1"}  # For vLLM's own reload.
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            [_PYTHON, *command], env=environment, stdout=log, stderr=log, start_new_session=True
        ) as process,
    ):
        try:
            while not _answers(ask):
                if process.poll() is not None:
                    log.seek(0)
                    raise RuntimeError(f"vLLM did not start:\n{log.read()}")
                time.sleep(0.5)
            yield ask
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _answers(ask: Ask) -> bool:
    with contextlib.suppress(OSError):
        return bool(ask("/torchstore"))
    return False


def _measure(rounds: int, folder: str) -> dict[str, list[float]]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model, plain = (AutoModelForCausalLM.from_pretrained(_MODEL).to(device) for _ in range(2))
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(_MODEL).save_pretrained(folder)
    publisher, subscriber = sync.publisher("policy", model), sync.subscriber("policy", plain)
    times: defaultdict[str, list[float]] = defaultdict(list)
    with _vllm(folder) as ask:

        def answer() -> Any:
            body = {"prompt": "Hello", "max_tokens": 1, "temperature": 0, "logprobs": 3}
            return ask("/v1/completions", body)["choices"][0]["logprobs"]

        def reload() -> None:
            ask("/collective_rpc", {"method": "reload_weights", "kwargs": {"weights_path": folder}})

        def ours(step: int) -> None:
            sync.wait_for_readers("policy", version=publisher.publish(step))

        last = answer()
        for step in range(_WARM_UP_ROUNDS + rounds):
            for parameter in model.parameters():
                parameter.data *= 0.98 if step % 2 else 1.02
            times["sync"].append(milliseconds_of(ours, step))
            for phase, each in ask("/torchstore")["last_sync"].items():
                times[phase].append(1e3 * each)
            before, last = last, answer()
            assert last != before, "the engine has kept its weights"
            times["apply"].append(milliseconds_of(subscriber.prefetch().apply))
            if step >= _WARM_UP_ROUNDS - 2:
                times["save"].append(milliseconds_of(model.save_pretrained, folder))
                times["reload"].append(milliseconds_of(reload))
                ask("/reset_prefix_cache", {})
                assert answer() == last, "the two ways load different weights"
    return {name: each[-rounds:] for name, each in times.items()}


def _report(rounds: int) -> None:
    with serving(), tempfile.TemporaryDirectory() as folder:
        ms = {name: median(each) for name, each in _measure(rounds, folder).items()}
    figures = [
        Figure("The engine's pause", ms["pause"], "ms"),
        Figure("Of that, the copy", ms["copy"], "ms"),
        Figure("A plain subscriber's apply", ms["apply"], "ms"),
        Figure("vLLM's reload from a folder in the page cache", ms["reload"], "ms"),
        Figure("The pause, of that reload", ms["pause"] / ms["reload"], "x", 0.1),
        Figure("The pause, of that apply", ms["pause"] / ms["apply"], "x", 1.5),
        Figure("The whole sync, from the publish", ms["sync"], "ms"),
        Figure("save_pretrained and the reload", ms["save"] + ms["reload"], "ms"),
    ]
    print_figures(f"vLLM with {_MODEL}", figures)


def report(rounds: int) -> None:
    """In vLLM's environment, which has Transformers too."""
    subprocess.run([_PYTHON, __file__, str(rounds)], check=True)


if __name__ == "__main__":
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    _report(int(sys.argv[1]))
