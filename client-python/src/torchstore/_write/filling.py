"""Gets a put's tensors into its piece: straight, quantized, or by way of windows."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from torchstore._call import Call
from torchstore._copy import fp8
from torchstore._copy.families import HOST, CopyFamily, PieceCopies
from torchstore._copy.gpu import suits_dma
from torchstore._copy.programs import Programs
from torchstore._lru import Lru
from torchstore._plan.write import WritePlan
from torchstore._transports.base import Access
from torchstore._transports.choice import Choice
from torchstore._write.edges import Edges
from torchstore._write.windows import Windows

# A kernel takes about a millisecond to write so much to the host.
_MOST_BYTES_BY_KERNEL = 64 << 20
_KEPT = 4


class Manner(NamedTuple):
    """What one put adds to its plan."""

    floors: list[torch.Tensor]
    """From `Edges.agree`."""
    in_background: bool


class Filling:
    """Keeps what it has compiled for each set of skipped boxes."""

    def __init__(self, plan: WritePlan) -> None:
        self._plan = plan
        self._programs = Programs()
        self.edges = Edges(plan.scaled)
        self._scales = threading.Lock()
        self._matrices: Lru[fp8.Placed] = Lru(_KEPT)
        self._kernels: Lru[fp8.Kernel] = Lru(_KEPT)
        self._windows: Lru[tuple[Windows, PieceCopies]] = Lru(_KEPT)
        self._device = device = HOST if plan.main_device is None else plan.main_device
        devices = {each.device for each, _ in plan.matrices(())}
        self.goes_straight = not devices or (devices == {device} and fp8.has_kernel(device))
        """Whether all is queued at once, for a piece on the tensors' GPU."""
        on_gpu = plan.copies(())[0].on(device) if device != HOST else []
        self._holds_cores = (
            sum(it.nbytes for it in on_gpu if not suits_dma(it)) > _MOST_BYTES_BY_KERNEL
        )

    def run(
        self, access: Access, skipped: Sequence[int], manner: Manner, choice: Choice, call: Call
    ) -> None:
        """The access has the plan's copies."""

        def send(copies: PieceCopies, programs: Programs = self._programs) -> None:
            choice.prepare([access._replace(copies=copies)], False, programs, call)(call)

        def by_windows() -> None:
            windows, rest = self._windows.make(tuple(skipped), lambda: self._compile(skipped))
            windows.write(send, call)
            send(rest)

        if not self._plan.scaled:
            is_long = manner.in_background and self._holds_cores and not access.grant.gpu
            return (
                by_windows() if is_long and access.copies.on(self._device) else send(access.copies)
            )
        with call.holding(self._scales):
            self.edges.set_floors(manner.floors)
            if not self._quantize_straight(access, skipped, choice, call):
                return by_windows()
            try:
                send(access.copies)
            finally:
                if self._device != HOST:
                    torch.cuda.current_stream(self._device).synchronize()
        return None

    def _quantize_straight(
        self, access: Access, skipped: Sequence[int], choice: Choice, call: Call
    ) -> bool:
        """Returns whether all that is left to do are the plan's copies."""
        matrices = self._matrices.make(tuple(skipped), lambda: self._plan.matrices(skipped))
        if not matrices:
            return True
        if not (self.goes_straight and access.grant.gpu):
            return False
        kernel = self._kernels.make(tuple(skipped), lambda: fp8.Kernel(matrices, 0, 1 << 62))
        return choice.write_mapped(access, self._device, kernel.nbytes, kernel.queue, call)

    def _compile(self, skipped: Sequence[int]) -> tuple[Windows, PieceCopies]:
        """Also the copies that must follow: from other devices, and of the scales."""
        first: list[CopyFamily] = []
        rest: list[CopyFamily] = []
        for family in self._plan.copies(skipped)[0].families:
            is_later = np.full(family.members, family.device != self._device)
            if scaled := self._plan.scaled:
                is_later |= scaled.are_scales(family.local.starts)
            for which, families in ((~is_later, first), (is_later, rest)):
                families += [family.picked(which)] if which.any() else []
        return Windows(first, self._plan.matrices(skipped), self._device), PieceCopies(rest)
