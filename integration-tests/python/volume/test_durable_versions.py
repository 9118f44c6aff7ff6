"""A key's newest durable version stays, whatever follows it, until a later one is on disk."""

import contextlib
import itertools
import resource
import signal

import pytest
import safetensors.torch
import torch

import torchstore as ts
from harness import commands
from harness.checks import MIB, assert_same, eventually
from harness.group import Restartable
from harness.server import Server
from torchstore import sync

VERSION_BYTES = 4 * MIB


def state(step):
    return {"w": torch.arange(VERSION_BYTES // 4, dtype=torch.int32) + step}


def put(key, step, **options):
    return sync.put_state_dict(state(step), key, step=step, **options)


def steps(key):
    return [each.step for each in sync.versions(key)]


@contextlib.contextmanager
def serving(folder, memory, *options):
    store = Restartable(Server, folder, memory, "--gpu-memory=0", *options).start()
    try:
        yield store
    finally:
        store.stop()


def connect(store, monkeypatch):
    monkeypatch.setenv("TORCHSTORE_ADDRESS", store.service.address)
    sync.shutdown()


def restart(store, monkeypatch, how=signal.SIGKILL):
    store.stop(how)
    connect(store.start(), monkeypatch)


def fail_the_disk(store):
    """No piece fits a file from now on. The catalog's log still does."""
    limits = VERSION_BYTES // 2, resource.RLIM_INFINITY
    resource.prlimit(store.service.process.pid, resource.RLIMIT_FSIZE, limits)


def step_that_readers_get(key, folder):
    """Every way to read the newest version must give the same one, whole."""
    newest = sync.wait(key, timeout=60)
    expected = state(newest.step)["w"]
    assert_same(sync.get(f"{key}/w"), expected)
    model = state(-1)
    assert sync.subscriber(key, model).update(timeout=60).version == newest.version
    assert_same(model["w"], expected)
    file = folder / f"{key}.safetensors"
    commands.output("export", "--force", key, file)
    assert_same(safetensors.torch.load_file(file)["w"], expected)
    return newest.step


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Has room for six versions."""
    with serving(tmp_path / "data", "24Mi", "--disk=24Mi") as store:
        connect(store, monkeypatch)
        yield store


def test_plain_puts_and_a_crash_leave_the_durable_version_or_a_later(store, tmp_path, monkeypatch):
    put("k", 1, durable=True)
    put("k", 2)
    put("k", 3)
    restart(store, monkeypatch)
    assert step_that_readers_get("k", tmp_path) in (1, 2, 3)


@pytest.mark.parametrize(
    ("plain_puts", "how"),
    [(1, signal.SIGKILL), pytest.param(2, signal.SIGTERM, marks=pytest.mark.slow)],
)
def test_readers_get_what_survived_and_hear_of_the_loss(
    store, tmp_path, monkeypatch, caplog, plain_puts, how
):
    survivor = put("k", 1, durable=True)
    fail_the_disk(store)
    lost = [put("k", 2 + each) for each in range(plain_puts)][-1]
    restart(store, monkeypatch, how)

    assert step_that_readers_get("k", tmp_path) == 1
    report = f'Version {lost} of "k" is lost, and version {survivor} is the newest that survived'
    assert caplog.text.count(report) == 1
    assert report in commands.run("export", "k", tmp_path / "export").stderr
    assert "lost" in commands.output("info", "k")
    with pytest.raises(ts.VersionLost):
        sync.get_state_dict("k", version=lost)

    assert put("k", 9) > lost
    assert step_that_readers_get("k", tmp_path) == 9


def test_durable_version_outlasts_an_offer_and_an_expiry(store, tmp_path, monkeypatch):
    put("offered", 1, durable=True)
    offer = state(2)
    sync.put_state_dict(offer, "offered", direct_rdma=True, step=2)
    assert_same(sync.get("offered/w"), offer["w"])
    sync.retract("offered")
    put("expiring", 1, durable=True)
    put("expiring", 2, ttl=1)
    eventually(lambda: steps("expiring") == [1])

    assert sync.keys() == ["expiring", "offered"]
    for key in ("expiring", "offered"):
        assert_same(sync.get(f"{key}/w"), state(1)["w"])
    restart(store, monkeypatch)
    for key in ("expiring", "offered"):
        assert step_that_readers_get(key, tmp_path) == 1


@pytest.mark.parametrize("disk_fails", [False, True])
def test_other_keys_do_not_evict_a_durable_version(store, tmp_path, monkeypatch, disk_fails):
    def fill():
        for number in itertools.count():
            put(f"other{number}", 0, timeout=3 if disk_fails else 60)

    put("k", 1, durable=True)
    if disk_fails:
        fail_the_disk(store)
    put("k", 2)
    with pytest.raises(ts.StoreFull):
        fill()

    # The last put that fitted took the first version's place, once the second was on disk.
    assert steps("k") == ([1, 2] if disk_fails else [2])
    restart(store, monkeypatch)
    assert step_that_readers_get("k", tmp_path) == (1 if disk_fails else 2)


def test_plain_puts_wait_for_the_disk_in_a_store_with_room_for_two(tmp_path, monkeypatch):
    with serving(tmp_path / "data", "8Mi", "--disk=8Mi") as store:
        connect(store, monkeypatch)
        put("k", 1, durable=True)
        for step in (2, 3, 4):
            put("k", step)
        restart(store, monkeypatch)
        assert step_that_readers_get("k", tmp_path) in (3, 4)
