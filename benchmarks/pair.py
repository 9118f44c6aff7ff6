"""Times one contender between two processes."""

import multiprocessing
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

from contenders import Contender
from footprint import status_mebibytes
from workloads import Weights, finish_gpu_work

# Long enough for a reader to be waiting when the clock starts, as an inference rank would be.
_HEAD_START_SECONDS = 0.02


@dataclass
class Timings:
    seconds: list[float] = field(default_factory=list)
    publish_seconds: list[float] = field(default_factory=list)
    client_mebibytes: float = 0
    """The most that either process's own memory grew, once it had its tensors."""


def _side(contender: Contender, writes: bool, parent: Connection, peer: Connection) -> None:
    weights = Weights(contender.workload)
    weights.fill(-1)
    weights.hold(-1)
    before = status_mebibytes("RssAnon")
    step = (contender.writer if writes else contender.reader)(weights.tensors, peer)
    while (round_ := parent.recv()) is not None:
        if writes:
            contender.before_change()
            weights.fill(round_)
        parent.send("ready")
        parent.recv()
        began = time.monotonic()
        step()
        finish_gpu_work()
        ended = time.monotonic()
        parent.send((began, ended, status_mebibytes("RssAnon") - before))
        if not writes:
            contender.before_check(weights.tensors)
            parent.send(weights.hold(round_))


def measure(contender: Contender, rounds: int, between_rounds: Callable[[], object]) -> Timings:
    """The clock is the system's, from the writer's call until the reader's tensors are ready."""
    context = multiprocessing.get_context("spawn")
    timings = Timings()
    with contender.running():
        (writer, writers_end), (reader, readers_end), peers = (context.Pipe() for _ in range(3))
        processes = [
            context.Process(target=_side, args=(contender, writes, end, peer))
            for writes, end, peer in zip(
                (True, False), (writers_end, readers_end), peers, strict=True
            )
        ]
        for process in processes:
            process.start()
        for end in (writers_end, readers_end, *peers):
            end.close()
        try:
            for round_ in range(rounds):
                _run_round(writer, reader, round_, timings)
                between_rounds()
            for side, process in zip((reader, writer), processes[::-1], strict=True):
                side.send(None)
                process.join()
        finally:
            for process in processes:
                process.kill()
    return timings


def _run_round(writer: Connection, reader: Connection, round_: int, timings: Timings) -> None:
    for side in (writer, reader):
        side.send(round_)
        side.recv()
    reader.send("go")
    time.sleep(_HEAD_START_SECONDS)
    writer.send("go")
    began, published, writers_growth = writer.recv()
    _, ready, readers_growth = reader.recv()
    if not reader.recv():
        raise RuntimeError(f"the reader's bytes differ from the writer's in round {round_}")
    timings.seconds.append(ready - began)
    timings.publish_seconds.append(published - began)
    timings.client_mebibytes = max(timings.client_mebibytes, writers_growth, readers_growth)
