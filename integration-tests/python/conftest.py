import os
import uuid

import pytest

import torchstore as ts
from harness.server import SHORT_LIVED, Server
from harness.ucx import needs_ucx

ROUTES = [
    pytest.param(("shm", "cpu"), id="shm"),
    pytest.param(("tcp", "cpu"), id="tcp"),
    pytest.param(("grpc", "cpu"), id="grpc"),
    pytest.param(("ucx", "cpu"), id="ucx", marks=needs_ucx),
    pytest.param(("ucx", "cuda"), id="ucx-from-gpu", marks=[needs_ucx, pytest.mark.gpu]),
    pytest.param(("cuda-ipc", "cuda"), id="cuda-ipc", marks=pytest.mark.gpu),
    pytest.param(("cuda-ipc", "cpu"), id="cuda-ipc-from-cpu", marks=pytest.mark.gpu),
    pytest.param(("shm", "cuda"), id="shm-from-gpu", marks=pytest.mark.gpu),
    pytest.param(("tcp", "cuda"), id="tcp-from-gpu", marks=pytest.mark.gpu),
    pytest.param(("grpc", "cuda"), id="grpc-from-gpu", marks=pytest.mark.gpu),
]


def pytest_collection_modifyitems(items):
    """Tests with hosts of their own take longest. Started last, they would leave a core idle."""
    items.sort(key=lambda item: not item.get_closest_marker("root"))


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith("TORCHSTORE_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TORCHSTORE_JAVA_OPTIONS", SHORT_LIVED)
    yield
    ts.sync.shutdown()


@pytest.fixture(scope="session")
def large_server():
    with Server("6Gi") as server:
        yield server


@pytest.fixture(scope="session")
def small_server():
    with Server("16Mi") as server:
        yield server


def _using(server, monkeypatch):
    monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
    yield server
    monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
    ts.sync.shutdown()
    ts.sync.delete_batch([*ts.sync.keys(), "k"])


@pytest.fixture
def store(large_server, monkeypatch):
    """An empty store with room to spare. The key "k" is cleared even if half-written."""
    yield from _using(large_server, monkeypatch)


@pytest.fixture
def small_store(small_server, monkeypatch):
    """An empty store of 16 MiB."""
    yield from _using(small_server, monkeypatch)


@pytest.fixture(params=ROUTES)
def device(request, monkeypatch):
    """Runs the test on each transport, forced, and gives the device for its tensors."""
    transport, device = request.param
    monkeypatch.setenv("TORCHSTORE_TRANSPORT", transport)
    return device


@pytest.fixture
def transport(device):
    return os.environ["TORCHSTORE_TRANSPORT"]


@pytest.fixture
def pair():
    """The two ranks of a new run."""
    run = uuid.uuid4().hex
    return [ts.Ranks(run, rank, 2) for rank in range(2)]
