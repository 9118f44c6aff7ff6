"""Writes a piece a range at a time, each of which is first put together in a device's window.

That is how quantized bytes get to a transport. It also keeps a background put's casts off the
GPU's cores: a kernel that wrote to the host would hold them for as long as PCIe takes.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from torchstore._call import Call
from torchstore._copy import fp8, staging
from torchstore._copy.families import HOST, CopyFamily, PieceCopies, Side, Span, placed
from torchstore._copy.gpu import GpuProgram
from torchstore._copy.host import HostProgram
from torchstore._copy.programs import Programs
from torchstore._copy.staging import WINDOW_BYTES

Send = Callable[[PieceCopies, Programs], None]


class Windows:
    """For families on one device. What lies between them in the piece gets any bytes."""

    def __init__(self, families: Sequence[CopyFamily], matrices: fp8.Placed, device: int) -> None:
        ends = [offset + each.sizes[0] * each.sizes[1] for each, offset in matrices]
        ends += (int(each.stored.starts.max()) + each.member_bytes for each in families)
        window, self._lock = staging.window(device)
        starts = range(0, end := max(ends), WINDOW_BYTES)
        cut = list(placed(families, [Span(start, WINDOW_BYTES) for start in starts]))
        self._steps = []
        for start in starts:
            some = window[: min(end - start, WINDOW_BYTES)]
            inside = [
                replace(part, stored=part.stored.shifted(some.data_ptr() - start))
                for each in cut
                if (
                    part := each.picked(each.stored.starts // WINDOW_BYTES == start // WINDOW_BYTES)
                ).members
            ]
            program = (
                HostProgram(inside, False)
                if device == HOST
                else GpuProgram(inside, False, device, True)
            )
            sides = (Side(torch.uint8, (1,), np.array([at])) for at in (start, some.data_ptr()))
            out = PieceCopies([CopyFamily.make((len(some),), next(sides), next(sides), device)])
            self._steps.append((fp8.filling(matrices, start, some), program, out, Programs()))

    def write(self, send: Send, call: Call) -> None:
        for quantize, program, out, programs in self._steps:
            with call.holding(self._lock):
                with call.touching():
                    quantize()
                    program()
                send(out, programs)
