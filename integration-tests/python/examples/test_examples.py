"""The programs in examples/, run as a user runs them."""

import os
import re
import runpy
import socket
import subprocess
import sys

import pytest

from harness import CLONE
from harness.processes import Child
from torchstore import sync

EXAMPLES = CLONE / "examples"


def output_of(*arguments):
    ended = subprocess.run(
        [sys.executable, *arguments],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


@pytest.mark.slow
def test_the_reward_of_the_rl_loop_rises():
    output = output_of(EXAMPLES / "rl_loop.py")
    rewards = [float(each) for each in re.findall(r"reward (\S+)", output)]
    assert rewards[0] < 0.4, output
    assert min(rewards[-5:]) > 0.6, output


def train_for_ever():
    runpy.run_path(EXAMPLES / "rl_loop.py")["train"](sys.maxsize)


def generate_for_ever():
    runpy.run_path(EXAMPLES / "rl_loop.py")["generate"]()


def await_step(least):
    info = sync.wait("policy", timeout=60)
    while info.step < least:
        info = sync.wait("policy", after=info.version, timeout=60)
    return info.step


def test_the_rl_loop_goes_on_with_a_new_generator(store):
    with Child(train_for_ever):
        reached = 0
        for _ in range(3):
            with Child(generate_for_ever):
                reached = await_step(reached + 20)
            assert sync.queue("rollouts").info().ready <= 32


@pytest.mark.slow
def test_a_torchrun_job_loads_fsdp_shards_as_tensor_parallel_ones():
    with socket.create_server(("127.0.0.1", 0)) as free:
        master = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", *master]
    assert output_of(*launcher, EXAMPLES / "torchrun_job.py").splitlines() == [
        f"step {step}: all 4 tensors are equal" for step in (1, 2, 3)
    ]


@pytest.mark.slow
def test_monarch_actors_that_started_before_the_store_reshard_through_it():
    output = output_of(EXAMPLES / "monarch_actors.py")
    assert "step 1: the columns add up to [24.0, 28.0, 32.0, 36.0]" in output
    assert "step 2: the columns add up to [48.0, 56.0, 64.0, 72.0]" in output
