"""What the tests of groups share."""

import contextlib
import uuid
from pathlib import Path

import pytest
import torch

from harness.processes import Child, results_of
from torchstore import sync

GPU = pytest.mark.gpu
DEVICES = ["cpu", pytest.param("cuda", marks=GPU)]


def values(seed, *shape, device="cpu", dtype=torch.float32):
    """Small whole numbers, which add up exactly in any order."""
    drawn = torch.randint(-8, 8, shape, generator=torch.Generator().manual_seed(seed))
    return drawn.to(device, dtype)


def as_rank(name, rank, size, options, function, arguments):
    return function(sync.group(name, rank, size, **options), *arguments)


@contextlib.contextmanager
def started(size, function, *arguments, **options):
    """Children that each call function(group, *arguments)."""
    name = uuid.uuid4().hex
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(Child(as_rank, name, rank, size, options, function, arguments))
            for rank in range(size)
        ]


def in_group(size, function, *arguments, **options):
    with started(size, function, *arguments, **options) as children:
        return results_of(children)


def mapped_bytes():
    lines = Path("/proc/self/maps").read_text().splitlines()
    ranges = [line.split()[0].split("-") for line in lines if "memfd:torchstore-group" in line]
    return sum(int(end, 16) - int(start, 16) for start, end in ranges)
