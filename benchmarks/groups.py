"""A group's signals, reductions and sends between two processes, beside gloo and bare CUDA."""

import asyncio
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing

import torchstore as ts
from figures import Figure, print_figures
from torchstore import sync
from torchstore._copy import cuda
from torchstore._mesh.region import GpuBlock
from weights import finish_gpu_work

Work = Callable[[int], object]
"""Does that many repeats."""

_SMALL = 1024
_LARGE_BYTES = 256 << 20


def _each(step: Callable[[], object]) -> Work:
    def work(count: int) -> None:
        for _ in range(count):
            step()

    return work


def _timed(works: list[Work], count: int, rounds: int) -> list[float]:
    """The microseconds of one repeat of each. They take turns, so that all see the same noise."""
    seconds: list[list[float]] = [[] for _ in works]
    for _ in range(1 + rounds):
        for work, its in zip(works, seconds, strict=True):
            dist.barrier()
            began = time.perf_counter()
            work(count)
            finish_gpu_work()
            its.append(time.perf_counter() - began)
    return [median(its[1:]) / count * 1e6 for its in seconds]


def _ping_pong(rank: int, give: Callable[[int], object], take: Callable[[int], object]) -> Work:
    first, second = (take, give) if rank else (give, take)
    done = 0

    def work(count: int) -> None:
        nonlocal done
        for number in range(done + 1, done + count + 1):
            first(number)
            second(number)
        done += count

    return work


def _signals(buffer: sync.SymmetricBuffer, source: torch.Tensor | None) -> Work:
    rank = buffer.group.rank
    return _ping_pong(
        rank,
        lambda number: buffer.put_with_signal(source, 1 - rank, number),
        lambda number: buffer.wait_for_signal(1 - rank, number),
    )


def _check(holds: object) -> None:
    if not holds:
        raise RuntimeError("a rank's bytes differ")


def _on_the_host(group: sync.Group, count: int, rounds: int) -> Iterator[Figure]:
    rank, peer = group.rank, 1 - group.rank
    own, got, buffer = torch.full((2,), 1.0 + rank), torch.zeros(2), group.empty(2)
    by_gloo = _ping_pong(rank, lambda _: dist.send(own, peer), lambda _: dist.recv(got, peer))
    sent = _ping_pong(rank, lambda _: group.send(own, peer), lambda _: group.recv(got, peer))
    gloo, signal, send = _timed([by_gloo, _signals(buffer, own), sent], count, rounds)
    _check(buffer.tensor.eq(1 + peer).all() and got.eq(1 + peer).all())
    yield Figure("A round trip of 8 bytes by gloo's send and recv", gloo, "µs")
    yield Figure("The same by signals", signal, "µs", gloo / 3)
    yield Figure("The same by `send` and `recv`", send, "µs")

    loop = asyncio.new_event_loop()
    awaited = loop.run_until_complete(ts.group("awaited", rank, 2))
    small = torch.zeros(_SMALL)

    async def reduce(count: int) -> None:
        for _ in range(count):
            await awaited.all_reduce(small)

    works = [_each(lambda: dist.all_reduce(small)), _each(lambda: group.all_reduce(small))]
    works.append(lambda count: loop.run_until_complete(reduce(count)))
    gloo, blocking, coroutine = _timed(works, count, rounds)
    _check(group.all_reduce(small + rank + 1).eq(3).all())
    yield Figure("An all-reduce of 4 KiB by gloo", gloo, "µs")
    yield Figure("The same by `all_reduce`", blocking, "µs", gloo / 3)
    yield Figure("The same, awaited", coroutine, "µs", gloo / 3)


def _bare_signals(rank: int) -> Work:
    """Each rank's word lies on the GPU, and the other writes it through CUDA IPC."""
    driver, block = cuda.driver(), GpuBlock(8, 0)
    driver.cuMemsetD8(block.address, 0, 8)
    handles: list[Any] = [None, None]
    dist.all_gather_object(handles, cuda.export_allocation(block.address, 0)[2])
    theirs = cuda.Opened(handles[1 - rank], 0)
    return _ping_pong(
        rank,
        lambda number: driver.cuStreamWriteValue64(0, theirs.address, number, 0),
        lambda number: driver.cuStreamWaitValue64(0, block.address, number, 0),
    )


def _on_the_gpu(group: sync.Group, count: int, rounds: int) -> Iterator[Figure]:
    rank, name = group.rank, torch.cuda.get_device_name()
    signals = _signals(group.empty(1, device="cuda"), None)
    bare, signal = _timed([_bare_signals(rank), signals], count, rounds)
    yield Figure(f"A round trip of bare stream operations, on one {name}", bare, "µs")
    yield Figure("The same by signals", signal, "µs", 3 * bare)

    own = torch.full((_LARGE_BYTES,), 1 + rank, dtype=torch.uint8, device="cuda")
    other = torch.empty_like(own)
    copy = _each(lambda: rank or other.copy_(own))
    send = _each(lambda: group.recv(own, 0) if rank else group.send(own, 1, "cuda-ipc"))
    limit, sent = _timed([copy, send], 50, rounds)
    _check(own.eq(1).all())
    yield Figure("One device copy of 256 MiB", limit, "µs")
    yield Figure("The same by `send` over `cuda-ipc`", sent, "µs", 1.5 * limit)


def _rank(rank: int, folder: str, count: int, rounds: int) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    with sync.group("blocking", rank, 2) as group:
        figures = list(_on_the_host(group, count, rounds))
        if torch.cuda.is_available():
            figures += _on_the_gpu(group, count, rounds)
    if rank == 0:
        print_figures("groups", figures)
    dist.destroy_process_group()


def report(rounds: int, count: int = 2000) -> None:
    sync.initialize()
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_rank, (folder, count, rounds), nprocs=2)  # type: ignore[attr-defined, no-untyped-call]
    sync.shutdown()
