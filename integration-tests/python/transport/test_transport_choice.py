"""The transport in use is reported, and a forced one never falls back."""

import contextlib
import logging
import os
import subprocess
import sys
import threading

import pytest
import torch

import torchstore as ts
from harness.checks import MIB
from harness.processes import around_volume_call, run
from torchstore import sync
from torchstore._net import session
from torchstore.transport import TransportType


def round_trip(elements=MIB):
    sync.put("k", torch.ones(elements))
    assert sync.get("k").sum() == elements
    return {name: counts for name, counts in ts.stats().items() if any(counts.values())}


def counts(nbytes=4 * MIB, fallbacks=0):
    return {"bytes_read": nbytes, "bytes_written": nbytes, "fallbacks": fallbacks}


@contextlib.contextmanager
def socket_out_of_reach(server):
    path = server.socket()
    hidden = path.rename(path.with_name("hidden"))
    try:
        yield
    finally:
        hidden.rename(path)


def test_large_values_use_shm_and_small_ones_go_inline(store):
    assert run(round_trip) == {"shm": counts()}
    assert run(round_trip, 10) == {"grpc": counts(40)}


def test_a_fallback_is_counted_and_logged_once_with_its_cause(store, caplog):
    with socket_out_of_reach(store), caplog.at_level(logging.WARNING, "torchstore"):
        assert run(round_trip) == {"tcp": counts(fallbacks=2)}
        round_trip()
    (logged,) = caplog.messages
    assert f"tcp: the socket of volume 0, {store.socket()}, is out of reach" in logged


@pytest.mark.root
def test_a_client_in_another_container_reports_the_slow_path(store):
    program = "import test_transport_choice as t; print(t.round_trip())"
    script = 'mount -t tmpfs none "$0" && exec "$1" -c "$2"'
    command = ["unshare", "--mount", "sh", "-c", script, store.folder, sys.executable, program]
    paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
    ended = subprocess.run(command, env=os.environ | paths, capture_output=True, text=True)
    assert ended.stdout.strip() == repr({"tcp": counts(fallbacks=2)}), ended.stderr
    assert ended.stderr.count("Falling back to tcp") == 1


def test_a_forced_transport_fails_instead_of_falling_back(store, monkeypatch):
    sync.put("k", torch.ones(MIB))
    ts.reset_client()
    monkeypatch.setenv("TORCHSTORE_TRANSPORT", " SHM ")
    with socket_out_of_reach(store):
        for call in (lambda: sync.get("k"), lambda: sync.put("k", torch.ones(MIB))):
            with pytest.raises(ts.TransportUnavailable, match="shm is forced"):
                call()
    for name, error in (("cuda-ipc", ts.TransportUnavailable), ("pigeon", ts.InvalidInput)):
        monkeypatch.setenv("TORCHSTORE_TRANSPORT", name)
        with pytest.raises(error, match=name):
            sync.get("k")


def with_strategy(transport):
    sync.initialize(strategy=ts.HostStrategy(default_transport_type=transport))
    return round_trip()


def test_a_strategy_forces_or_prefers_a_transport(store):
    assert run(with_strategy, TransportType.Grpc) == {"grpc": counts()}
    assert run(with_strategy, TransportType.MonarchRPC) == {"grpc": counts()}
    assert run(with_strategy, TransportType.Gloo) == {"tcp": counts()}
    assert run(with_strategy, TransportType.MonarchRDMA) == {"shm": counts(fallbacks=2)}


def test_a_remote_clients_lease_is_renewed_for_as_long_as_it_is_held(small_store, monkeypatch):
    monkeypatch.setattr(session, "_RENEW_SECONDS", 0.5)
    sync.put_state_dict({"w": torch.ones(MIB)}, "k")
    ts.reset_client()
    renewed = threading.Event()
    with socket_out_of_reach(small_store), around_volume_call("Renew", after=renewed.set):
        staged = sync.subscriber("k", {"w": torch.zeros(MIB)}).prefetch()
        assert renewed.wait(60)
        staged.apply()
