"""Ranks that put on their own, with no barrier."""

import asyncio
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch

import torchstore as ts
from harness import PROGRAMS
from harness.checks import MIB, assert_same
from harness.processes import Child, around_volume_call
from harness.server import Server
from torchstore import sync
from torchstore._net.rpc import RpcClient
from torchstore._net.stubs import Controller


def half(rank, value, device="cpu", elements=1 << 16):
    return ts.LocalShard(
        torch.full((elements,), float(value), device=device), (rank * elements,), (2 * elements,)
    )


def assert_holds(step):
    assert sync.get("k").unique().tolist() == [step]


def fill_with_steps(writers, device, with_step):
    mine = {name: half(writers.rank, 0, device) for name in "abc"}
    publisher = sync.publisher("k", mine, writers=writers)
    for step in range(1, 101):
        for shard in mine.values():
            shard.tensor.fill_(step)
        publisher.publish(step if with_step else None)


@pytest.mark.parametrize("with_step", [True, False], ids=["by-step", "by-count"])
def test_each_read_beside_two_busy_writers_holds_one_step(small_store, device, pair, with_step):
    loaded = {name: torch.zeros(2 << 16, device=device) for name in "abc"}
    seen = [0]
    slowly = around_volume_call("Lease", after=lambda: threading.Event().wait(0.03))
    with (
        Child(fill_with_steps, pair[0], device, with_step) as first,
        Child(fill_with_steps, pair[1], device, with_step) as second,
        slowly,
    ):
        sync.wait("k", timeout=120)
        while seen[-1] < 100:
            (step,) = torch.cat(list(sync.get_state_dict("k", loaded).values())).unique().tolist()
            seen.append(step)
        first.result(), second.result()
    assert seen == sorted(seen)


def test_a_version_shows_only_when_its_last_writer_is_done(store, pair):
    sync.put("k", half(0, 1), writers=pair[0])
    assert not sync.exists("k")
    assert sync.keys() == []
    with pytest.raises(KeyError, match="partially committed"):
        sync.get("k")
    sync.put("k", half(1, 1), writers=pair[1])
    sync.put("k", half(1, 2), writers=pair[1])
    assert_holds(1)
    assert sync.versions("k")[0].run == pair[0].name


def test_a_put_that_fails_behind_one_that_has_not_opened_keeps_its_own_place(store, pair):
    async def rank_zero():
        real, failed = RpcClient.ask, threading.Event()

        def ask(self, method, *arguments, **options):
            assert method is not Controller.Open or failed.wait(60)
            return real(self, method, *arguments, **options)

        with mock.patch.object(RpcClient, "ask", ask):
            first = asyncio.ensure_future(ts.put("k", half(0, 1), writers=pair[0]))
            await asyncio.sleep(0)
            with pytest.raises(ts.InvalidInput):
                await ts.put("k", half(0, 2), writers=pair[0], ttl=-1)
            failed.set()
            await first

    asyncio.run(rank_zero())
    sync.put("k", half(1, 1), writers=pair[1])
    assert_holds(1)


def test_a_failure_that_its_store_never_heard_of_is_not_told_to_the_next(pair):
    with Server("16Mi") as first:
        sync.connect(first.address)
        sync.put("other", 1)
    with pytest.raises(ts.Unavailable):
        sync.put("k", half(0, 1), writers=pair[0], timeout=1)
    sync.shutdown()
    with Server("16Mi") as second:
        sync.connect(second.address)
        for rank in range(2):
            sync.put("k", half(rank, 2), writers=pair[rank])
        assert_holds(2)


def fail():
    raise ConnectionError("planted")


def test_a_failed_put_is_retried_into_the_same_version(small_store, device, pair):
    version = sync.put("k", half(0, 1, device), writers=pair[0], step=1)
    with around_volume_call("Seal", before=fail), pytest.raises(ConnectionError):
        sync.put("k", half(1, -1, device), writers=pair[1], step=1)
    assert not sync.exists("k")
    assert sync.put("k", half(1, 1, device), writers=pair[1], step=1) == version
    assert_holds(1)


