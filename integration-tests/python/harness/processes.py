"""Runs test functions in other processes, alone or as ranks of a process group."""

import contextlib
import multiprocessing.connection
import os
import tempfile
import traceback
from datetime import timedelta

import torch
import torch.distributed as dist

from torchstore._net.session import HolderSession

# Children of a server that has imported PyTorch start in milliseconds, with nothing else inherited.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    ["torch._dynamo", "torch.distributed.fsdp", "torchstore", "psutil", "pytest"]
)


def _main(environment, pipe, function, arguments):
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    torch.set_num_threads(1)
    try:
        pipe.send((True, function(*arguments)))
    except BaseException:
        pipe.send((False, traceback.format_exc()))


class Child:
    def __init__(self, function, *arguments):
        self._pipe, theirs = CONTEXT.Pipe(duplex=False)
        self.process = CONTEXT.Process(
            target=_main, args=(dict(os.environ), theirs, function, arguments)
        )
        self.process.start()
        self.pid = self.process.pid
        theirs.close()

    def result(self, join=True):
        succeeded, value = self._pipe.recv()
        assert succeeded, value
        if join:
            self.process.join()
        return value

    def kill(self):
        self.process.kill()
        self.process.join()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._pipe.close()


def run(function, *arguments):
    with Child(function, *arguments) as child:
        return child.result()


def _rank(rank, size, file, function, arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    if torch.cuda.is_available():
        torch.cuda.set_device(0)
    dist.init_process_group("gloo", f"file://{file}", timedelta(seconds=120), size, rank)
    result = function(rank, *arguments)
    dist.barrier()
    dist.destroy_process_group()
    return result


def run_ranks(size, function, *arguments):
    """Calls function(rank, *arguments) on each rank, and fails as soon as one does."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        children = [
            stack.enter_context(Child(_rank, rank, size, f"{folder}/store", function, arguments))
            for rank in range(size)
        ]
        return results_of(children)


def results_of(children):
    """Fails as soon as one of them does."""
    waiting, results = {child._pipe: child for child in children}, {}
    while waiting:
        for pipe in multiprocessing.connection.wait(waiting):
            results[waiting[pipe]] = waiting[pipe].result(join=False)
            del waiting[pipe]
    for child in children:
        child.process.join()
    return [results[child] for child in children]


@contextlib.contextmanager
def around_volume_call(method, before=lambda: None, after=lambda: None):
    """Lets a test act at an exact point of a put or a get."""
    real = HolderSession.ask

    def ask(self, called, *arguments, **options):
        if called.path.endswith(f"/{method}"):
            before()
        reply = real(self, called, *arguments, **options)
        if called.path.endswith(f"/{method}"):
            after()
        return reply

    HolderSession.ask = ask
    try:
        yield
    finally:
        HolderSession.ask = real
