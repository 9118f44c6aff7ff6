"""What a trial asks of a contender."""

import contextlib
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import torch

from weights import StateDict
from workloads import Box, Workload

Step = Callable[[], object]
Sample = dict[str, Any]


def _fail_with(process: BaseProcess) -> None:
    """The trial may be waiting for a process that will now never connect."""
    process.join()
    if process.exitcode:
        print(f"A writer or reader ended with status {process.exitcode}.", flush=True)
        os._exit(1)


@dataclass
class Side:
    """One writer or reader."""

    writes: bool
    rank: int
    tensors: StateDict
    boxes: dict[str, Box]
    others: list[Connection]
    """To each process of the other kind, for contenders that need to say when and where."""
    round: int = 0

    def tell(self, message: object) -> None:
        for other in self.others:
            other.send(message)

    def hear(self) -> list[Any]:
        return [other.recv() for other in self.others]


@dataclass
class Contender:
    """Is set up in the trial's process, and then copied to each writer and reader."""

    workload: Workload
    folder: Path
    notes: list[str] = field(default_factory=list)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        yield

    @contextlib.contextmanager
    def launched(self, programs: Sequence[Step]) -> Iterator[None]:
        """Runs each in a process of its own. The writers come first."""
        spawning = multiprocessing.get_context("spawn")
        processes = [spawning.Process(target=each, daemon=True) for each in programs]
        for process in processes:
            process.start()
            threading.Thread(target=_fail_with, args=[process], daemon=True).start()
        yield
        for process in processes:
            process.join()

    def connect(self, writes: bool, rank: int) -> None:
        """Off the clock, before the process has its tensors."""

    def empty(self, shape: Sequence[int], dtype: torch.dtype, device: str) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=device)

    def writer(self, side: Side) -> Step:
        raise NotImplementedError

    def reader(self, side: Side) -> Step:
        raise NotImplementedError

    def put_one(self, key: str, tensor: torch.Tensor) -> object:
        """Returns what `get_one` needs."""
        raise NotImplementedError

    def get_one(self, handle: Any) -> torch.Tensor:
        raise NotImplementedError

    def put_many(self, samples: list[Sample], side: Side) -> None:
        raise NotImplementedError

    def take_many(self, side: Side) -> list[Sample]:
        """Waits for some, and leaves none of them in the queue."""
        raise NotImplementedError

    def before_round(self, side: Side) -> None:
        """Off the clock, before the writer's tensors get their next values."""

    def before_check(self, side: Side) -> None:
        """Off the clock, before the reader's tensors are compared."""
