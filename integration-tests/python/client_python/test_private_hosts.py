"""Stores that a program starts for itself on several hosts."""

import contextlib
import sys

import pytest

import torchstore as ts
from harness import PROGRAMS
from harness.checks import MIB
from harness.hosts import hosts

pytestmark = pytest.mark.root


def test_a_torchrun_job_gets_a_volume_on_each_host_and_a_new_store_when_it_restarts(tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=2"]
    launcher += ["--max-restarts=3", "--rdzv-backend=c10d", "--rdzv-endpoint=host0:29400"]
    command = [*launcher, "--monitor-interval=0.5", PROGRAMS / "spmd_hosts.py", tmp_path / "died"]
    with hosts(2) as both, contextlib.ExitStack() as stack:
        agents = [stack.enter_context(host.program(*command)) for host in both]
        outputs = [agent.communicate()[0] for agent in agents]
    for agent, output in zip(agents, outputs, strict=True):
        assert output.count(f"read [0.0, 1.0, 2.0, 3.0] {4 * MIB}") == 2, "".join(outputs)
        assert agent.returncode == 0, output


def start_alone():
    env = ts.spmd.SPMDEnv(0, 0, 2, 1, "host0", 29500)
    with pytest.raises(ts.DeadlineExceeded, match="host 1 did not come"):
        ts.sync.initialize_spmd(env=env, rendezvous_timeout=1)


def test_a_host_that_never_comes_is_named():
    with hosts(1) as (host,):
        host.run(start_alone)


def test_a_monarch_mesh_gets_a_volume_on_each_of_its_hosts():
    program = [sys.executable, PROGRAMS / "monarch_hosts.py"]
    with hosts(3) as (driver, *workers), contextlib.ExitStack() as stack:
        addresses = [f"tcp://{host.ip}:26600" for host in workers]
        for host, address in zip(workers, addresses, strict=True):
            stack.enter_context(host.program(*program, "worker", address))
        output, _ = stack.enter_context(
            driver.program(*program, "driver", *addresses)
        ).communicate()
    assert f"{[4 * MIB] * 2} [0.0, 1.0] {8 * MIB}" in output, output
