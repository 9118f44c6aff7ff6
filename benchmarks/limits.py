"""What the hardware takes to move a workload's bytes as one flat block, as often as a sync does."""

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
from workloads import Workload, finish_gpu_work

# As many as the client copies with.
THREADS = min(len(os.sched_getaffinity(0)), 8)
_BLOCK_BYTES = 2 << 30


def _memmoves(nbytes: int) -> Callable[[], None]:
    # NumPy asks for huge pages, which makes these buffers faster than any tensor's.
    buffers = [np.ones(nbytes, np.uint8) for _ in range(2)]
    share = nbytes // THREADS
    pool = ThreadPoolExecutor(THREADS)

    def run() -> None:
        for ends in (buffers, buffers[::-1]):
            starts = ([each.ctypes.data + n * share for n in range(THREADS)] for each in ends)
            list(pool.map(ctypes.memmove, *starts, [share] * THREADS))

    return run


def _sockets(nbytes: int) -> Callable[[], None]:
    buffers = [np.ones(nbytes, np.uint8) for _ in range(2)]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        pairs = [
            (socket.create_connection(listener.getsockname()), listener.accept()[0])
            for _ in range(THREADS)
        ]
    pool = ThreadPoolExecutor(2 * THREADS)

    def run() -> None:
        for ends in (buffers, buffers[::-1]):
            moves: list[Future[Any]] = []
            shares = (np.array_split(each, THREADS) for each in ends)
            for (sender, receiver), source, target in zip(pairs, *shares, strict=True):
                moves.append(pool.submit(sender.sendall, source.data))
                moves.append(pool.submit(_receive, receiver, target.data))
            for move in moves:
                move.result()

    return run


def _receive(receiver: socket.socket, target: memoryview) -> None:
    while target:
        target = target[receiver.recv_into(target, 0, socket.MSG_WAITALL) :]


def _gpu_copies(nbytes: int, through_host: bool, passes: int) -> Callable[[], None]:
    """In blocks far larger than the GPU's cache, as the contenders need most of its memory."""
    here = torch.randint(256, (_BLOCK_BYTES,), dtype=torch.uint8, device="cuda")
    there = here.cpu().pin_memory() if through_host else here.clone()
    sizes = [min(_BLOCK_BYTES, nbytes - start) for start in range(0, nbytes, _BLOCK_BYTES)]

    def run() -> None:
        for source, target in ((here, there), (there, here))[:passes]:
            for size in sizes:
                target[:size].copy_(source[:size], non_blocking=True)

    return run


class Limit:
    def __init__(self, workload: Workload) -> None:
        self.seconds: list[float] = []
        self._workload = workload
        self._run: Callable[[], object] = bool
        if workload.transport == "ucx":
            self.name = "ucx_perftest's gets, there and back"
        elif workload.transport == "tcp":
            self.name = f"{THREADS} plain sockets, there and back"
            self._run = _sockets(workload.nbytes)
        elif workload.direct:
            self.name = "one flat device copy"
            self._run = _gpu_copies(workload.nbytes, through_host=False, passes=1)
        elif workload.device == "cpu":
            self.name = f"two flat memmoves on {THREADS} threads"
            self._run = _memmoves(workload.nbytes)
        else:
            through_host = workload.transport == "shm"
            self.name = "pinned copies there and back" if through_host else "two flat device copies"
            self._run = _gpu_copies(workload.nbytes, through_host, passes=2)

    def measure(self) -> None:
        if self._workload.transport == "ucx":
            self.seconds.append(2 * self._workload.nbytes / perftest_bytes_per_second())
            return
        finish_gpu_work()
        began = time.monotonic()
        self._run()
        finish_gpu_work()
        self.seconds.append(time.monotonic() - began)

    def release(self) -> None:
        del self._run
        torch.cuda.empty_cache()
