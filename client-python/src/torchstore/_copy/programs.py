"""Keeps compiled copies for the next sync."""

from collections.abc import Callable, Hashable, Sequence

from torchstore._copy.families import HOST, PieceCopies, Span, moving, placed
from torchstore._copy.gpu import GpuProgram
from torchstore._copy.host import HostProgram
from torchstore._lru import Lru

_KEPT = 16

Program = HostProgram | GpuProgram
Mapped = tuple[PieceCopies, tuple[Span, ...]]


class Programs:
    """A volume reuses its pages, so addresses come round again.

    Ranks race for those pages, though, and many pieces seldom lie the same way twice. A program for
    spans of the same sizes is then moved, which costs far less than compiling one.
    """

    def __init__(self) -> None:
        self._by_addresses: Lru[Program] = Lru(_KEPT)
        self._by_sizes: Lru[tuple[Program, list[Span]]] = Lru(_KEPT)

    def make(self, key: Hashable, compile_: Callable[[], Program]) -> Program:
        return self._by_addresses.make(key, compile_)

    def mapped(self, pieces: Sequence[Mapped], device: int, reading: bool, on_gpu: bool) -> Program:
        """One program for all of the pieces' copies to or from one device."""

        def adapt() -> Program:
            here = [span for _, spans in pieces for span in spans]
            sizes = tuple((copies, *(span.nbytes for span in spans)) for copies, spans in pieces)
            known = self._by_sizes.get(key := (sizes, device, on_gpu))
            if known and (moved := known[0].moved(moving(known[1], here))):
                return moved
            return self._by_sizes.put(key, (_compile(pieces, device, reading, on_gpu), here))[0]

        return self.make((tuple(pieces), device, on_gpu), adapt)


def _compile(pieces: Sequence[Mapped], device: int, reading: bool, on_gpu: bool) -> Program:
    families = [family for copies, spans in pieces for family in placed(copies.on(device), spans)]
    if device == HOST:
        return HostProgram(families, reading)
    return GpuProgram(families, reading, device, stored_on_gpu=on_gpu)
