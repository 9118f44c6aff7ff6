"""Buffers for copies that cannot go straight between a piece and tensors."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from torchstore._copy.gpu import GpuProgram
from torchstore._copy.host import HostProgram
from torchstore._copy.mapping import Mapping
from torchstore._copy.plan import HOST, Copies
from torchstore._limits import CHUNK_BYTES
from torchstore._process import PerProcess

BUFFER_BYTES = CHUNK_BYTES
_MOST_BUFFERS = 16


class _Pool:
    def __init__(self) -> None:
        self.tickets = threading.Semaphore(_MOST_BUFFERS)
        self.idle: list[Mapping] = []


_pool = PerProcess(_Pool)


@contextmanager
def buffer() -> Iterator[Mapping]:
    """Lends one buffer. They are few, so staging takes the same memory for any model."""
    pool = _pool.value
    with pool.tickets:
        try:
            lent = pool.idle.pop()
        except IndexError:
            lent = Mapping([(-1, 0, BUFFER_BYTES)], shared=True)
        try:
            yield lent
        finally:
            pool.idle.append(lent)


def run(families: Sequence[Copies], reading: bool, staged: Mapping) -> None:
    """Runs copies whose stored side has been placed in a buffer."""
    for device in {family.device for family in families}:
        there = [family for family in families if family.device == device]
        if device == HOST:
            HostProgram(there, reading)()
        else:
            staged.pin(device)
            GpuProgram(there, reading, device, stored_on_gpu=False)()
