"""GRPO with a two-rank FSDP2 trainer and vLLM's own server, synced through TorchStore at each step.

    ./torchstore grpo

The model learns to answer in capitals. Halfway through, the engine is killed and started again.
It has no weights on disk, so it can only come back with those of the store.
"""

import argparse
import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from transformers import AutoConfig, AutoTokenizer

import torchstore as ts

HERE = Path(__file__).resolve().parent
GPUS = torch.cuda.device_count()


def engine_command(folder: str, port: int) -> list[object]:
    vllm: list[object] = ["-m", "vllm.entrypoints.cli.main"]
    device = ["--gpu-memory-utilization=0.2", f"--device-ids={GPUS - 1}"]
    if not GPUS:
        vllm = [HERE / "../../testbed/vllm_on_cpu.py"]
        device = ["--enforce-eager", "--kv-cache-memory-bytes=256M", "--block-size=32"]
    return [
        *(*vllm, "serve", folder, *device, "--host=127.0.0.1", f"--port={port}"),
        # In float32 the log-probabilities of two steps differ by far more than rounding does.
        *("--dtype=float32", "--max-model-len=128"),
        "--load-format=torchstore",
        "--weight-transfer-config.backend=torchstore",
        "--middleware=torchstore.integrations.vllm.Follower",
    ]


def trainer_command(port: int, options: argparse.Namespace) -> list[object]:
    ranks = f"--nproc-per-node={1 if GPUS == 1 else 2}"  # NCCL needs a GPU for each.
    return [
        *("-m", "torch.distributed.run", ranks, "--master-addr=127.0.0.1"),
        *(f"--master-port={free_port()}", HERE / "learner.py", f"http://127.0.0.1:{port}"),
        *(options.model, options.steps, options.learning_rate),
    ]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def running(command: list[object], log: int | None = None) -> Iterator["subprocess.Popen[bytes]"]:
    words = [sys.executable, *map(str, command)]
    with subprocess.Popen(words, stdout=log, stderr=log, start_new_session=True) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                # torchrun's ranks are in sessions of their own, and it ends them if it is asked.
                os.killpg(process.pid, signal.SIGKILL if log else signal.SIGTERM)


def is_served(step: int) -> bool:
    return any(
        reader.step is not None and reader.step >= step for reader in ts.sync.readers("policy")
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=16)
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    options, port = parser.parse_args(), free_port()
    os.environ.update(GLOO_SOCKET_IFNAME="lo", HF_HUB_DISABLE_PROGRESS_BARS="1")
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w+") as log:
        AutoConfig.from_pretrained(options.model).save_pretrained(folder)
        AutoTokenizer.from_pretrained(options.model).save_pretrained(folder)
        ts.sync.initialize()
        with running(trainer_command(port, options)) as trainer:

            def serve(until: Callable[[], bool]) -> None:
                with running(engine_command(folder, port), log.fileno()) as engine:
                    while trainer.poll() is None and not until():
                        with contextlib.suppress(subprocess.TimeoutExpired):
                            engine.wait(0.1)
                            sys.exit(f"vLLM has ended:\n{Path(log.name).read_text()[-8000:]}")

            serve(until=lambda: is_served(options.steps // 2))
            if trainer.poll() is None:
                print("The engine is killed, and starts again from the store.", flush=True)
                serve(until=bool)
            return trainer.wait()


if __name__ == "__main__":
    sys.exit(main())