def test_without_step_a_failure_on_one_rank_stops_the_counting(store, pair):
    sync.put("k", half(0, 1), writers=pair[0])
    with pytest.raises(ts.InvalidInput):
        sync.put("k", half(1, 1, "meta"), writers=pair[1])
    for rank in range(2):
        with pytest.raises(ts.PutAborted, match="step="):
            sync.put("k", half(rank, 2), writers=pair[rank])
    for rank in range(2):
        sync.put("k", half(rank, 3), writers=pair[rank], step=3)
    assert_holds(3)


def test_a_rank_three_steps_ahead_waits_for_the_slower_one(small_store, device, pair):
    def put(rank, step):
        return sync.put(
            "k", half(rank, step, device, MIB), writers=pair[rank], step=step, timeout=120
        )

    put(0, 1)
    put(0, 2)
    with pytest.raises(ts.StoreFull, match="slower ranks"):
        sync.put("k", half(0, 3, device, MIB), writers=pair[0], step=3, timeout=5)
    with ThreadPoolExecutor() as pool:
        ahead = pool.submit(lambda: [put(0, later) for later in (3, 4)])
        for slow in range(1, 5):
            put(1, slow)
            assert len(sync.get("k").unique()) == 1
        ahead.result()
    assert_holds(4)


def test_late_ranks_of_a_deleted_version_get_an_error(store, pair):
    sync.put("k", half(0, 1), writers=pair[0], step=1)
    sync.delete_batch(["k"])
    with pytest.raises(ts.PutAborted, match="deleted"):
        sync.put("k", half(1, 1), writers=pair[1], step=1)


def test_ranks_that_hold_the_same_values_store_them_once(store, device, pair):
    same = {
        "plain": torch.arange(9000, device=device),
        "shard": ts.LocalShard(torch.ones(7, device=device), (0,), (7,)),
    }
    for writers in pair:
        sync.put_state_dict(same, "k", writers=writers)
    assert sync.versions("k")[0].nbytes == 9000 * 8 + 7 * 4
    assert_same(sync.get("k/plain"), same["plain"])


def test_shards_that_claim_one_box_with_different_values_are_refused(store, device, pair):
    def claiming_all():
        return {"w": ts.LocalShard(torch.randn(30, 20, device=device), (0, 0), (30, 20))}

    sync.put_state_dict(claiming_all(), "k", writers=pair[0])
    with pytest.raises(ts.InvalidInput, match=r'"k".*entry "w".*ranks 0 and 1 both claim'):
        sync.put_state_dict(claiming_all(), "k", writers=pair[1])
    assert not sync.exists("k")


def test_publishers_of_one_box_are_refused_once_their_values_drift_apart(store, device, pair):
    tensors = [torch.ones(30, 20, device=device) for _ in pair]
    first, second = (
        sync.publisher("k", {"w": ts.LocalShard(each, (0, 0), (30, 20))}, writers=writers)
        for each, writers in zip(tensors, pair, strict=True)
    )
    for step in range(3):
        for tensor, publisher in zip(tensors, (first, second), strict=True):
            tensor.add_(1)
            publisher.publish(step)
    tensors[1].add_(1)
    first.publish(3)
    with pytest.raises(ts.InvalidInput, match="both claim"):
        second.publish(3)
    assert sync.versions("k")[-1].step == 2


@pytest.mark.parametrize("agents", [1, 2])
def test_a_restarted_job_never_completes_the_version_of_the_run_before(store, tmp_path, agents):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        *(sys.executable, "-m", "torch.distributed.run", f"--nnodes={agents}"),
        *(f"--nproc-per-node={2 // agents}", "--max-restarts=3", "--monitor-interval=0.1"),
        *("--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}", "--rdzv-id=job"),
        *("--local-addr=127.0.0.1", PROGRAMS / "restarted_job.py", tmp_path),
    ]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    jobs = [subprocess.Popen(command, env=environment) for _ in range(agents)]
    try:
        assert [job.wait(240) for job in jobs] == [0] * agents
    finally:
        for job in jobs:
            job.terminate()
    assert (tmp_path / "exists-after-rank-1").read_text() == "False"
    assert len(sync.versions("k")) == 1
    assert_holds(2)
