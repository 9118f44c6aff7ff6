"""Small pieces, which travel whole inside the call that would have leased or reserved them."""

import ctypes
from collections.abc import Sequence

from torchstore._call import Call
from torchstore._copy import staging
from torchstore._copy.families import CopyFamily, PieceCopies, Span, placed
from torchstore._copy.mapping import Mapping


def unpack(data: bytes, copies: PieceCopies, call: Call) -> None:
    with staging.buffer() as buffer, call.touching():
        span = Span(buffer.address, min(len(data), buffer.nbytes))
        ctypes.memmove(span.address, data, span.nbytes)
        _copy(copies.families, span, True, buffer)


def pack(parts: Sequence[PieceCopies], nbytes: int, call: Call) -> bytes:
    families = [family for copies in parts for family in copies.families]
    with staging.buffer() as buffer, call.touching():
        span = Span(buffer.address, min(nbytes, buffer.nbytes))
        ctypes.memset(span.address, 0, span.nbytes)
        _copy(families, span, False, buffer)
        return ctypes.string_at(*span)


def _copy(families: Sequence[CopyFamily], piece: Span, reading: bool, buffer: Mapping) -> None:
    """For one run of host memory, making a program would take a quarter of the whole call."""
    if len(families) == 1 and (only := families[0]).is_one_host_run:
        offset = only.stored.starts.item()
        if offset + only.nbytes <= piece.nbytes:
            ends = only.local.starts.item(), piece.address + offset
            ctypes.memmove(*(ends if reading else ends[::-1]), only.nbytes)
            return
    staging.run(list(placed(families, [piece])), reading, buffer)
