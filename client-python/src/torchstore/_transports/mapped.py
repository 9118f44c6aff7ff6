"""The copy of the transports that go straight between mapped arenas and tensors."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torchstore._call import Call
from torchstore._copy.gpu import GpuProgram


class GpuMapping(NamedTuple):
    """Names a setback: that of one GPU's memory by another, or by itself. Both are UUIDs."""

    of: str
    by: str = ""
    """Empty for any of this process's."""


class InOrder:
    """Runs programs one after another, and keeps the arenas mapped that they use."""

    def __init__(self, steps: Sequence[Callable[[], None]], arenas: Sequence[object]) -> None:
        self._steps = steps
        self._arenas = arenas

    def __call__(self, call: Call) -> None:
        with call.touching():
            for step in self._steps:
                if isinstance(step, GpuProgram):
                    step(meanwhile=call.run_deferred)
                else:
                    step()
