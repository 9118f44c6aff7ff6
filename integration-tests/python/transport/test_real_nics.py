"""RDMA on this machine's own NICs, which talk among themselves. Soft-RoCE has the rest."""

import os
from pathlib import Path

import pytest
import torch

import torchstore as ts
from harness import commands
from harness.checks import MIB, assert_same, eventually
from harness.server import Server
from torchstore import sync
from torchstore._transports.ucx import devices, worker

PORTS = devices.rdma_ports()
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not PORTS, reason="this machine has no active RDMA port"),
]
needs_gpudirect = pytest.mark.skipif(
    not devices.has_gpudirect(), reason="this kernel has no nvidia_peermem and no open driver"
)


@pytest.fixture(scope="module")
def server():
    with Server("1Gi", "--volumes=2") as server:
        yield server


@pytest.fixture(autouse=True)
def _by_ucx(server, monkeypatch):
    monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
    monkeypatch.setenv("TORCHSTORE_TRANSPORT", "ucx")
    assert worker.has_rdma(), "there is a port, and no UCX: install the client's extra `ucx`"


def reads_served():
    """By each port. Unlike its bytes, this counts what a NIC asks of itself."""
    ports = (Path("/sys/class/infiniband", port.replace(":", "/ports/")) for port in PORTS)
    counters = [port / "hw_counters/rx_read_requests" for port in ports]
    if not all(map(Path.exists, counters)):
        pytest.skip("these NICs do not count read requests")
    return torch.tensor([int(each.read_text()) for each in counters])


@pytest.mark.skipif(len(PORTS) < 2, reason="this machine has fewer than two RDMA ports")
@pytest.mark.skipif("UCX_MAX_RMA_RAILS" in os.environ, reason="UCX_MAX_RMA_RAILS is set")
def test_host_memory_is_read_by_several_nics():
    sync.put("k", source := torch.randn(64 * MIB))
    before = reads_served()
    assert_same(sync.get("k"), source)
    # The kernel keeps a counter's value for some milliseconds.
    eventually(lambda: (reads_served() > before).sum() > 1)


@needs_gpudirect
@pytest.mark.parametrize("device", range(torch.cuda.device_count()))
def test_each_gpu_is_read_and_filled_in_place(device, monkeypatch):
    source = torch.randn(16 * MIB, device=device)
    with monkeypatch.context() as local:
        local.setenv("TORCHSTORE_TRANSPORT", "cuda-ipc")
        sync.put("k", source)
    before = ts.stats()["staging"]
    assert_same(sync.get("k", torch.zeros_like(source)), source)
    assert worker.worker_for("127.0.0.1", device).direct_gpu == device
    assert ts.stats()["staging"] == before


@needs_gpudirect
def test_the_doctor_finds_rdma_and_gpudirect_between_all_pools(monkeypatch):
    monkeypatch.delenv("TORCHSTORE_TRANSPORT")
    paths = commands.result("doctor", "--cluster", "--size=8Mi")["paths"]
    by_ucx = [path for path in paths if path["transport"] == "ucx"]
    assert any(path["from"]["gpu"] for path in by_ucx)
    assert [
        p for p in by_ucx if not p["bytesPerSecond"] or "could not register" in p["cause"]
    ] == []
