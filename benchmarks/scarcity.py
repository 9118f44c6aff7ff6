"""Syncs of dense-8b for a reader with only a read token, and where GPU memory is scarce."""

import multiprocessing
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median

import torch

from figures import Figure, milliseconds_of, print_figures
from services import serving, variables
from torchstore import sync
from weights import Weights
from workloads import WORKLOADS

_WORKLOAD = WORKLOADS["dense-8b"]
# As in the report of stalls.
_STEP_SECONDS = 0.69
_PREPARING_SECONDS = 12


def _read(pipe: Connection) -> None:
    weights = Weights(_WORKLOAD, writes=False)
    subscriber = sync.subscriber("policy", weights.tensors)
    pipe.send(None)
    while (round_ := pipe.recv()) is not None:
        pipe.send(milliseconds_of(subscriber.update))
        pipe.send(weights.hold(round_))


@contextmanager
def _reader(**environment: str) -> Iterator[Callable[[int], float]]:
    """Gives what loads and checks a round in another process, and says how long the load took."""
    spawning = multiprocessing.get_context("spawn")
    ours, theirs = spawning.Pipe()
    with variables(**environment):
        (process := spawning.Process(target=_read, args=[theirs], daemon=True)).start()
    theirs.close()

    def load(round_: int) -> float:
        ours.send(round_)
        taken: float = ours.recv()
        if not ours.recv():
            raise RuntimeError("the reader's bytes differ")
        return taken

    ours.recv()
    yield load
    ours.send(None)
    process.join()


def _with_tokens(weights: Weights, rounds: int) -> Iterator[Figure]:
    tokens = {role: secrets.token_hex(16) for role in ("read", "write", "admin")}
    with tempfile.TemporaryDirectory() as folder:
        for role, token in tokens.items():
            Path(folder, role).write_text(token)
        with (
            serving("--memory=32Gi", f"--tokens={folder}"),
            variables(TORCHSTORE_TOKEN=tokens["write"]),
            _reader() as trusted,
            _reader(TORCHSTORE_TOKEN=tokens["read"]) as guarded,
        ):
            times = []
            for round_ in range(2 + rounds):
                weights.fill(round_)
                sync.put_state_dict(weights.tensors, "policy")
                times.append((trusted(round_), guarded(round_)))
    pinned, read_only = map(median, zip(*times[2:], strict=True))
    yield Figure("A load from host memory, with a write token", pinned, "ms")
    yield Figure("With a read token", read_only, "ms", 1.1 * pinned)


def _syncs(weights: Weights, rounds: int, copies: int) -> list[float]:
    size = copies * _WORKLOAD.nbytes + (128 << 20)
    with serving("--memory=64Gi", f"--gpu-memory={size}"), _reader() as load:
        publisher, times = sync.publisher("policy", weights.tensors), []
        time.sleep(_PREPARING_SECONDS)
        for round_ in range(1 + rounds):
            weights.fill(round_)
            time.sleep(_STEP_SECONDS)
            times.append(milliseconds_of(publisher.publish) + load(round_))
    return times[1:]


def _with_room_once(weights: Weights, rounds: int) -> Iterator[Figure]:
    fast, once = median(_syncs(weights, rounds, 2)), _syncs(weights, rounds, 1)
    yield Figure("A sync after a step, with gpu_memory for the model twice", fast, "ms")
    yield Figure("With room for it once", median(once), "ms")
    yield Figure("The slowest of those", max(once), "ms", 2 * fast)


def _offer(pipe: Connection) -> None:
    weights = Weights(_WORKLOAD)
    publisher = sync.publisher("policy", weights.tensors, direct_rdma=True)
    pipe.send(None)
    while (round_ := pipe.recv()) is not None:
        sync.retract("policy")
        weights.fill(round_)
        pipe.send(milliseconds_of(publisher.publish))


def _expandable(rounds: int) -> Iterator[Figure]:
    spawning = multiprocessing.get_context("spawn")
    ours, theirs = spawning.Pipe()
    with serving("--memory=64Mi"), _reader() as load:
        with variables(PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True"):
            (writer := spawning.Process(target=_offer, args=[theirs], daemon=True)).start()
        theirs.close()
        ours.recv()
        free, times = torch.cuda.mem_get_info()[0], []
        for round_ in range(2 + rounds):
            ours.send(round_)
            times.append(ours.recv() + load(round_))
        taken = free - torch.cuda.mem_get_info()[0]
        ours.send(None)
        writer.join()
    yield Figure("A direct sync from expandable_segments", median(times[2:]), "ms")
    yield Figure("The GPU memory that it adds", taken / 1e6, "MB", 1000)


def _figures(rounds: int) -> Iterator[Figure]:
    yield from _expandable(rounds)
    weights = Weights(_WORKLOAD)
    yield from _with_tokens(weights, rounds)
    yield from _with_room_once(weights, rounds)


def report(rounds: int) -> None:
    print_figures(f"dense-8b on one {torch.cuda.get_device_name()}", _figures(rounds))
