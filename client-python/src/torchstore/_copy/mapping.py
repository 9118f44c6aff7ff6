"""Mapped host memory, which can be pinned for GPUs and goes with its last reference."""

import ctypes
import mmap
import os
import threading
from collections.abc import Iterable

from torchstore._copy import cuda
from torchstore._process import when_collected

_HUGE_PAGE_BYTES = 2 << 20
_MAP_FIXED = 0x10
_MAP_NORESERVE = 0x4000
_MADV_POPULATE_WRITE = 23
_MOST_SPOILT_RANGES = 1024

# Python's mmap cannot choose an address.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def _map(address: int, nbytes: int, protection: int, flags: int, file: int, offset: int) -> int:
    mapped: int = _libc.mmap(address, nbytes, protection, flags | _MAP_NORESERVE, file, offset)
    if mapped == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return mapped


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
        reserved = _map(0, span, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
        # Huge pages map as such only where the address and the file offset are aligned alike.
        self.address = address = reserved + (ranges[0][1] - reserved) % _HUGE_PAGE_BYTES
        self._lock = threading.Lock()
        self._pinned_by: list[int] = []
        pinned_by = self._pinned_by

        def unmap(start: int = address) -> None:
            for device in pinned_by:
                cuda.unpin(start, device)
            _libc.munmap(reserved, span)

        when_collected(self, unmap)
        flags = _MAP_FIXED | (mmap.MAP_SHARED if shared else mmap.MAP_PRIVATE)
        protection = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
        for file, offset, size in ranges:
            anonymous = mmap.MAP_ANONYMOUS if file < 0 else 0
            _map(address, size, protection, flags | anonymous, file, offset)
            address += size
        if shared:
            _libc.madvise(self.address, self.nbytes, mmap.MADV_DONTFORK)

    def discard(self) -> None:
        """Frees a shared file's pages, for every process that has it mapped."""
        _libc.madvise(self.address, self.nbytes, mmap.MADV_REMOVE)

    def copy_pages(self) -> bool:
        """Parts a private mapping from its files, and says whether it could (from Linux 5.14)."""
        return bool(_libc.madvise(self.address, self.nbytes, _MADV_POPULATE_WRITE) == 0)

    def spoil(self) -> None:
        """Sets every bit, which is NaN in the floating dtypes. It takes hardly any memory."""
        step = -(-self.nbytes // (_MOST_SPOILT_RANGES * mmap.PAGESIZE)) * mmap.PAGESIZE
        protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
        with open(os.memfd_create("torchstore-spoilt"), "wb") as ones:
            ones.write(b"\xff" * step)
            ones.flush()
            for start in range(0, self.nbytes, step):
                size = min(step, self.nbytes - start)
                _map(self.address + start, size, protection, flags, ones.fileno(), 0)

    def pin(self, device: int) -> None:
        with self._lock:
            if not self._pinned_by:
                cuda.pin(self.address, self.nbytes, device)
                self._pinned_by.append(device)
