"""soft_roce_job.py UCX DRIVER: runs beside two RDMA devices, and prints a line for each check.

No transport is forced. The volumes take UCX from the first folder. The second has the stand-in
driver, whose GPU no NIC can register.
"""

import asyncio
import multiprocessing
import os
import secrets
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
import torch

import torchstore as ts
from harness import commands, stand_in
from harness.checks import MIB, assert_same, eventually, listeners
from harness.monitoring import Scrape
from harness.processes import around_volume_call
from harness.server import Server, java_options
from torchstore import sync
from torchstore._transports.ucx import gets
from torchstore._transports.ucx.worker import Worker
from torchstore.transport.types import TensorSlice

BEGAN = time.monotonic()
TOKEN = secrets.token_hex()


def passed(check):
    print(f"passed: {check} ({time.monotonic() - BEGAN:.0f} s)", flush=True)


def moved():
    counts = {name: (c["bytes_written"], c["bytes_read"]) for name, c in ts.stats().items()}
    return {name: pair for name, pair in counts.items() if any(pair)}


def packets():
    counters = Path("/sys/class/infiniband").glob("rxe?/ports/1/hw_counters/sent_pkts")
    return torch.tensor([int(each.read_text()) for each in sorted(counters)])


def read_on_the_second_rail(pipe):
    os.environ["UCX_NET_DEVICES"] = "rxe1:1"
    os.environ["TORCHSTORE_ADDRESS"], expected = pipe.recv()
    before = packets()
    is_right = sync.get("k/large").sum().item() == expected
    pipe.send((is_right, moved(), (packets() - before).tolist()))


def use_a_gpu(pipe):
    stand_in.install(sys.argv[2])
    os.environ["TORCHSTORE_ADDRESS"], sockets = pipe.recv()
    source, connect = torch.randn(256, 1024), Worker.connect
    with within_reach(sockets):
        sync.put("on a GPU", source.to(0))
        sync.shutdown()

    def on_parted_rails(worker, *arguments):
        if worker.port:
            raise ts.Unavailable("no route")
        connect(worker, *arguments)

    for connecting in (connect, on_parted_rails):
        with mock.patch.object(Worker, "connect", connecting):
            target = sync.get("on a GPU", torch.zeros_like(source).to(0))
            if connecting is on_parted_rails:
                sync.get("k/large", torch.zeros(1024, 1024).to(0))
        pipe.send(
            (torch.equal(target.to("cpu"), source), moved(), ts.stats()["staging"]["fallbacks"])
        )
        sync.shutdown()


def move_sockets(folder, old, new):
    for socket in folder.glob(f"{old}-?"):
        socket.rename(folder / socket.name.replace(old, new))


@contextmanager
def within_reach(sockets):
    move_sockets(sockets, "hidden", "volume")
    yield
    move_sockets(sockets, "volume", "hidden")


def not_by_transfer():
    return around_volume_call("Transfer", before=lambda: pytest.fail("the volume took part"))


async def in_a_group(source):
    first, second = await asyncio.gather(
        *(ts.group("g", rank, 2, backend="ucx") for rank in (0, 1))
    )
    giver, taker = await asyncio.gather(first.empty(source.shape), second.empty(source.shape))
    giver.put_with_signal(source, 1, 1)
    taker.wait_for_signal(0, 1)
    assert_same(taker.tensor, source)
    _, got = await asyncio.gather(first.send(source, 1), second.recv(torch.zeros_like(source), 0))
    assert_same(got, source)


