"""What the hardware takes to move a workload's bytes twice, as one flat block."""

import ctypes
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from workloads import Workload, finish_gpu_work

# As many as the client copies with.
THREADS = min(len(os.sched_getaffinity(0)), 8)
_PINNED_BYTES = 1 << 30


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


def _device_copies(nbytes: int) -> Callable[[], None]:
    a, b = (torch.randint(256, (nbytes,), dtype=torch.uint8, device="cuda") for _ in range(2))

    def run() -> None:
        b.copy_(a)
        a.copy_(b)

    return run


def _pinned_copies(nbytes: int) -> Callable[[], None]:
    chunks = torch.randint(256, (nbytes,), dtype=torch.uint8, device="cuda").split(_PINNED_BYTES)
    pinned = torch.empty(_PINNED_BYTES, dtype=torch.uint8, pin_memory=True)

    def run() -> None:
        for chunk in chunks:
            pinned[: len(chunk)].copy_(chunk, non_blocking=True)
        for chunk in chunks:
            chunk.copy_(pinned[: len(chunk)], non_blocking=True)

    return run


class Limit:
    def __init__(self, workload: Workload) -> None:
        if workload.device == "cpu":
            self.name, make = f"two flat memmoves on {THREADS} threads", _memmoves
        elif workload.transport == "cuda-ipc":
            self.name, make = "two flat device copies", _device_copies
        else:
            self.name, make = "pinned copies to the host and back", _pinned_copies
        self._run = make(workload.nbytes)
        self.seconds: list[float] = []

    def measure(self) -> None:
        finish_gpu_work()
        began = time.monotonic()
        self._run()
        finish_gpu_work()
        self.seconds.append(time.monotonic() - began)

    def release(self) -> None:
        del self._run
        torch.cuda.empty_cache()
