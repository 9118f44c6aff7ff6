"""Mapped host memory, which can be pinned for GPUs and goes with its last reference."""

import mmap
import os
import threading
from collections.abc import Iterable

from torchstore import _native
from torchstore._copy import cuda, raw
from torchstore._native import checked
from torchstore._process import when_collected

_HUGE_PAGE_BYTES = 2 << 20
_MOST_SPOILT_RANGES = 1024

# Python's mmap cannot choose an address.
_reserve = _native.function("ts_reserve", 1)
_map = _native.function("ts_map", 6)
_unmap = _native.function("ts_unmap", 2)
_keep_from_children = _native.function("ts_keep_from_children", 2)
_discard = _native.function("ts_discard", 2)
_populate = _native.function("ts_populate", 2)


def _read_in(address: int, nbytes: int, file: int, offset: int) -> None:
    """For a range that no mapping can join to the last, as where a page has 64 KiB."""
    mapped = -address % mmap.PAGESIZE
    if nbytes > mapped:
        checked(_map(address + mapped, nbytes - mapped, -1, 0, False, True))
    with mmap.mmap(file, offset + nbytes, prot=mmap.PROT_READ) as whole:
        raw.array_at(address, nbytes).data[:] = memoryview(whole)[offset:]


class Mapping:
    """Ranges of files, each a (descriptor, offset, size), laid end to end.

    A shared mapping is left out of forked children, which would otherwise keep a dead volume's
    memory alive. Writes to a private one stay in this process.
    """

    def __init__(
        self, ranges: Iterable[tuple[int, int, int]], shared: bool, writable: bool = True
    ) -> None:
        ranges = list(ranges)
        self.nbytes = sum(size for _, _, size in ranges)
        span = self.nbytes + _HUGE_PAGE_BYTES
        reserved = checked(_reserve(span))
        # Huge pages map as such only where the address and the file offset are aligned alike.
        self.address = address = reserved + (ranges[0][1] - reserved) % _HUGE_PAGE_BYTES
        self._writable = writable
        self._lock = threading.Lock()
        self._pinned_by: list[int] = []
        pinned_by = self._pinned_by

        def unmap(start: int = address) -> None:
            for device in pinned_by:
                cuda.unpin(start, device)
            _unmap(reserved, span)

        when_collected(self, unmap)
        for file, offset, size in ranges:
            skew = offset % mmap.PAGESIZE
            if address == self.address or not (skew or address % mmap.PAGESIZE):
                checked(_map(address - skew, size + skew, file, offset - skew, shared, writable))
            else:
                assert not shared
                _read_in(address, size, file, offset)
            address += size
        if shared:
            _keep_from_children(self.address, self.nbytes)

    def discard(self) -> None:
        """Frees a shared file's pages, for every process that has it mapped."""
        _discard(self.address, self.nbytes)

    def copy_pages(self) -> bool:
        """Parts a private mapping from its files, and says whether it could (from Linux 5.14)."""
        return _populate(*self._pages()) == 0

    def spoil(self) -> None:
        """Sets every bit, which is NaN in the floating dtypes. It takes hardly any memory."""
        first, nbytes = self._pages()
        step = -(-nbytes // (_MOST_SPOILT_RANGES * mmap.PAGESIZE)) * mmap.PAGESIZE
        with open(os.memfd_create("torchstore-spoilt"), "wb") as ones:
            ones.write(b"\xff" * step)
            ones.flush()
            for start in range(0, nbytes, step):
                checked(
                    _map(first + start, min(step, nbytes - start), ones.fileno(), 0, False, True)
                )

    def _pages(self) -> tuple[int, int]:
        skew = self.address % mmap.PAGESIZE
        return self.address - skew, self.nbytes + skew

    def pin(self, device: int) -> None:
        with self._lock:
            if not self._pinned_by:
                cuda.pin(self.address, self.nbytes, device, self._writable)
                self._pinned_by.append(device)
