"""One writer's or reader's process in a trial."""

import pickle
import time
from collections.abc import Callable
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any, NamedTuple

import torch

from contenders.base import Contender, Sample, Side, Step
from footprint import status_mebibytes
from limits import THREADS
from weights import Weights, finish_gpu_work


class Lap(NamedTuple):
    began: float
    ended: float
    grown_mebibytes: float
    call_seconds: list[float]


def address(folder: Path, name: object) -> str:
    return str(folder / f"{name}.pipe")


def run(contender: Contender, writes: bool, rank: int) -> None:
    with Client(address(contender.folder, "trial")) as trial:
        others = _meet(contender, writes, rank, trial)
        workload = contender.workload
        # PyTorch's threads spin, so the processes that work at one time share out the cores.
        torch.set_num_threads(max(1, THREADS // (workload.writers if writes else workload.readers)))
        contender.connect(writes, rank)
        weights = Weights(workload, writes, rank, contender.empty)
        weights.fill(-1)
        side = Side(writes, rank, weights.tensors, weights.boxes, others)
        before = status_mebibytes("RssAnon")
        calls: list[float] = []
        samples: list[Sample] = []
        if workload.one_by_one:
            step = _one_by_one(contender, side, calls)
        elif workload.batch:
            step = _queued(contender, side, samples)
        else:
            step = (contender.writer if writes else contender.reader)(side)
        while (round_ := trial.recv()) is not None:
            side.round = round_
            calls.clear()
            contender.before_round(side)
            if writes:
                weights.fill(round_)
            trial.send("ready")
            trial.recv()
            began = time.monotonic()
            step()
            finish_gpu_work()
            ended = time.monotonic()
            trial.send(Lap(began, ended, status_mebibytes("RssAnon") - before, calls))
            if not writes:
                # Once every reader is done, so as not to take their cores.
                trial.recv()
                while samples:
                    sample = samples.pop()
                    side.tensors[sample["name"]].copy_(sample["tokens"])
                if not (workload.one_by_one or workload.batch):
                    contender.before_check(side)
                trial.send(weights.hold(round_))


def _meet(contender: Contender, writes: bool, rank: int, trial: Connection) -> list[Connection]:
    """Connects each writer to each reader, in the order of their ranks."""
    workload, folder = contender.workload, contender.folder
    if writes:
        trial.send((writes, rank))
        trial.recv()
        readers = [Client(address(folder, n)) for n in range(workload.readers)]
        for reader in readers:
            reader.send(rank)
        return readers
    with Listener(address(folder, rank), backlog=workload.writers) as listener:
        trial.send((writes, rank))
        trial.recv()
        return sorted((listener.accept() for _ in range(workload.writers)), key=Connection.recv)


def _queued(contender: Contender, side: Side, taken: list[Sample]) -> Step:
    samples = [{"name": name, "tokens": each, "reward": 0.5} for name, each in side.tensors.items()]
    size = contender.workload.batch

    def write() -> None:
        for start in range(0, len(samples), size):
            contender.put_many(samples[start : start + size], side)

    def read() -> None:
        while len(taken) < len(samples):
            taken.extend(contender.take_many(side))

    return write if side.writes else read


def _one_by_one(contender: Contender, side: Side, calls: list[float]) -> Step:
    def timed(call: Callable[..., Any], *arguments: object) -> Any:
        began = time.perf_counter()
        result = call(*arguments)
        calls.append(time.perf_counter() - began)
        return result

    def write() -> None:
        entries = side.tensors.items()
        handles = [timed(contender.put_one, f"{side.round}.{n}", each) for n, each in entries]
        # A pipe's own pickling would move tensors into shared memory.
        side.tell(pickle.dumps(handles))

    def read() -> None:
        handles = pickle.loads(side.hear()[0])
        for handle, tensor in zip(handles, side.tensors.values(), strict=True):
            tensor.copy_(timed(contender.get_one, handle))

    return write if side.writes else read
