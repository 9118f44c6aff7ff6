"""The ucx transport through a store. With no RDMA device it runs over UCX's TCP."""

import asyncio
import contextlib
import functools
import gc
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time

import psutil
import pytest
import torch

import torchstore as ts
from harness.checks import MIB, assert_same, eventually, listeners
from harness.processes import CONTEXT, Child, around_volume_call, run
from harness.server import Server
from harness.ucx import filled, needs_the_holder, needs_ucx, this_worker
from torchstore import sync
from torchstore._transports.ucx import buffers, library
from torchstore._transports.ucx.worker import Worker
from torchstore.transport.types import TensorSlice

pytestmark = needs_ucx


@pytest.fixture(autouse=True)
def _forced(_own_environment, monkeypatch):
    monkeypatch.setenv("TORCHSTORE_TRANSPORT", "ucx")


def columns(shape, start, count):
    return TensorSlice((0, start), (0,), shape, (shape[0], count), (1,))


@contextlib.contextmanager
def counting(method):
    calls = []
    with around_volume_call(method, before=lambda: calls.append(method)):
        yield calls


@pytest.fixture
def gets(monkeypatch):
    """The sizes of the gets that this process makes."""
    sizes, real = [], Worker.get

    def get(self, moves, *arguments):
        sizes.extend(move.nbytes for move in moves)
        real(self, moves, *arguments)

    monkeypatch.setattr(Worker, "get", get)
    return sizes


@contextlib.contextmanager
def not_local(server):
    path = server.socket()
    hidden = path.rename(path.with_name("hidden"))
    try:
        yield
    finally:
        hidden.rename(path)


def test_long_rows_are_got_and_short_ones_are_packed_by_the_holder(store, gets):
    source = torch.randn(8, 256 * 1024)
    sync.put("k", source)
    for count, expected_gets, transfers in ((100_000, 8, 0), (10_000, 8, 0), (100, 0, 1)):
        gets.clear()
        with counting("Transfer") as calls:
            loaded = sync.get("k", None, columns(source.shape, 5, count))
        assert_same(loaded, source[:, 5 : 5 + count])
        assert (gets, len(calls)) == ([4 * count] * expected_gets, transfers)


def test_small_neighbours_come_in_one_get_and_others_bytes_stay(store, gets):
    source = {f"{n}": torch.randn(n % 7 + 100) for n in range(1000)}
    sync.put_state_dict(source, "k")
    gets.clear()
    torch.testing.assert_close(sync.get_state_dict("k"), source, rtol=0, atol=0)
    assert len(gets) == 1
    gets.clear()
    some = {name: torch.zeros_like(source[name]) for name in list(source)[::2]}
    sync.get_state_dict("k", some, strict="subset")
    torch.testing.assert_close(some, {name: source[name] for name in some}, rtol=0, atol=0)
    assert sum(gets) <= sum(tensor.nbytes + 64 for tensor in some.values())


def test_only_a_remote_reader_confirms_and_it_does_so_once(store):
    sync.put_state_dict({"a": filled(1), "b": torch.ones(10)}, "k")
    with counting("Confirm") as calls:
        sync.get_state_dict("k")
        assert not calls
        ts.reset_client()
        with not_local(store):
            sync.get_state_dict("k")
        assert len(calls) == 1


@needs_the_holder
def test_a_frozen_volume_gives_a_timeout_and_writes_nothing_once_it_resumes(store):
    source, target = {"w": filled(1, 32)}, {"w": filled(0, 32)}
    sync.put_state_dict(source, "k")
    staged = sync.subscriber("k", target).prefetch()
    with store.suspended(), pytest.raises(ts.DeadlineExceeded):
        staged.apply(timeout=0.3)
    assert sync.get("k/w").min() == 1
    assert target["w"].max() == 0


