"""Which subscribers hold what."""

import gc
import os
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torchstore as ts
from harness import commands
from harness.checks import eventually
from harness.processes import run_ranks
from harness.rest import get


@pytest.fixture
def key(store):
    """A reader that was killed in another test stays listed for a while."""
    return uuid.uuid4().hex


def put_step(key, step, size=1 << 16, **options):
    return ts.sync.put_state_dict({"w": torch.ones(size)}, key, step=step, **options)


def subscriber(key, **options):
    return ts.sync.subscriber(key, {"w": torch.zeros(1 << 16)}, **options)


def test_python_the_command_and_rest_show_each_ones_version_lag_and_times(store, key):
    slow, quick, idle = subscriber(key), subscriber(key), subscriber(key)
    first = put_step(key, 10)
    slow.update()
    newest = put_step(key, 13)
    quick.prefetch().apply()
    ts.sync.wait_for_readers(key, 2, step=10)

    behind, current, waiting = ts.sync.readers(key)

    assert (behind.version, behind.step, behind.lag_steps) == (first, 10, 3)
    assert (current.version, current.lag_steps, current.lag_seconds) == (newest, 0, 0)
    assert (waiting.version, waiting.lag_steps, idle.info) == (None, None, None)
    assert waiting.lag_seconds > behind.lag_seconds > 0
    assert behind.process.startswith(f"pid {os.getpid()} on ")
    spent = {phase for phase, seconds in current.last_sync.items() if seconds}
    assert spent == {"plan", "fetch", "wait", "copy"}
    by_rest = get(store, "/v1/readers", key=key)["readers"]
    for listed in (by_rest, commands.result("readers", key)["readers"]):
        assert [(each["version"], each["lagSteps"]) for each in listed] == [
            (first, 3),
            (newest, 0),
            (None, None),
        ]
        assert listed[1]["lastSync"]["copySeconds"] == current.last_sync["copy"]
    row = next(it for it in commands.output("readers").splitlines() if by_rest[0]["id"] in it)
    assert row.split()[6:9] == [str(first), "10", "3"]
    assert "no such key" in commands.refusal(3, "readers", "mistyped")


def test_trainer_waits_until_enough_hold_a_step_and_is_told_who_does_not(key):
    good, bad = subscriber(key), ts.sync.subscriber(key, {"w": torch.zeros(3)})
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(ts.sync.wait_for_readers, key, step=5)
        put_step(key, 4)
        good.update()
        with pytest.raises(ts.InvalidInput):
            bad.update()
        assert not waiting.done()
        version = put_step(key, 6)
        good.update()
        assert [each.step for each in waiting.result()] == [6]

    assert (
        len(ts.sync.wait_for_readers(key))
        == len(ts.sync.wait_for_readers(key, version=version))
        == 1
    )
    cause = r"1 of 2 readers hold step 6, .* holds none, and failed: .*has shape \[65536\]"
    with pytest.raises(ts.DeadlineExceeded, match=cause):
        ts.sync.wait_for_readers(key, 2, step=6, timeout=0.3)


@pytest.mark.parametrize("again", [9, 6])
def test_reader_of_a_step_that_was_undone_does_not_count(key, again):
    reader = subscriber(key)
    put_step(key, 9)
    reader.update()
    ts.sync.wait_for_readers(key, step=9)
    put_step(key, again, rollback=True)

    with pytest.raises(ts.DeadlineExceeded, match="0 of 1"):
        ts.sync.wait_for_readers(key, step=again, timeout=0.3)
    reader.update()
    assert ts.sync.wait_for_readers(key, step=again)[0].step == again


def test_subscriber_leaves_when_it_is_dropped_or_its_client_is_closed(store, key):
    def listed():
        return len(get(store, "/v1/readers", key=key)["readers"])

    subscribers = [subscriber(key), subscriber(key)]
    eventually(lambda: listed() == 2)
    subscribers.pop()
    gc.collect()
    eventually(lambda: listed() == 1, seconds=10)
    ts.reset_client()
    eventually(lambda: listed() == 0, seconds=10)

    put_step(key, 1)
    subscribers[0].update()
    assert ts.sync.wait_for_readers(key)[0].step == 1


def _together(rank, key):
    reader = subscriber(key, readers=torch.distributed.group.WORLD)
    reader.update()
    listed = ts.sync.wait_for_readers(key, step=1)
    torch.distributed.barrier()  # The reader leaves with its first rank.
    return len(listed), reader.info.step


def test_ranks_that_subscribe_together_are_one_reader(key):
    put_step(key, 1)
    assert run_ranks(2, _together, key) == [(1, 1)] * 2


def test_reader_whose_copy_broke_off_holds_no_version(store, monkeypatch):
    ts.sync.put_state_dict({"w": torch.ones(1 << 16)}, "k")
    subscriber = ts.sync.subscriber("k", {"w": torch.empty(1 << 16)})
    subscriber.update()
    ts.sync.wait_for_readers("k", timeout=30)
    ts.sync.put_state_dict({"w": torch.zeros(1 << 16)}, "k")

    def broken(*_):
        raise ts.Unavailable("the link broke")

    monkeypatch.setattr("torchstore._transports.mapped.InOrder.__call__", broken)
    with pytest.raises(ts.Unavailable):
        subscriber.update()
    eventually(lambda: [each.version for each in ts.sync.readers("k")] == [None])
