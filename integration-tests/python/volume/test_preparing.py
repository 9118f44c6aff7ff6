"""A publisher has its volume take its memory before the first sync."""

import re
import sys
from pathlib import Path

import pytest
import torch

from harness.checks import MIB, assert_same, eventually
from harness.monitoring import Scrape
from harness.server import Server, Service, arena_bytes
from torchstore import sync

# 41 is PR_SET_THP_DISABLE, which outlasts an exec.
NO_HUGE_PAGES = (
    "import ctypes, os, sys; assert not ctypes.CDLL(None).prctl(41, 1, 0, 0, 0);"
    " os.execv(sys.argv[1], sys.argv[1:])"
)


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


def test_without_huge_pages_the_volume_still_touches_each_page_before_its_clients(monkeypatch):
    prefix = sys.executable, "-c", NO_HUGE_PAGES
    with Service("serve", "--port=0", "--memory=32Mi", prefix=prefix) as server:
        monkeypatch.setenv("TORCHSTORE_ADDRESS", server.await_ready().address)
        sync.put("k", torch.ones(MIB))
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        touched = 1024 * int(re.search(r"RssShmem:\s*(\d+)", status)[1])
        assert touched >= arena_bytes(server.process.pid) >= 4 * MIB
