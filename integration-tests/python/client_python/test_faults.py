"""Processes that die, fork or stop at the worst moment."""

import gc
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import psutil
import pytest
import torch
from torch.utils.data import DataLoader

import torchstore as ts
from harness.checks import MIB, eventually
from harness.processes import CONTEXT, Child, around_volume_call, run
from harness.server import Server, arena_bytes, suspended
from torchstore import sync
from torchstore._net import forks
from torchstore._net.rpc import RpcClient


def filled(value, device="cpu", mebibytes=8):
    return torch.full((mebibytes * MIB,), value, dtype=torch.uint8, device=device)


def stop_here(pipe, message=None):
    pipe.send(message)
    threading.Event().wait()


def stop_before_sealing(pipe, device, writers=None):
    with around_volume_call("Seal", before=lambda: stop_here(pipe)):
        sync.put("k", filled(9, device), writers=writers, step=1)


def stop_while_reading(pipe, device):
    with around_volume_call("Lease", after=lambda: stop_here(pipe)):
        sync.get("k", filled(0, device))


def assert_all_memory_is_free(device):
    sync.delete_batch(["k"])
    sync.put("k", filled(1, device, 16), timeout=60)
    assert sync.get("k").min() == 1


@pytest.mark.parametrize("victim", [stop_before_sealing, stop_while_reading])
def test_killed_clients_leak_nothing(small_store, device, victim):
    for number in range(5):
        sync.put("k", filled(number, device), timeout=60)
        ours, theirs = CONTEXT.Pipe()
        with Child(victim, theirs, device):
            ours.recv()
        assert sync.get("k").max() == number
    assert_all_memory_is_free(device)


def test_the_late_rank_of_a_killed_writer_gets_an_error(small_store, pair):
    ours, theirs = CONTEXT.Pipe()
    with Child(stop_before_sealing, theirs, "cpu", pair[0]):
        ours.recv()

    def is_dropped():
        with pytest.raises(KeyError) as missing:
            sync.get("k")
        return "partially" not in str(missing.value)

    eventually(is_dropped)
    with pytest.raises(ts.PutAborted, match="rank 0 died"):
        sync.put("k", filled(9), writers=pair[1], step=1)


def test_a_killed_volume_gives_errors_and_its_memory_back(device, monkeypatch):
    port = 0
    for number in range(2):
        with Server("16Mi", port=port) as server:
            port = server.port
            monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
            sync.put("k", filled(number, device))
            assert sync.get("k", filled(99, device)).max() == number
            killing = around_volume_call("Reserve", after=server.kill)
            with killing, pytest.raises(ts.Unavailable):
                sync.put("k", filled(99, device), timeout=3)
    eventually(lambda: gc.collect() is not None and arena_bytes(os.getpid()) == 0)


def test_a_view_outlives_its_killed_volume(monkeypatch):
    with Server("16Mi") as server:
        monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
        sync.put("k", filled(5))
        with sync.view("k") as tensor:
            server.kill()
            assert tensor.min() == 5


def stop_with_live_workers(pipe, device):
    sync.put("k", filled(1, device))
    batches = iter(DataLoader(range(100), num_workers=2, multiprocessing_context="fork"))
    next(batches)
    workers = [child.pid for child in psutil.Process().children()]
    with around_volume_call("Seal", before=lambda: stop_here(pipe, workers)):
        sync.put("k", filled(9, device))


def test_a_killed_writers_space_is_freed_while_its_dataloader_workers_live(small_store, device):
    ours, theirs = CONTEXT.Pipe()
    with Child(stop_with_live_workers, theirs, device) as writer:
        workers = ours.recv()
        # Stopped, they cannot notice that their parent has gone.
        with suspended(workers[0]), suspended(workers[1]):
            writer.kill()
            assert arena_bytes(workers[0]) == 0
            assert_all_memory_is_free(device)


def in_fork(function):
    pid = os.fork()
    if pid == 0:
        try:
            signal.alarm(60)
            function()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0


def fork_between_calls():
    mine = {"w": filled(1)}
    publisher = sync.publisher("k", mine)
    for value in range(2, 12):
        publisher.publish()
        sync.get_state_dict("k", mine)
        in_fork(lambda value=value: (mine["w"].fill_(value), publisher.publish(), sync.get("k")))
        assert sync.get("k/w").min() == value


def test_a_child_forked_between_calls_works(store):
    run(fork_between_calls)