def test_a_buffer_whose_transfer_failed_is_not_used_again(store):
    source, target = torch.ones(4096, 64), torch.zeros(4096, 32)
    sync.put("k", source)
    sync.get("k", target.clone(), columns(source.shape, 0, 32))
    before = list(buffers._own.value.idle)
    with contextlib.ExitStack() as frozen:
        freezing = around_volume_call("Transfer", lambda: frozen.enter_context(store.suspended()))
        with freezing, pytest.raises(ts.DeadlineExceeded):
            sync.get("k", target, columns(source.shape, 0, 32), timeout=4)
    assert buffers._own.value.idle == before[:-1]
    assert sync.get("k", None, columns(source.shape, 0, 32)).min() == 1
    assert target.max() == 0


@needs_the_holder
def test_a_cancelled_task_does_not_wait_for_a_frozen_volume(store):
    sync.put("k", filled(1, 32))
    target = filled(0, 32)

    async def cancel_at(moment, start, is_under_way):
        is_frozen = threading.Event()
        with contextlib.ExitStack() as frozen:
            with moment(lambda: (frozen.enter_context(store.suspended()), is_frozen.set())):
                task = asyncio.create_task(start())
                await asyncio.to_thread(eventually, lambda: is_frozen.is_set() and is_under_way())
            task.cancel()
            await asyncio.wait([task], timeout=20)
            assert task.cancelled()

    def once_leased(action):
        return around_volume_call("Lease", after=action)

    def is_getting():
        return any(each.batches for each in list(this_worker()._progress._endpoints.values()))

    asyncio.run(cancel_at(once_leased, lambda: ts.get("k", target), is_getting))
    assert sync.get("k").min() == 1
    assert target.max() == 0

    def exposed():
        return (target.data_ptr(), target.nbytes) in list(this_worker()._wire._exposed.values())

    asyncio.run(
        cancel_at(
            functools.partial(around_volume_call, "Transfer"), lambda: ts.put("k", target), exposed
        )
    )
    assert not exposed()
    assert sync.get("k").min() == 1


def copy_for_ever(pipe):
    tensor = torch.ones(2048, 2048)

    def loop(call):
        while True:
            call()
            pipe.send(None)

    halves = columns(tensor.shape, 0, 1024)
    for call in (lambda: sync.put("mine", tensor), lambda: sync.get("k", None, halves)):
        threading.Thread(target=loop, args=(call,), daemon=True).start()
    loop(lambda: sync.get("k", tensor.clone()))


def test_clients_that_are_killed_mid_copy_do_not_harm_the_volume(store):
    source = torch.randn(2048, 2048)
    sync.put("k", source)
    for _ in range(4):
        ours, theirs = CONTEXT.Pipe()
        with Child(copy_for_ever, theirs):
            for _ in range(6):
                ours.recv_bytes()
        assert_same(sync.get("k"), source)
    sync.delete_batch(["mine"])


def test_the_progress_thread_sleeps_when_idle(store):
    sync.put("k", filled(1))
    sync.get("k")
    status = f"/proc/self/task/{this_worker()._progress._thread.native_id}/schedstat"

    def stays_asleep():
        with open(status) as before, open(status) as after:
            ran = before.read()
            time.sleep(0.2)
            return after.read() == ran

    eventually(stays_asleep)


@needs_the_holder
def test_ucx_starts_late_listens_on_loopback_alone_and_survives_junk(monkeypatch):
    with Server("16Mi") as server:
        monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
        pid = server.process.pid
        others = listeners(pid)
        assert not any("libucp" in each.path for each in psutil.Process(pid).memory_maps())
        sync.put("k", filled(1, 4))
        ports = listeners(pid) - others
        assert {port.ip for port in ports | listeners(os.getpid())} == {"127.0.0.1"}
        assert ports
        for port in ports:
            for junk in (b"GET / HTTP/1.1\r\n\r\n", bytes(100), random.Random(0).randbytes(MIB)):
                with (
                    socket.create_connection(port, timeout=60) as connection,
                    contextlib.suppress(ConnectionError),
                ):
                    connection.sendall(junk)
                    assert connection.recv(1) == b""
            with socket.create_connection(port) as silent:
                silent.sendall(b"abc")
                sync.put("k", filled(2, 4))
                assert sync.get("k").min() == 2


