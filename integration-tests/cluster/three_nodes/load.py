"""A client that puts and gets while something happens to its store."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import torch
from kube import until

from torchstore import sync

WEIGHTS = torch.rand(6 << 20)


@contextlib.contextmanager
def under_load(*refusals):
    """Only puts may fail, and only with those errors. No acknowledged one may be lost."""
    done, acknowledged = threading.Event(), {}

    def load():
        while not done.wait(1):
            key, fresh = f"busy.{len(acknowledged)}", torch.rand(1 << 13)
            with contextlib.suppress(*refusals):
                sync.put(key, fresh)
                acknowledged[key] = fresh
            assert key not in acknowledged or torch.equal(sync.get(key), fresh)
            assert torch.equal(sync.get("kept"), WEIGHTS)

    def await_puts():
        so_far = len(acknowledged)
        until(lambda: loading.result() if loading.done() else len(acknowledged) > so_far + 2)

    with ThreadPoolExecutor() as pool:
        loading = pool.submit(load)
        try:
            await_puts()
            yield await_puts
            await_puts()
        finally:
            done.set()
        loading.result()
    for key, value in acknowledged.items():
        assert torch.equal(sync.get(key), value)
    sync.delete_batch(list(acknowledged))