def fork_during_a_short_call(method):
    entered, awaited, forked = threading.Event(), threading.Event(), threading.Event()
    real_method, real_persist, real_wait = (
        RpcClient._method,
        RpcClient._persist,
        forks._gate.changed.wait,
    )

    def held_until_awaited(self, called, *arguments):
        if called.path.endswith(f"/{method}"):
            entered.set()
            awaited.wait(20)
        return real_method(self, called, *arguments)

    def idle_until_forked(*arguments, **options):
        # A child that is forked while this thread is inside PyTorch may hang there.
        reply = real_persist(*arguments, **options)
        if entered.is_set() and threading.current_thread() is not threading.main_thread():
            forked.wait(20)
        return reply

    def noted_wait(timeout):
        awaited.set()
        return real_wait(timeout)

    def read():
        assert sync.keys() == ["k"]
        assert sync.get("k").min() == 1

    forks._BRIEF_WAIT_SECONDS = 60
    forks._gate.changed.wait = noted_wait
    RpcClient._method, RpcClient._persist = held_until_awaited, idle_until_forked
    os.register_at_fork(after_in_parent=forked.set, after_in_child=forked.set)
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(read)
        assert entered.wait(60)
        in_fork(read)
        assert awaited.is_set()
        reading.result()


@pytest.mark.parametrize("method", ["ListKeys", "GetBlobs"], ids=["one reply", "a stream"])
def test_a_fork_waits_for_a_short_call_and_then_both_processes_work(store, method):
    sync.put("k", filled(1))
    run(fork_during_a_short_call, method)


def fork_during_a_wait():
    def refused():
        with pytest.raises(ts.Unsupported, match=r"forked.*spawn"):
            sync.exists("k")

    sync.exists("k")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(sync.wait, "k", timeout=60)
        eventually(lambda: forks._gate.calls > forks._gate.brief_calls)
        sync.exists("k")  # The wait's request has then left.
        in_fork(refused)
        assert sync.put("k", 1) == waiting.result().version


def test_a_child_forked_during_a_call_gets_a_clear_error_and_its_parent_goes_on(store):
    run(fork_during_a_wait)


def test_a_put_into_a_suspended_volume_does_not_succeed_until_it_resumes(small_store, device):
    reserved, go = threading.Event(), threading.Event()
    with (
        ThreadPoolExecutor() as pool,
        around_volume_call("Reserve", after=lambda: (reserved.set(), go.wait())),
    ):
        waiting = pool.submit(sync.wait, "k", timeout=60)
        putting = pool.submit(sync.put, "k", filled(3, device))
        reserved.wait(60)
        with small_store.suspended():
            go.set()
            assert not wait([waiting, putting], timeout=0.5).done
        assert waiting.result().version == putting.result()
    assert sync.get("k").min() == 3


def suspend_while_reading(device):
    with around_volume_call("Lease", after=lambda: os.kill(os.getpid(), signal.SIGSTOP)):
        return sync.get("k", filled(0, device, 4)).unique().tolist()


def test_a_suspended_reader_keeps_its_version_while_the_key_is_overwritten(small_store, device):
    sync.put("k", filled(1, device, 4))
    with Child(suspend_while_reading, device) as reader:
        eventually(lambda: psutil.Process(reader.pid).status() == psutil.STATUS_STOPPED)
        for value in range(2, 12):
            sync.put("k", filled(value, device, 4))
        os.kill(reader.pid, signal.SIGCONT)
        assert reader.result() == [1]


def test_a_frozen_store_gives_a_timeout(store):
    sync.put("k", 1)
    with store.suspended(), pytest.raises(ts.DeadlineExceeded, match='"k"') as caught:
        sync.get("k", timeout=0.3)
    assert caught.value.retryable
    assert not caught.value.destination_dirty


def test_an_error_says_when_the_destination_was_touched(monkeypatch):
    with Server("16Mi") as server:
        monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
        monkeypatch.setenv("TORCHSTORE_TRANSPORT", "grpc")
        sync.put("k", filled(1, mebibytes=16))
        with around_volume_call("Read", after=server.kill), pytest.raises(ts.Unavailable) as caught:
            sync.get("k", filled(0, mebibytes=16))
    assert caught.value.destination_dirty


def test_a_wait_on_a_replaced_store_raises_once(monkeypatch):
    mine = {"w": torch.zeros(2)}
    with Server("16Mi") as server:
        monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
        subscriber = sync.subscriber("k", mine)
        for _ in range(3):
            loaded = sync.put_state_dict({"w": torch.ones(2)}, "k")
        subscriber.update()
        sync.wait("k")
    with Server("16Mi", port=server.port):
        sync.put_state_dict({"w": torch.full((2,), 2.0)}, "k")
        with pytest.raises(ts.StoreReplaced):
            sync.wait("k", after=loaded, timeout=30)
        with pytest.raises(ts.StoreReplaced):
            subscriber.update(timeout=30)
        assert subscriber.update(timeout=30) == sync.wait("k")
        assert mine["w"].tolist() == [2, 2]
