"""What the demo's ranks measure, how it is checked, and the table that shows it."""

import hashlib
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from demo_ranks import DemoError

import torchstore as ts


@dataclass
class Transfer:
    """One rank's store call. The times are on a clock that all processes share."""

    start: float = 0.0
    end: float = 0.0
    bytes_by_transport: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Report:
    """One rank's step. It reaches the parent by a pipe, so the checks do not rely on the store."""

    rank: str
    step: int | None
    transfer: Transfer
    weights: dict[str, str]
    """The digest of each whole tensor."""
    logits: str
    """The digest of the model's output for an input that all ranks share."""
    loss: float = 0.0


@contextmanager
def measured() -> Iterator[Transfer]:
    """Times the block, and counts the bytes that it moves."""
    before = _bytes_moved()
    transfer = Transfer(start=time.monotonic())
    yield transfer
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    transfer.end = time.monotonic()
    transfer.bytes_by_transport = _bytes_moved() - before


def _bytes_moved() -> Counter[str]:
    return Counter(
        {name: each["bytes_read"] + each["bytes_written"] for name, each in ts.stats().items()}
    )


def digest(tensor: torch.Tensor) -> str:
    """Differs if the dtype, the shape or any bit does."""
    data = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data
    return f"{tensor.dtype} {list(tensor.shape)} {hashlib.sha256(data).hexdigest()}"


def digests(tensors: Iterable[tuple[str, torch.Tensor]]) -> dict[str, str]:
    return {name: digest(tensor) for name, tensor in tensors}


def check(step: int, reports: Sequence[Report]) -> None:
    """Raises unless every rank holds this step, with the first one's weights and logits."""
    expected, *others = reports
    for report in others:
        if report.step != step:
            raise DemoError(f"step {step}: {report.rank} loaded step {report.step} instead")
        names = sorted(expected.weights.keys() | report.weights.keys())
        if wrong := [n for n in names if expected.weights.get(n) != report.weights.get(n)]:
            raise DemoError(
                f"step {step}: {report.rank} differs from {expected.rank} in {len(wrong)} of "
                f'{len(names)} tensors, first in "{wrong[0]}"'
            )
        if report.logits != expected.logits:
            raise DemoError(
                f"step {step}: {report.rank} has the weights of {expected.rank} but other logits"
            )


HEADER = (
    f"{'':13}{' publish ':-^24}  {' load ':-^24}\n"
    f"step    loss {'MB':>8}{'ms':>8}{'GB/s':>8}  {'MB':>8}{'ms':>8}{'GB/s':>8}"
    "  transport  bits   logits"
)


def row(step: int, trainers: Sequence[Report], readers: Sequence[Report]) -> str:
    """The table's line for a step that has passed `check`."""
    loss = sum(report.loss for report in trainers) / len(trainers)
    used = {name for each in (*trainers, *readers) for name in each.transfer.bytes_by_transport}
    return (
        f"{step:4} {loss:7.3f} {_speed(trainers)}  {_speed(readers)}"
        f"  {'+'.join(sorted(used)):9}  equal  equal"
    )


def _speed(reports: Sequence[Report]) -> str:
    """The bytes of all these ranks, over the time from the first start to the last end."""
    transfers = [report.transfer for report in reports]
    size_bytes = sum(each.bytes_by_transport.total() for each in transfers)
    seconds = max(each.end for each in transfers) - min(each.start for each in transfers)
    return f"{size_bytes / 1e6:8.1f}{seconds * 1e3:8.1f}{size_bytes / seconds / 1e9:8.2f}"
