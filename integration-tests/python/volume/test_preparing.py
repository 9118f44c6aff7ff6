"""A publisher has its volume take its memory before the first sync."""

import pytest
import torch

from harness.checks import MIB, assert_same, eventually
from harness.monitoring import Scrape
from harness.server import Server, arena_bytes
from torchstore import sync


@pytest.fixture
def server(monkeypatch):
    with Server("1Gi", "--gpu-memory=0") as server:
        monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
        yield server


def test_the_first_syncs_find_their_memory_and_a_restart_adds_little(server):
    model, engine = {"w": torch.rand(16 * MIB)}, {"w": torch.zeros(16 * MIB)}
    before, subscriber, publisher = (
        arena_bytes("self"),
        sync.subscriber("k", engine),
        sync.publisher("k", model),
    )
    eventually(lambda: arena_bytes("self") - before >= 3 * 64 * MIB)
    prepared = Scrape(server).sum("arena_mapped_bytes")
    assert prepared < 4 * 64 * MIB
    for _ in range(8):
        model["w"] += 1
        publisher.publish()
        subscriber.update()
        assert_same(engine["w"], model["w"])
        publisher = sync.publisher("k", model)
    assert Scrape(server).sum("arena_mapped_bytes") < prepared + 2 * 64 * MIB
