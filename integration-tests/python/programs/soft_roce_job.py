"""Runs where there is an RDMA device, with no transport forced. It prints a line for each check."""

import asyncio
import os
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torchstore as ts
from harness.checks import MIB, assert_same, eventually, listeners
from harness.processes import around_volume_call
from harness.server import Server
from torchstore import sync
from torchstore.transport.types import TensorSlice

BEGAN = time.monotonic()


def passed(check):
    print(f"passed: {check} ({time.monotonic() - BEGAN:.0f} s)", flush=True)


def moved():
    counts = {name: (c["bytes_written"], c["bytes_read"]) for name, c in ts.stats().items()}
    return {name: pair for name, pair in counts.items() if any(pair)}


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


def check(server):
    ports = listeners(server.process.pid)
    source = {"large": torch.randn(1024, 1024), "small": torch.randn(64, 100)}
    nbytes = sum(tensor.nbytes for tensor in source.values())
    sync.put_state_dict(source, "k")
    assert moved() == {"ucx": (nbytes, 0)}
    passed("a put chooses ucx")

    with not_by_transfer():
        loaded = sync.get_state_dict("k")
    torch.testing.assert_close(loaded, source, rtol=0, atol=0)
    assert moved() == {"ucx": (nbytes, nbytes)}
    passed("a contiguous read")

    columns = TensorSlice((0, 256), (0,), (1024, 1024), (1024, 256), (1,))
    assert_same(sync.get("k/large", None, columns), source["large"][:, 256:512])
    assert moved() == {"ucx": (nbytes, nbytes + MIB)}
    passed("a column read")

    assert listeners(server.process.pid) == ports
    assert not listeners(os.getpid())
    passed("UCX listens on no TCP port")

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


# The guest's /tmp is read-only, so the server has no place for a token of its own.
os.environ["TORCHSTORE_TOKEN"] = secrets.token_hex()
with Server("32Mi") as server:
    os.environ["TORCHSTORE_ADDRESS"] = server.address
    server.socket().unlink()  # As on another host.
    try:
        check(server)
    except BaseException:
        print(server.log.read_text())
        raise
