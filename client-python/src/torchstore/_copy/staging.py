"""Buffers for copies that cannot go straight between a piece and tensors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from torchstore._copy.families import HOST, CopyFamily
from torchstore._copy.gpu import GpuProgram
from torchstore._copy.host import HostProgram
from torchstore._copy.mapping import Mapping
from torchstore._limits import CHUNK_BYTES
from torchstore._process import PerProcess

BUFFER_BYTES = CHUNK_BYTES

_idle: PerProcess[list[Mapping]] = PerProcess(list)


@contextmanager
def buffer() -> Iterator[Mapping]:
    """Lends one buffer. A thread has one at a time, whatever the model's size."""
    idle = _idle.value
    try:
        lent = idle.pop()
    except IndexError:
        lent = Mapping([(-1, 0, BUFFER_BYTES)], shared=True)
    try:
        yield lent
    finally:
        idle.append(lent)


def programs(
    families: Sequence[CopyFamily], reading: bool, staged: Mapping
) -> Iterator[Callable[[], None]]:
    """One for each device, for copies whose stored side has been placed in a buffer."""
    for device in {family.device for family in families}:
        there = [family for family in families if family.device == device]
        if device == HOST:
            yield HostProgram(there, reading)
        else:
            staged.pin(device)
            yield GpuProgram(there, reading, device, stored_on_gpu=False)


def run(families: Sequence[CopyFamily], reading: bool, staged: Mapping) -> None:
    for program in programs(families, reading, staged):
        program()