def fork_after_ucx_has_started():
    sync.put("k", filled(1))
    if (pid := os.fork()) == 0:
        try:
            signal.alarm(60)
            with pytest.raises(ts.TransportUnavailable, match=r"fork.*spawn"):
                sync.get("k")
            gc.collect()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0
    assert sync.get("k").min() == 1


def test_a_forked_child_is_refused_and_its_parent_goes_on(store):
    run(fork_after_ucx_has_started)


PROGRAM = """
import os, re, threading, torch, torchstore as ts
from torchstore._transports.ucx import worker

def caught():
    mask = int(re.search(r"SigCgt:\\s*(\\w+)", open("/proc/self/status").read())[1], 16)
    return mask & (1 << 31) - 1

signals = caught()
ts.sync.exists("k")
if not worker.has_rdma():
    assert "libucp" not in open("/proc/self/maps").read()
try:
    ts.sync.put("k", torch.ones(1 << 22))
except ts.TransportUnavailable as error:
    print(error)
    del os.environ["TORCHSTORE_TRANSPORT"]
    ts.sync.put("k", torch.ones(1 << 22))
assert ts.sync.get("k").min() == 1
assert caught() == signals
assert os.system("env | grep -q UCX_HANDLE_ERRORS")
"""


def run_program(**environment):
    command = [sys.executable, "-c", PROGRAM]
    ended = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return ended


def test_a_program_keeps_its_signals_and_its_output_and_exits_cleanly(store):
    ended = run_program(UCX_LOG_LEVEL="info")
    assert ended.stdout == ""
    assert "UCX  INFO" in ended.stderr
    assert not any(level in ended.stderr for level in ("UCX  ERROR", "Traceback"))


def test_a_client_whose_ucx_cannot_be_loaded_loses_only_this_transport(store, tmp_path):
    (tmp_path / "libucp.so.0").touch()
    (tmp_path / "nixl_cu13.libs").mkdir()
    (tmp_path / "nixl_cu13.libs/libucp-0").touch()
    ended = run_program(LD_LIBRARY_PATH=str(tmp_path), PYTHONPATH=str(tmp_path))
    assert "ucx is forced, but this process cannot load UCX" in ended.stdout
    assert str(tmp_path) in ended.stdout


def test_the_extras_ucx_does_not_abort_a_volume_that_has_an_old_one(store, tmp_path):
    if library.load() >= 116:
        pytest.skip("this host's UCX is not that old")
    (tmp_path / "libucp.so.0").touch()
    assert "needs the same version" in run_program(LD_LIBRARY_PATH=str(tmp_path)).stdout


def test_a_volume_whose_ucx_cannot_be_loaded_loses_only_this_transport(tmp_path, monkeypatch):
    (tmp_path / "libucp.so.0").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    with Server("16Mi") as server:
        monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
        with pytest.raises(ts.TransportUnavailable, match="on the volume, UCX cannot be loaded"):
            sync.put("k", filled(1, 4))
        monkeypatch.delenv("TORCHSTORE_TRANSPORT")
        sync.put("k", filled(1, 4))
        assert sync.get("k").min() == 1


@pytest.mark.gpu
def test_a_piece_in_gpu_memory_is_read_whole_and_by_columns(store, monkeypatch):
    source = torch.randn(4096, 2048, device="cuda")
    with monkeypatch.context() as patch:
        patch.setenv("TORCHSTORE_TRANSPORT", "cuda-ipc")
        sync.put("k", source)
    read = ts.stats()["ucx"]["bytes_read"]
    assert_same(sync.get("k", torch.zeros_like(source)), source)
    assert_same(sync.get("k", None, columns(source.shape, 512, 1024)), source[:, 512:1536])
    assert ts.stats()["ucx"]["bytes_read"] - read == source.nbytes * 3 // 2
