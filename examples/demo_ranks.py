"""Starts the demo's processes, and notices when one fails. Nothing here uses the store."""

import multiprocessing
import os
import signal
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from multiprocessing.synchronize import Barrier
from typing import Any

import torch
import torch.distributed as dist

RANKS = 2
_STEP_TIMEOUT_SECONDS = 600


class DemoError(Exception):
    """A failure whose message is all that the user needs."""


@dataclass(frozen=True)
class Rank:
    """One process's place in the demo. Each role is a torch.distributed job of its own."""

    role: str
    index: int
    barrier: Barrier
    parent: Connection

    @property
    def name(self) -> str:
        return f"{self.role} {self.index}"

    @property
    def device(self) -> torch.device:
        return torch.device("cuda:0" if torch.cuda.is_available() else "cpu")

    def wait_for_all(self) -> None:
        """Returns once the ranks of all roles are here, with no work left on the GPU."""
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.barrier.wait()

    def send(self, message: object) -> None:
        self.parent.send(message)


class Children:
    """The parent's side of the ranks."""

    def __init__(self, processes: Mapping[Connection, BaseProcess]) -> None:
        self._processes = processes

    def receive(self) -> list[Any]:
        """The next message of each rank, in order. Raises as soon as any rank fails."""
        messages: dict[Connection, object] = {}
        while pending := [pipe for pipe in self._processes if pipe not in messages]:
            sentinels = [process.sentinel for process in self._processes.values()]
            ready = wait([*pending, *sentinels], _STEP_TIMEOUT_SECONDS)
            if not ready:
                names = ", ".join(self._processes[pipe].name for pipe in pending)
                raise DemoError(f"no word from {names} in {_STEP_TIMEOUT_SECONDS} s")
            for pipe, process in self._processes.items():
                if process.sentinel in ready:
                    raise self._death_of(process)
                if pipe in ready:
                    try:
                        messages[pipe] = message = pipe.recv()
                    except (EOFError, OSError):
                        raise self._death_of(process) from None
                    if isinstance(message, DemoError):
                        raise self._cause_of(message)
        return [messages[pipe] for pipe in self._processes]

    def _cause_of(self, error: DemoError) -> DemoError:
        """A rank's death also fails its peer's collective, and that news may come first."""
        processes = {process.sentinel: process for process in self._processes.values()}
        dead = wait(list(processes), timeout=0.5)
        return next((self._death_of(processes[each]) for each in processes if each in dead), error)

    @staticmethod
    def _death_of(process: BaseProcess) -> DemoError:
        process.join(timeout=5)
        code = process.exitcode or 0
        cause = f"signal {-code}" if code < 0 else f"exit status {code}"
        return DemoError(f"{process.name} died with {cause}")


@contextmanager
def spawn(roles: Mapping[str, Callable[..., None]], *args: object) -> Iterator[Children]:
    """Runs `work(rank, *args)` on RANKS processes for each role, until the block ends."""
    # The ranks then share one import of PyTorch.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "torch.distributed.fsdp", "torchstore"])
    barrier = context.Barrier(len(roles) * RANKS)
    processes: dict[Connection, BaseProcess] = {}
    with tempfile.TemporaryDirectory(prefix="torchstore-demo-") as folder:
        try:
            for role, work in roles.items():
                for index in range(RANKS):
                    ours, theirs = context.Pipe()
                    rank = Rank(role, index, barrier, theirs)
                    process = context.Process(
                        target=_run_rank, args=(rank, folder, work, args), name=rank.name
                    )
                    process.start()
                    processes[ours] = process
                    theirs.close()
            yield Children(processes)
        finally:
            for started in processes.values():
                started.kill()
            for started in processes.values():
                started.join()


def _run_rank(rank: Rank, folder: str, work: Callable[..., None], args: Sequence[object]) -> None:
    """Never returns: the parent ends its ranks, so it can take any other exit for a death."""

    def exit_with_parent() -> None:
        with suppress(EOFError, OSError):
            rank.parent.recv()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    watcher = threading.Thread(target=exit_with_parent, daemon=True)
    watcher.start()
    try:
        # The parent has already downloaded the model.
        os.environ.update(GLOO_SOCKET_IFNAME="lo", HF_HUB_OFFLINE="1")
        # Logits are equal only if every rank splits its sums among as many threads.
        torch.set_num_threads(max(1, min(4, len(os.sched_getaffinity(0)) // (2 * RANKS))))
        if torch.cuda.is_available():
            # Otherwise DeviceMesh would pick a GPU by rank.
            torch.cuda.set_device(rank.device)
            torch.cuda.init()
        rendezvous = f"file://{folder}/{rank.role}"
        dist.init_process_group("gloo", rendezvous, rank=rank.index, world_size=RANKS)
        work(rank, *args)
    except Exception:
        rank.send(DemoError(f"{rank.name} failed:\n{traceback.format_exc().rstrip()}"))
    watcher.join()
