"""What the transports share that copy straight between mapped arenas and tensors."""

from collections.abc import Callable, Sequence

from torchstore._call import Call
from torchstore._copy.gpu import GpuProgram
from torchstore._copy.host import HostProgram
from torchstore._copy.plan import HOST, Plan, Span, placed
from torchstore._transports.base import Programs

Mapped = tuple[Plan, tuple[Span, ...]]


def program(
    pieces: Sequence[Mapped], device: int, reading: bool, on_gpu: bool, programs: Programs
) -> Callable[[], None]:
    """One program for all that the pieces' plans copy to or from one device."""

    def compile_() -> Callable[[], None]:
        families = [family for plan, spans in pieces for family in placed(plan.on(device), spans)]
        if device == HOST:
            return HostProgram(families, reading)
        return GpuProgram(families, reading, device, stored_on_gpu=on_gpu)

    return programs.make((tuple(pieces), device, on_gpu), compile_)


class InOrder:
    """Runs programs one after another, and keeps the arenas mapped that they use."""

    def __init__(self, steps: Sequence[Callable[[], None]], arenas: Sequence[object]) -> None:
        self._steps = steps
        self._arenas = arenas

    def __call__(self, call: Call) -> None:
        with call.touching():
            for step in self._steps:
                if isinstance(step, GpuProgram):
                    step(meanwhile=call.do_chores)
                else:
                    step()
