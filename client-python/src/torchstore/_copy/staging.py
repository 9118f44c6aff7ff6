"""Buffers for copies that cannot go straight between a piece and tensors."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch

from torchstore._copy import raw
from torchstore._copy.families import HOST, CopyFamily
from torchstore._copy.gpu import GpuProgram
from torchstore._copy.host import HostProgram
from torchstore._copy.mapping import Mapping
from torchstore._limits import CHUNK_BYTES
from torchstore._process import PerProcess

BUFFER_BYTES = CHUNK_BYTES
WINDOW_BYTES = 128 << 20

_idle: PerProcess[defaultdict[int, list[Mapping]]] = PerProcess(lambda: defaultdict(list))
_windows: PerProcess[dict[int, tuple[torch.Tensor, threading.Lock]]] = PerProcess(dict)


def window(device: int) -> tuple[torch.Tensor, threading.Lock]:
    """A device's one large buffer, which never moves. Whoever has the lock waits for its work."""
    if device not in _windows.value:
        with torch.inference_mode(False):
            made = torch.empty(WINDOW_BYTES, dtype=torch.uint8, device=raw.torch_device(device))
        _windows.value.setdefault(device, (made, threading.Lock()))
    return _windows.value[device]


@contextmanager
def buffer(nbytes: int = BUFFER_BYTES) -> Iterator[Mapping]:
    """Lends one buffer. A thread has one at a time, whatever the model's size."""
    idle = _idle.value[nbytes]
    try:
        lent = idle.pop()
    except IndexError:
        lent = Mapping([(-1, 0, nbytes)], shared=True)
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