def check(server, sockets, other_reader, gpu_user):
    ports = listeners(server.process.pid)
    source = {"large": torch.randn(1024, 1024), "small": torch.randn(64, 100)}
    nbytes = sum(tensor.nbytes for tensor in source.values())
    sync.put_state_dict(source, "k")
    assert moved() == {"ucx": (nbytes, 0)}
    passed("a put chooses ucx")

    pulled = {"transport": "ucx", "direction": "in"}
    assert Scrape(server, TOKEN).sum("transfer_bytes_total", **pulled) == 2 * nbytes
    passed("a replica is pulled by it")

    before = packets()
    with not_by_transfer():
        loaded = sync.get_state_dict("k")
    by_device = packets() - before
    assert by_device.min() > by_device.sum() / 3, by_device
    torch.testing.assert_close(loaded, source, rtol=0, atol=0)
    assert moved() == {"ucx": (nbytes, nbytes)}
    passed("a contiguous read takes both devices")

    columns = TensorSlice((0, 256), (0,), (1024, 1024), (1024, 256), (1,))
    assert_same(sync.get("k/large", None, columns), source["large"][:, 256:512])
    assert moved() == {"ucx": (nbytes, nbytes + MIB)}
    passed("a column read")

    with mock.patch.object(gets, "_registered", side_effect=ts.TransportUnavailable("no")) as tried:
        assert_same(sync.get("k/large"), source["large"])
    assert tried.called
    assert moved() == {"ucx": (nbytes, nbytes + 5 * MIB), "staging": (4 * MIB, 0)}
    passed("a tensor that cannot be registered is staged")

    other_reader.send((server.address, source["large"].sum().item()))
    is_right, by_transport, (first, second) = other_reader.recv()
    assert (is_right, by_transport) == (True, {"ucx": (0, 4 * MIB)})
    assert first < second / 100
    passed("a reader with one device is served on its rail")

    gpu_user.send((server.address, sockets))
    assert gpu_user.recv() == (True, {"cuda-ipc": (MIB, 0), "ucx": (0, MIB)}, 0)
    assert Scrape(server, TOKEN).sum("transfer_bytes_total", **pulled) == 2 * nbytes + MIB
    passed("a GPU that no NIC can register is served and filled through pinned memory")
    assert gpu_user.recv() == (True, {"cuda-ipc": (MIB, 0), "ucx": (0, 6 * MIB)}, 1)
    passed("a GPU whose own port finds no way turns to all the ports, and not to tcp")

    assert listeners(server.process.pid) == ports
    assert not listeners(os.getpid())
    passed("UCX listens on no TCP port")

    own = {"LD_LIBRARY_PATH": "", "TORCHSTORE_JAVA_OPTIONS": java_options(server.folder)}
    findings = commands.result("doctor", "--timeout=4m", **own)["transports"]
    assert {"transport": "ucx", "result": "works", "detail": "", "remedy": ""} in findings, findings
    passed("the Java client puts and gets")

    target = {name: torch.zeros_like(tensor) for name, tensor in source.items()}
    staged = sync.subscriber("k", target).prefetch()
    with ThreadPoolExecutor() as pool:
        with server.suspended():
            assert not target["large"].any()
            applying = pool.submit(staged.apply)
            eventually(lambda: all(torch.equal(target[name], source[name]) for name in source))
            assert not applying.done(), "it must wait for the volume to confirm its lease"
        applying.result()
    passed("a read lands while the holder is stopped")

    asyncio.run(in_a_group(source["small"]))
    passed("a group puts and sends")

    # The first loses its endpoint, so the second must give up on a new one.
    both = [sync.subscriber("k", target).prefetch() for _ in range(2)]
    server.kill()
    for staged in both:
        with pytest.raises((ts.Unavailable, ts.DeadlineExceeded)):
            staged.apply(timeout=5)
    passed("a dead holder gives an error")


def forked(function):
    """It must come first, since UCX does not survive a fork."""
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(
        target=function, args=(theirs,), daemon=True
    ).start()
    theirs.close()
    return ours


# The guest's /tmp is read-only, so the server has no place for a token of its own.
os.environ["TORCHSTORE_TOKEN"] = TOKEN
os.environ["CUDA_VISIBLE_DEVICES"] = "0"
others = [forked(read_on_the_second_rail), forked(use_a_gpu)]
its_libraries = {
    "LD_LIBRARY_PATH": f"{sys.argv[1]}/lib:{sys.argv[1]}/lib/libibverbs:{sys.argv[2]}",
    "RDMAV_DRIVERS": "rxe",
}
with mock.patch.dict(os.environ, its_libraries):
    server = Server("32Mi", "--gpu-memory=4Mi", "--volumes=2", "--replication=2")
with server:
    os.environ["TORCHSTORE_ADDRESS"] = server.address
    sockets = server.socket().parent
    move_sockets(sockets, "volume", "hidden")  # As on another host.
    try:
        check(server, sockets, *others)
    except BaseException:
        print(server.log.read_text())
        raise
