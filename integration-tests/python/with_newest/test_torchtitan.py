"""The store calls of torchtitan's RL code, under Monarch and with no setting of ours."""

import contextlib
import json
import os
import subprocess
import sys

import pytest

from harness import PROGRAMS, TESTS
from harness.hosts import hosts

PROGRAM = [sys.executable, PROGRAMS / "torchtitan_job.py"]


@pytest.fixture(autouse=True)
def _environment(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def results(output):
    assert "results " in output, output
    return json.loads(output.split("results ")[1].splitlines()[0])


def test_two_stages_of_two_shards_reach_two_tensor_parallel_ranks():
    ranks = {"TRAINERS": "4", "GENERATORS": "2", "GLOO_SOCKET_IFNAME": "lo"}
    ended = subprocess.run(
        [*PROGRAM, "driver"], env=os.environ | ranks, capture_output=True, text=True
    )
    assert results(ended.stdout + ended.stderr) == [[8, 8]] * 3


@pytest.mark.root
def test_generator_finds_the_store_from_a_host_that_has_no_volume(monkeypatch):
    monkeypatch.setenv("TRAINERS", "2")
    monkeypatch.setenv("GENERATORS", "1")
    with hosts(2) as workers, contextlib.ExitStack() as stack:
        addresses = [f"tcp://{host.ip}:26600" for host in workers]
        for host, address in zip(workers, addresses, strict=True):
            stack.enter_context(host.program(*PROGRAM, "worker", address))
        driver = stack.enter_context(workers[0].program(*PROGRAM, "driver", *addresses))
        output, _ = driver.communicate()
    assert results(output) == [[8]] * 3
