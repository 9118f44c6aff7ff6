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


def _gpu_copies(nbytes: int, through_host: bool) -> Callable[[], None]:
    """In blocks far larger than the GPU's cache, as the contenders need most of its memory."""
    here = torch.randint(256, (_BLOCK_BYTES,), dtype=torch.uint8, device="cuda")
    there = here.cpu().pin_memory() if through_host else here.clone()
    sizes = [min(_BLOCK_BYTES, nbytes - start) for start in range(0, nbytes, _BLOCK_BYTES)]

    def run() -> None:
        for source, target in ((here, there), (there, here)):
            for size in sizes:
                target[:size].copy_(source[:size], non_blocking=True)

    return run


class Limit:
    def __init__(self, workload: Workload) -> None:
        if workload.device == "cpu":
            self.name = f"two flat memmoves on {THREADS} threads"
            self._run = _memmoves(workload.nbytes)
        else:
            through_host = workload.transport == "shm"
            self.name = "pinned copies there and back" if through_host else "two flat device copies"
            self._run = _gpu_copies(workload.nbytes, through_host)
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
