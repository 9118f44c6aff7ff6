"""What the hardware takes to read and write as many bytes as a sync does, in flat blocks."""

import ctypes
import os
import socket
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from ucx_limit import perftest_bytes_per_second
from weights import finish_gpu_work
from workloads import Workload

# As many as the client copies with.
THREADS = min(len(os.sched_getaffinity(0)), 8)
# Far larger than any cache. The contenders need the rest of the memory.
_HOST_BLOCK_BYTES = 1 << 30
_GPU_BLOCK_BYTES = 2 << 30
# Below this size memmove writes through the cache, at half the speed. By default it can be 192 MiB.
TUNABLES = f"glibc.cpu.x86_non_temporal_threshold={64 << 20}"

Move = Callable[[Any, Any], object]
"""Copies one block to another of the same size."""


def _memmove() -> Move:
    pool = ThreadPoolExecutor(THREADS)

    def move(source: Any, target: Any) -> None:
        share = len(source) // THREADS
        starts = (
            [each.ctypes.data + n * share for n in range(THREADS)] for each in (target, source)
        )
        list(pool.map(ctypes.memmove, *starts, [share] * THREADS))

    return move


def _sockets() -> Move:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        pairs = [
            (socket.create_connection(listener.getsockname()), listener.accept()[0])
            for _ in range(THREADS)
        ]
    pool = ThreadPoolExecutor(2 * THREADS)

    def move(source: Any, target: Any) -> None:
        moves: list[Future[Any]] = []
        shares = (np.array_split(each, THREADS) for each in (source, target))
        for (sender, receiver), sent, received in zip(pairs, *shares, strict=True):
            moves.append(pool.submit(sender.sendall, sent.data))
            moves.append(pool.submit(_receive, receiver, received.data))
        for each in moves:
            each.result()

    return move


def _receive(receiver: socket.socket, target: memoryview) -> None:
    while target:
        target = target[receiver.recv_into(target, 0, socket.MSG_WAITALL) :]


def _gpu_copy(source: Any, target: Any) -> None:
    target.copy_(source, non_blocking=True)


def _copies(workload: Workload) -> tuple[float, float]:
    """How often the writers and the readers copy the model. A cast reads twice what it writes."""
    written = 0 if workload.direct else 1.5 if workload.casts else 1
    return written, 0 if workload.views else 1 if workload.reshards else workload.readers


def name_of(workload: Workload) -> str:
    if workload.transport == "ucx":
        return "ucx_perftest's gets, there and back"
    if workload.transport == "tcp":
        return "a memmove, then sockets" if workload.writer_is_near else "sockets, there and back"
    if workload.device == "cpu":
        return f"{sum(_copies(workload)):g} x a memmove"
    if workload.transport == "shm":
        return "pinned copies, out and back"
    return f"{sum(_copies(workload)):g} x a device copy"


class Limit:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._blocks: list[Any]
        self._moves: list[Move]
        if workload.device == "cpu":
            # NumPy asks for huge pages, which makes these buffers faster than any tensor's.
            size = min(workload.nbytes, _HOST_BLOCK_BYTES)
            self._blocks = [np.ones(size, np.uint8) for _ in range(2)]
            far = _memmove() if workload.transport == "shm" else _sockets()
            self._moves = [_memmove() if workload.writer_is_near else far, far]
        else:
            here = torch.randint(256, (_GPU_BLOCK_BYTES,), dtype=torch.uint8, device="cuda")
            there = here.cpu().pin_memory() if workload.transport == "shm" else here.clone()
            self._blocks, self._moves = [here, there], [_gpu_copy] * 2

    def measure(self) -> float:
        workload, blocks = self._workload, self._blocks
        if workload.transport == "ucx":
            return 2 * workload.nbytes / perftest_bytes_per_second()
        sizes = [int(copies * workload.nbytes) for copies in _copies(workload)]
        ways = zip(self._moves, sizes, (blocks, blocks[::-1]), strict=True)
        finish_gpu_work()
        began = time.monotonic()
        for move, nbytes, (source, target) in ways:
            for left in range(nbytes, 0, -len(source)):
                move(source[:left], target[:left])
        finish_gpu_work()
        return time.monotonic() - began
