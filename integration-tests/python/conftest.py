import os
import uuid

import pytest

import torchstore as ts
from harness.server import SHORT_LIVED, Server
from harness.transports import PUTS_AND_GETS

# Or tests that count bytes would depend on how busy the machine is.
os.environ["TORCHSTORE_DELTAS"] = "never"


def pytest_collection_modifyitems(items):
    """Tests with hosts of their own take longest. Started last, they would leave a core idle."""
    items.sort(key=lambda item: not item.get_closest_marker("root"))


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith("TORCHSTORE_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TORCHSTORE_JAVA_OPTIONS", SHORT_LIVED)
    monkeypatch.setenv("TORCHSTORE_DELTAS", "never")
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


@pytest.fixture(params=PUTS_AND_GETS)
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
