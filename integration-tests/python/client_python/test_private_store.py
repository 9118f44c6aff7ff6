"""Stores that initialize() starts."""

import asyncio
import multiprocessing
import os
import signal
import tempfile
import threading

import psutil
import pytest
import torch
from torch.distributed.tensor import DTensor, Shard, init_device_mesh

import torchstore as ts
from harness.checks import MIB, eventually, listeners
from harness.processes import CONTEXT, Child, run, run_ranks
from torchstore import sync
from torchstore._call import Call
from torchstore._net import directory


def put_a_function():
    sync.put("k", lambda: 42)


def own_and_share():
    asyncio.run(ts.initialize(memory="64Mi"))
    sync.initialize(memory="64Mi")
    with pytest.raises(ts.InvalidInput, match="other settings"):
        sync.initialize(memory="1Gi")
    for method in ("spawn", "fork"):
        child = multiprocessing.get_context(method).Process(target=put_a_function)
        child.start()
        child.join()
        assert sync.get("k")() == 42
        sync.delete("k")
    (store,) = (child for child in psutil.Process().children() if child.name() == "java")
    sync.shutdown()
    assert not store.is_running()
    with pytest.raises(ts.Unavailable, match=r"no store named.*initialize"):
        sync.get("k")


@pytest.fixture(autouse=True)
def _own_temporary_folder(tmp_path, monkeypatch):
    """Keeps the user's own private stores out of sight."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)


def test_the_owners_other_processes_find_the_store_and_may_load_any_object():
    run(own_and_share)


def own_and_fork(pipe):
    sync.initialize()
    (store,) = psutil.Process().children()
    if not (orphan := os.fork()):
        threading.Event().wait()
    pipe.send((store.pid, orphan))
    threading.Event().wait()


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_store_ends_with_its_killed_owner_though_a_forked_child_lives_on():
    ours, theirs = CONTEXT.Pipe()
    with Child(own_and_fork, theirs) as owner:
        store, orphan = ours.recv()
        os.kill(owner.pid, signal.SIGKILL)
        try:
            eventually(lambda: has_ended(store))
        finally:
            os.kill(orphan, signal.SIGKILL)


def own_until_told(pipe):
    sync.initialize(memory="64Mi")
    pipe.send(None)
    pipe.recv()
    sync.shutdown()


def read_when_told(pipe):
    while pipe.recv():
        try:
            pipe.send(sync.get("k"))
        except ts.Unavailable as refusal:
            pipe.send(str(refusal))


def own_and_outlast_a_reader():
    ours, theirs = CONTEXT.Pipe()
    reader = multiprocessing.get_context("fork").Process(target=read_when_told, args=(theirs,))
    reader.start()

    def read():
        ours.send(True)
        return ours.recv()

    try:
        for value in ("first", "restarted"):
            sync.initialize(memory="64Mi")
            sync.put("k", value)
            assert read() == value
            sync.shutdown()
            assert "is another job's" in read()
    finally:
        reader.kill()


def test_a_worker_follows_its_own_jobs_store_and_never_turns_to_anothers():
    sync.initialize(memory="64Mi")
    sync.put("k", "another job's")
    run(own_and_outlast_a_reader)


def test_an_offers_port_closes_once_its_store_is_found_gone():
    ours, theirs = CONTEXT.Pipe()
    before = listeners(os.getpid())
    with Child(own_until_told, theirs) as owner:
        ours.recv()
        sync.put_state_dict({"w": torch.ones(MIB)}, "k", direct_rdma=True)
        (port,) = listeners(os.getpid()) - before
        ours.send(None)
        owner.result()
    with pytest.raises(ts.Unavailable, match="no store named"):
        sync.exists("k")
    eventually(lambda: port not in listeners(os.getpid()), seconds=20)


def test_initialize_and_shutdown_leave_a_shared_store_running(store):
    sync.initialize()
    sync.put("k", 1)
    sync.shutdown()
    assert sync.get("k") == 1


def test_a_size_that_is_none_is_refused_with_the_cause():
    with pytest.raises(ts.InvalidInput, match='"lots" is not a size'):
        sync.initialize(memory="lots")


class ByEnvironment(ts.TorchStoreStrategy):
    @classmethod
    def get_client_id(cls):
        return os.environ["VOLUME"]


def volume_of_a_put(key):
    sync.put(key, torch.ones(MIB))
    return (
        directory.connection("torchstore").locate(key, None, Call(None)).pieces[0].holders[0].volume
    )


def test_strategies_choose_the_volume(monkeypatch):
    sync.initialize(3, ByEnvironment(), memory="64Mi")
    monkeypatch.setenv("VOLUME", "2")
    assert run(volume_of_a_put, "a") == "2"
    monkeypatch.setenv("VOLUME", "7")
    with pytest.raises(ts.InvalidInput, match=r'volume "7".*\[0, 1, 2\]'):
        sync.put("k", 1)
    sync.initialize(3, ts.LocalRankStrategy(), memory="64Mi")
    monkeypatch.setenv("LOCAL_RANK", "5")
    assert volume_of_a_put("b") == "2"
    sync.initialize(3, ts.ControllerStorageVolumes(), memory="64Mi")
    assert [volume_of_a_put(key) for key in "cd"] == ["0", "0"]
    sync.initialize(3, ts.HostStrategy(), memory="64Mi")
    assert volume_of_a_put("e") == "1"
    assert all(tensor.sum() == MIB for tensor in sync.get_batch(list("abcde")).values())


def share_two_stores_in_turn(rank):
    env = ts.spmd.SPMDEnv(rank, rank, 2, 2, "127.0.0.1", 1234)
    mesh = init_device_mesh("cpu", (2,))
    for _ in range(2):
        asyncio.run(ts.spmd.initialize(ts.LocalRankStrategy(), env=env))
        assert sync.keys() == []
        sync.put("k", DTensor.from_local(torch.tensor([float(rank)]), mesh, [Shard(0)]))
        sync.wait("k")
        assert sync.get("k").tolist() == [0.0, 1.0]
        torch.distributed.barrier()
        sync.shutdown()


def test_the_ranks_of_a_job_share_a_new_store_after_a_shutdown():
    run_ranks(2, share_two_stores_in_turn)


def test_the_torchrun_environment_is_checked(monkeypatch):
    for name, value in {
        "RANK": "5",
        "LOCAL_RANK": "1",
        "WORLD_SIZE": "8",
        "LOCAL_WORLD_SIZE": "4",
    }.items():
        monkeypatch.setenv(name, value)
    env = ts.spmd.SPMDEnv.from_env("127.0.0.1", 1234)
    assert (env.num_hosts, env.group_rank, env.master_port) == (2, 1, 1234)
    with pytest.raises(ts.DeadlineExceeded, match="first rank started no store"):
        sync.initialize_spmd(ts.HostStrategy(), env=env, rendezvous_timeout=0.1)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    with pytest.raises(ValueError, match="not divisible"):
        ts.spmd.SPMDEnv.from_env("127.0.0.1", 1234)
