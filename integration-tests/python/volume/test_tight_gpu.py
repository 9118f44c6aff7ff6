"""A GPU pool that holds the model once, whose versions trade places with the host's."""

import time

import pytest
import torch

import torchstore as ts
from harness.checks import MIB, assert_same
from harness.monitoring import Scrape
from harness.server import Server
from torchstore import sync

pytestmark = pytest.mark.gpu
# Far longer than the copy of a few MiB to the host.
STEP_SECONDS = 0.5


@pytest.fixture
def tight(monkeypatch):
    with Server("32Mi", "--gpu-memory=12Mi") as server:
        monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
        yield server
        sync.delete_batch(sync.keys())
        time.sleep(STEP_SECONDS)
        assert Scrape(server).sum("arena_used_bytes") == 0


def written_by(publish):
    before = ts.stats()
    publish()
    return {
        name
        for name, it in ts.stats().items()
        if it["bytes_written"] > before[name]["bytes_written"]
    }


def test_each_version_goes_to_the_gpu_and_the_one_before_stays_whole(tight):
    weight, versions = torch.zeros(2 * MIB, device="cuda"), []
    publisher = sync.publisher("k", {"w": weight})
    for step in range(7):
        weight.fill_(step)
        assert written_by(lambda: versions.append(publisher.publish())) == {"cuda-ipc"}
        for back, version in enumerate(versions[:-3:-1]):
            assert_same(sync.get("k/w", torch.empty_like(weight), version=version), weight - back)
        time.sleep(STEP_SECONDS)


def test_a_version_that_a_reader_holds_stays_and_the_next_goes_to_the_host(tight):
    weight, engine = torch.zeros(2 * MIB, device="cuda"), torch.empty(2 * MIB, device="cuda")
    publisher, subscriber = sync.publisher("k", {"w": weight}), sync.subscriber("k", {"w": engine})
    for step in range(0, 9, 3):
        weight.fill_(step)
        publisher.publish()
        time.sleep(STEP_SECONDS)
        staged = subscriber.prefetch()
        weight.fill_(step + 1)
        publisher.publish()
        staged.apply()
        assert_same(engine, weight - 1)
        assert_same(sync.get("k/w"), weight)
        weight.fill_(step + 2)
        publisher.publish()


def test_puts_with_no_pause_and_other_keys_that_need_the_host_are_all_whole(tight):
    weight = torch.zeros(2 * MIB, device="cuda")
    for step in range(60):
        sync.put("k", weight.fill_(step))
        sync.put("other", other := torch.full((MIB,), float(step)))
        time.sleep(0.02 * (step % 3))
        assert_same(sync.get("k"), weight)
        assert_same(sync.get("other"), other)
