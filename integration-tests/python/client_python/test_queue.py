"""Queues: each item goes to one taker, and comes again if that one fails."""

import asyncio
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import torchstore as ts
from harness import commands
from harness.checks import MIB, assert_same, eventually
from harness.monitoring import Scrape
from harness.processes import CONTEXT, Child, results_of
from harness.server import suspended
from torchstore import sync


def drain(queue):
    items = []
    while queue.info().ready:
        with queue.take(1000) as some:
            items += some
    return items


def test_items_come_in_order_across_batches_and_leave_nothing_behind(store):
    queue = sync.queue("k")
    queue.put_many(range(5))
    queue.put(5)
    queue.put_many([])
    queue.put_many(iter([6, 7]))
    for count, wanted in ((2, [0, 1]), (5, [2, 3, 4, 5, 6]), (64, [7])):
        with queue.take(count) as items:
            assert items == wanted
    assert sync.keys() == []
    eventually(lambda: Scrape(store).sum("arena_used_bytes") == 0)


def test_an_item_is_any_value_and_is_copied_at_the_call(store, device):
    tensors = [
        torch.rand(3, 5, device=device).T,
        torch.tensor(2.0, dtype=torch.bfloat16),
        torch.rand(MIB),
        torch.empty(0, 2),
    ]
    wanted, queue = [each.clone() for each in tensors], sync.queue("k")
    queue.put_many([*tensors, {"tokens": tensors[0], "array": np.arange(3), "text": "é"}, None])
    tensors[2].zero_()
    *found, sample, nothing = drain(queue)
    for each, expected in zip([*found, sample["tokens"]], [*wanted, wanted[0]], strict=True):
        assert_same(each, expected)
    assert (sample["array"].tolist(), sample["text"], nothing) == ([0, 1, 2], "é", None)


def test_a_batch_and_a_take_are_a_log_record_each_and_so_is_the_acknowledgement(store):
    queue = sync.queue("k")
    queue.put(0)
    before = Scrape(store).sum("raft_applied_index")
    queue.put_many(torch.rand(1024) for _ in range(64))
    assert Scrape(store).sum("raft_applied_index") - before == 1
    with queue.take(65):
        pass
    assert Scrape(store).sum("raft_applied_index") - before == 3


def test_the_items_of_a_block_that_raises_come_again_first(store):
    queue = sync.queue("k")
    queue.put_many("abc"[n] for n in range(3))
    before = Scrape(store).sum("queue_items_returned_total")
    with pytest.raises(ZeroDivisionError), queue.take(2):
        raise ZeroDivisionError
    assert drain(queue) == ["a", "b", "c"]
    assert Scrape(store).sum("queue_items_returned_total") - before == 2


def hold(pipe):
    with sync.queue("k").take(2) as items:
        pipe.send(items)
        pipe.recv()


def test_the_items_of_a_killed_taker_come_again_at_once(store):
    queue, (ours, theirs) = sync.queue("k"), CONTEXT.Pipe()
    queue.put_many([1, 2])
    with Child(hold, theirs):
        assert ours.recv() == [1, 2]
    with queue.take(9, timeout=20) as items:
        assert items == [1, 2]


def hold_and_be_told(pipe):
    with pytest.raises(ts.VersionEvicted, match="given its items out again"):
        hold(pipe)


@pytest.mark.slow
def test_a_slow_taker_keeps_its_items_and_a_stopped_one_loses_them_and_is_told(store):
    queue, (ours, theirs) = sync.queue("k"), CONTEXT.Pipe()
    queue.put_many(range(3))
    with queue.take(), Child(hold_and_be_told, theirs) as stopped:
        assert ours.recv() == [1, 2]
        with suspended(stopped.pid), queue.take(9, timeout=60) as items:
            assert items == [1, 2]
        ours.send(None)
        stopped.result()
    assert sync.keys() == []


def test_a_take_waits_for_an_item_or_its_timeout(store):
    queue = sync.queue("k")
    for timeout in (0, 0.3):
        with pytest.raises(ts.DeadlineExceeded, match='take from "k"'), queue.take(timeout=timeout):
            pass
    threading.Timer(1.3, queue.put, ["late"]).start()
    with queue.take(5, timeout=60) as items:
        assert items == ["late"]


@pytest.mark.parametrize("limit", [{"max_items": 3}, {"max_bytes": 3500}])
def test_a_full_queue_makes_puts_wait_until_items_are_acknowledged(store, limit):
    queue, item = sync.queue("k", **limit), bytes(1000)
    for _ in range(3):
        queue.put(item)
    with ThreadPoolExecutor() as pool:
        with queue.take():
            with pytest.raises(ts.StoreFull, match="the queue is full: it has 3 items"):
                queue.put(bytes(998), timeout=0.2)
            waiting = pool.submit(queue.put, bytes(999))
            time.sleep(0.3)
            assert not waiting.done()
        waiting.result()
    assert drain(queue) == [item, item, bytes(999)]


def test_by_default_a_queue_leaves_most_of_the_store_to_others(small_store):
    queue = sync.queue("q")
    for _ in range(3):
        queue.put(bytes(MIB))
    with pytest.raises(ts.StoreFull, match=r"max_bytes 4\.0 MiB"):
        queue.put(bytes(MIB), timeout=0)
    sync.put("k", torch.zeros(3 * MIB))
    assert len(drain(queue)) == 3


def produce(number):
    queue = sync.queue("k", max_items=100)
    for start in range(0, 300, 15):
        queue.put_many(
            {"n": (number, n), "tokens": torch.full((512,), n)} for n in range(start, start + 15)
        )


