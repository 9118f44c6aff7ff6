"""Comparisons and measurements that tests share."""

import contextlib
import threading
import time
from pathlib import Path

import psutil
import torch

MIB = 1 << 20


def eventually(condition, seconds=60):
    """A costly condition is asked less often, so that it leaves the cores to what it waits for."""
    first = asked = time.monotonic()
    while not (result := condition()):
        now = time.monotonic()
        assert now < first + seconds, "the condition never held"
        time.sleep(0.01 + min(8 * (now - asked), (now - first) / 4, 0.5))
        asked = time.monotonic()
    return result


def bits(tensor):
    dense = tensor.detach().resolve_conj().resolve_neg().contiguous().reshape(-1)
    return dense.as_strided(dense.shape, (1,)).view(torch.uint8).cpu()


def assert_same(actual, expected):
    """Bit for bit, in any dtype and on any device."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert torch.equal(bits(actual), bits(expected))


def listeners(pid):
    connections = psutil.Process(pid).net_connections("tcp")
    return {each.laddr for each in connections if each.status == psutil.CONN_LISTEN}


def status_bytes(field, pid="self"):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


@contextlib.contextmanager
def spending_at_most(nbytes):
    """Bounds the growth of this process's own memory, on the host and on the GPU."""
    start = peak = status_bytes("RssAnon")
    done = threading.Event()

    def watch():
        nonlocal peak
        while not done.wait(0.005):
            peak = max(peak, status_bytes("RssAnon"))

    on_gpu = torch.cuda.is_initialized()
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
        gpu_start = torch.cuda.memory_allocated()
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    assert max(peak, status_bytes("RssAnon")) - start <= nbytes
    if on_gpu:
        assert torch.cuda.max_memory_allocated() - gpu_start <= nbytes
