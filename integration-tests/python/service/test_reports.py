"""What clients tell the services for their metrics: all of it, once, and off the path of a sync."""

import subprocess
import sys
import threading

import pytest
import torch

import torchstore as ts
from harness.checks import MIB, eventually
from harness.java import java
from harness.monitoring import Scrape
from harness.processes import run
from torchstore._net.rpc import RpcClient


@pytest.fixture
def since(store):
    """How much a metric has grown in this test."""
    before = Scrape(store)
    return lambda name, **labels: Scrape(store).sum(name, **labels) - before.sum(name, **labels)


def get_once():
    ts.sync.get("k")


def as_script(source):
    subprocess.run([sys.executable, "-c", source], check=True)


ENDINGS = {
    "script": lambda: as_script("import torchstore as ts; ts.sync.get('k')"),
    "multiprocessing": lambda: run(get_once),
    "shutdown": lambda: (get_once(), ts.sync.shutdown()),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_counts_are_exact_as_soon_as_a_client_has_ended(since, ending):
    ts.sync.put("k", torch.ones(MIB))

    ENDINGS[ending]()

    assert since("transfer_bytes_total", transport="shm", direction="out") == 4 * MIB
    assert since("commit_to_load_seconds_count") == 1


def test_running_client_reports_by_itself_and_never_on_the_callers_thread(since, monkeypatch):
    threads, real = set(), RpcClient.ask

    def ask(self, method, *arguments, **options):
        if method.path.endswith("/Report"):
            threads.add(threading.current_thread().name)
        return real(self, method, *arguments, **options)

    monkeypatch.setattr(RpcClient, "ask", ask)
    publisher = ts.sync.publisher("k", {"w": torch.ones(MIB)})
    subscriber = ts.sync.subscriber("k", {"w": torch.zeros(MIB)})
    for _ in range(5):
        publisher.publish()
        subscriber.update()

    eventually(lambda: since("commit_to_load_seconds_count") == 5)
    eventually(lambda: since("transfer_bytes_total", transport="shm") == 40 * MIB)
    assert threads == {"torchstore-report"}
    misses = since("handle_cache_lookups_total", transport="shm", result="miss")
    assert 1 <= misses < since("handle_cache_lookups_total", transport="shm", result="hit")


def test_report_that_a_paused_store_did_not_answer_counts_once(store, since, monkeypatch):
    resumed, real = threading.Event(), RpcClient.ask

    def ask(self, method, *arguments, **options):
        if not method.path.endswith("/Report") or resumed.is_set():
            return real(self, method, *arguments, **options)
        try:
            with store.suspended():
                return real(self, method, *arguments, **options)
        finally:
            resumed.set()

    monkeypatch.setattr(RpcClient, "ask", ask)
    ts.sync.put("k", torch.ones(MIB))
    assert resumed.wait(60)
    ts.sync.shutdown()

    assert since("transfer_bytes_total", transport="shm", direction="in") == 4 * MIB
    assert since("transfer_duration_seconds_count") == 1


def test_lease_shows_while_a_view_is_open(store):
    ts.sync.put("k", torch.ones(MIB))
    with ts.sync.view("k"):
        assert Scrape(store).sum("leases", purpose="open_ended_read") == 1
    eventually(lambda: Scrape(store).sum("leases") == 0)


@pytest.mark.gpu
def test_cuda_ipc_is_counted_from_python_and_java(store, since):
    ts.sync.put("k", torch.ones(MIB, device="cuda"))
    ts.sync.get("k", torch.zeros(MIB, device="cuda"))
    assert Scrape(store).sum("arena_used_bytes", tier="gpu") >= 4 * MIB
    java("Metered", "cuda", "cuda-ipc")
    ts.sync.shutdown()

    for direction in ("in", "out"):
        assert since("transfer_bytes_total", transport="cuda-ipc", direction=direction) == 6 * MIB
        assert since("transfer_duration_seconds_count", direction=direction) == 2
