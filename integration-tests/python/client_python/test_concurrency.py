"""Threads, tasks and event loops."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torchstore as ts
from harness.checks import MIB, eventually
from harness.processes import around_volume_call
from torchstore import sync
from torchstore._net import forks


def test_threads_with_their_own_loops_share_one_client_and_one_key(small_store, device):
    async def one(value):
        await ts.put("k", torch.full((MIB // 2,), value, device=device, dtype=torch.int32))
        return len((await ts.get("k")).unique())

    async def many(thread):
        return await asyncio.gather(*(one(10 * thread + task) for task in range(5)))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda thread: asyncio.run(many(thread)), range(8))) == [[1] * 5] * 8


def test_puts_of_one_key_are_numbered_in_the_order_of_their_calls(store):
    async def main():
        return await asyncio.gather(*(ts.put("k", n) for n in range(100)))

    versions = asyncio.run(main())
    assert (versions, sync.get("k")) == (sorted(versions), 99)


def test_many_waits_do_not_starve_the_put_that_ends_them(store):
    async def main():
        waits = [asyncio.create_task(ts.wait("k", timeout=120)) for _ in range(200)]
        await asyncio.sleep(0)
        version = await ts.put("k", 1)
        assert {info.version for info in await asyncio.gather(*waits)} == {version}

    asyncio.run(main())


def test_the_loop_runs_during_a_get_and_a_cancelled_get_writes_nothing_afterwards(store, device):
    sync.put("k", torch.ones(MIB, device=device))
    target = torch.zeros(MIB, device=device)
    leased, go, released = (threading.Event() for _ in range(3))

    async def main():
        getting = asyncio.create_task(ts.get("k", target))
        await asyncio.to_thread(leased.wait)
        getting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await getting

    with (
        around_volume_call("Lease", after=lambda: (leased.set(), go.wait())),
        around_volume_call("Release", after=released.set),
    ):
        asyncio.run(main())
        go.set()
        assert released.wait(60)
    assert target.sum() == 0


def test_a_cancelled_wait_ends_its_call(store):
    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ts.wait("k"), 0.2)

    asyncio.run(main())
    eventually(lambda: not forks._gate.calls)


def test_shutdown_ends_a_wait(store):
    sync.exists("k")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(sync.wait, "k", timeout=120)
        eventually(lambda: forks._gate.calls)
        sync.shutdown()
        assert isinstance(waiting.exception(), ts.Unavailable)


def test_a_program_exits_with_a_wait_pending(store):
    program = """
import asyncio, threading, torch, torchstore as ts
threading.Thread(target=asyncio.run, args=(ts.wait("never"),), daemon=True).start()
ts.sync.put("k", torch.ones(1 << 22))
"""
    ended = subprocess.run([sys.executable, "-c", program], timeout=120, capture_output=True)
    assert (ended.returncode, ended.stderr) == (0, b"")