def consume():
    queue, seen = sync.queue("k"), []
    while not sync.exists("done") or sync.exists("k"):
        try:
            with queue.take(32, timeout=0.2) as samples:
                assert all((each["tokens"] == each["n"][1]).all() for each in samples)
            seen += [each["n"] for each in samples]
        except ts.DeadlineExceeded:
            continue
    return seen


def test_several_producers_and_takers_get_each_item_once(store):
    with Child(consume) as one, Child(consume) as other:
        with Child(produce, 0) as first, Child(produce, 1) as second:
            results_of([first, second])
        sync.put("done", True)
        seen = sum(results_of([one, other]), [])  # noqa: RUF017
    assert sorted(seen) == [(number, n) for number in range(2) for n in range(300)]


def test_a_cancelled_take_loses_nothing_and_awaited_puts_keep_their_order(store):
    async def main():
        queue = await ts.queue("k")

        async def take():
            async with queue.take(9):
                await asyncio.sleep(60)

        for ready in (False, True):
            task = asyncio.create_task(take())
            if ready:
                await asyncio.gather(*map(queue.put, range(30)))
            await asyncio.sleep(0.2)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
        async with queue.take(99, timeout=5) as items:
            return items

    assert asyncio.run(main()) == list(range(30))


def test_a_key_is_a_queue_or_a_value_and_delete_clears_either(store):
    sync.put("k", 1)
    with pytest.raises(ts.InvalidInput, match="has a value"):
        sync.queue("k")
    sync.delete("k")
    queue = pickle.loads(pickle.dumps(sync.queue("k")))
    queue.put_many([1, 2])
    version = sync.versions("k")[0].version
    for misuse in (
        lambda: sync.get("k"),
        lambda: sync.get_batch(["k"]),
        lambda: sync.wait("k"),
        lambda: sync.put("k", 1),
        lambda: sync.put("k", torch.zeros(MIB)),
        lambda: sync.unpin("k", version),
    ):
        with pytest.raises(ts.InvalidInput, match="is a queue"):
            misuse()
    assert "k" in commands.output("ls")
    with queue.take():
        sync.delete("k")
    assert queue.info().ready == 0
    sync.put("k", 1)
    with pytest.raises(ts.InvalidInput, match="has a value"):
        queue.put(1)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda queue: queue.put_many({"a": 1}), "a list of items, not a dict"),
        (lambda queue: queue.put_many(torch.zeros(3)), "not a Tensor"),
        (lambda queue: queue.put_many([1, threading.Lock()]), "item 1 cannot be pickled"),
        (lambda queue: queue.put_many([0] * 100_001), "number of items"),
        (lambda queue: queue.put(ts.LocalShard(torch.zeros(1), (0,), (2,))), "is a shard"),
        (lambda queue: queue.take(0).__enter__(), "max_items"),
        (lambda _: sync.queue("k", max_items=0), "max_items"),
    ],
)
def test_bad_input_is_refused_and_adds_nothing(store, call, cause):
    with pytest.raises(ts.InvalidInput, match=cause):
        call(sync.queue("k"))
    assert sync.keys() == []


def test_an_item_that_would_run_code_is_refused_and_stays(store, monkeypatch):
    queue = sync.queue("k")
    queue.put(signal.SIGTERM)
    with pytest.raises(ts.PickleRefused), queue.take():
        pass
    monkeypatch.setitem(os.environ, "TORCHSTORE_ALLOW_PICKLE", "1")
    assert drain(queue) == [signal.SIGTERM]


def test_an_item_that_cannot_be_loaded_can_be_dropped_alone(store):
    queue = sync.queue("k")
    queue.put_many([1, signal.SIGTERM, 2])
    with pytest.raises(ts.PickleRefused, match="return_exceptions"), queue.take(3):
        pass
    with queue.take(3, return_exceptions=True) as (first, refused, last):
        assert (first, type(refused), last) == (1, ts.PickleRefused, 2)
    assert not sync.exists("k")


def test_listings_show_a_queue_as_a_whole(store):
    queue = sync.queue("k")
    for _ in range(3):
        queue.put_many(range(4))
    with queue.take(2):
        (key,) = commands.result("ls", "k")["keys"]
        assert (key["items"], key["sizeBytes"], key["pinned"]) == (12, queue.info().nbytes, False)
        assert "queue of 12" in commands.output("ls", "k")


def test_a_store_that_a_queue_has_filled_names_it_once(small_store):
    queue = sync.queue("k", max_bytes=1 << 40)
    with pytest.raises(ts.StoreFull, match=r'\(the queue "k" has items[^;]*\)'):
        [queue.put(torch.ones(MIB // 4), timeout=1) for _ in range(1000)]


def test_the_manuals_example_runs(store, capsys):
    page = (Path(__file__).parents[3] / "docs/queues.md").read_text()
    exec(page.split("```python")[1].split("```")[0], {})
    assert capsys.readouterr().out == "8 0.0 8\n"


def test_depth_and_age_are_metrics_that_tell_no_name(store):
    queue = sync.queue("secret")
    queue.put_many(range(5))
    time.sleep(0.2)
    with queue.take(2):
        scrape, label = Scrape(store), queue.info().label
    assert [scrape.sum("queue_depth", queue=label, state=it) for it in ("ready", "taken")] == [3, 2]
    assert 0.2 <= scrape.sum("queue_age_seconds", queue=label) <= queue.info().age_seconds
    assert "secret" not in repr(scrape.samples)
    drain(queue)
    assert Scrape(store).sum("queue_depth", queue=label) == 0
