"""Queues and small values while controllers and volumes fail."""

import contextlib
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import torchstore as ts
from harness import commands
from harness.checks import eventually
from harness.group import await_whole, on_loopback
from harness.monitoring import Scrape
from harness.rest import get
from harness.server import Service
from torchstore import sync


@pytest.mark.slow
def test_what_was_acknowledged_survives_two_failovers_and_nothing_comes_twice(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("TORCHSTORE_TOKEN", "token")
    with on_loopback(tmp_path, volumes=1) as group, ThreadPoolExecutor() as pool:
        sync.connect(group.address)
        queue, put, taken, stopping = sync.queue("q", max_items=200), [], [], []

        def produce():
            while not stopping:
                queue.put_many(some := range(len(put), len(put) + 5))
                sync.put("last", some[-1])
                put.extend(some)

        def consume():
            # The second is for a deadline that passes while there is no leader.
            too_late = ts.DeadlineExceeded, ts.Unavailable
            while len(stopping) < 2 or len(taken) < len(put):
                with contextlib.suppress(*too_late), queue.take(7, timeout=1) as items:
                    taken.extend(items)

        def status():
            return get(
                next(it.service for it in group.controllers if it.service),
                "/v1/store",
                token="token",
            )

        producer, consumer = pool.submit(produce), pool.submit(consume)
        try:
            for _ in range(2):
                leader = group.controllers[await_whole(status, 1)]
                reached = len(taken)
                eventually(lambda reached=reached: len(taken) > reached + 100)
                leader.stop(signal.SIGKILL)
                reached = len(put)
                eventually(lambda reached=reached: len(taken) > reached + 100)
                group.start()
        finally:
            stopping.append(True)
            if consumer.done():  # The producer would wait for room, and hide why.
                sync.shutdown()
                consumer.result()
            producer.result()
            stopping.append(True)
        consumer.result(60)
        # A take that timed out in a failover gives its items back, so the order may differ.
        assert sorted(taken) == put
        assert sync.get("last") == put[-1]


class Only(ts.TorchStoreStrategy):
    volume = "a"

    @classmethod
    def get_client_id(cls):
        return cls.volume


@pytest.mark.slow
def test_items_follow_a_drain_wait_for_a_volume_and_are_reported_once_if_lost(monkeypatch):
    monkeypatch.setenv("TORCHSTORE_TOKEN", "token")
    with contextlib.ExitStack() as stack:
        controller = stack.enter_context(Service("controller", "--port=0")).await_ready()
        monkeypatch.setenv("TORCHSTORE_ADDRESS", controller.address)

        def volume(name):
            options = f"--controller={controller.address}", f"--id={name}", "--memory=64Mi"
            return stack.enter_context(Service("volume", *options)).await_ready()

        def put(place, items):
            monkeypatch.setattr(Only, "volume", place)
            queue.put_many(items)

        volumes = {name: volume(name) for name in "ab"}
        sync.initialize(strategy=Only())
        queue = sync.queue("q")
        put("a", [1, 2])
        commands.output("drain", "a")
        commands.output("drain", "--cancel", "a")
        with queue.take(9) as items:
            assert items == [1, 2]

        put("a", [3, 4])
        put("b", [5])
        volumes["a"].kill()
        began = time.monotonic()
        with queue.take(9) as items:
            assert (items, time.monotonic() - began < 20) == ([5], True)
        put("b", [6])
        volume("a")
        with pytest.raises(ts.VersionLost, match="2 of its items were lost"), queue.take(9):
            pass
        with queue.take(9) as items:
            assert items == [6]
        assert Scrape(controller, "token").sum("queue_items_lost_total") == 2
