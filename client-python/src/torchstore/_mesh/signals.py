"""Words in shared memory by which ranks signal each other, and the bell that wakes a rank."""

import ctypes
import mmap
import os
import platform
from typing import Any

from torchstore import _native
from torchstore._copy.mapping import Mapping
from torchstore._process import when_collected

MOST_SIGNAL = (1 << 62) - 1
WORDS_PER_RANK = 8
# What a sleep and its wake-up cost.
_SPIN_NANOS = 40_000
_SLEEP_NANOS = 100_000_000
_IS_X86 = platform.machine() == "x86_64"

post = _native.function("ts_post", 6)
_await = _native.function("ts_await", 4)
_acquire = _native.function("ts_acquire", 1)


class _AcquiredWords:
    """Only x86 keeps the loads that follow a signal's from overtaking it."""

    def __init__(self, words: memoryview, address: int) -> None:
        self._address = address
        self._words = words

    def __getitem__(self, index: int) -> int:
        return _acquire(self._address + 8 * index)

    def __setitem__(self, index: int, value: int) -> None:
        self._words[index] = value


class Shared:
    """A file in memory, of a pad and then some bytes, mapped by its owner or by a peer.

    | a line of 8 words for each rank, which only that rank writes | further words | the bytes |
    """

    def __init__(self, file: int, pad_bytes: int, nbytes: int) -> None:
        self.file = file
        self.close_file = when_collected(self, lambda: os.close(file))
        """Once peers have it. A forked child would keep the memory alive by it."""
        # Apart, so that a GPU can pin the pad alone.
        self.pad = Mapping([(file, 0, pad_bytes)], shared=True)
        self.data = Mapping([(file, pad_bytes, max(nbytes, 1))], shared=True)
        words: Any = (ctypes.c_char * pad_bytes).from_address(self.pad.address)
        words.owner = self.pad
        self.pad_bytes = memoryview(words).cast("B")
        plain = self.pad_bytes.cast("Q")
        self.words = plain if _IS_X86 else _AcquiredWords(plain, self.pad.address)

    @staticmethod
    def of_peer(file: int, pad_bytes: int, nbytes: int) -> "Shared":
        shared = Shared(file, pad_bytes, nbytes)
        shared.close_file()
        return shared

    @staticmethod
    def make(pad_bytes: int, nbytes: int) -> "Shared":
        file = os.memfd_create("torchstore-group", os.MFD_CLOEXEC)
        os.ftruncate(file, pad_bytes + max(nbytes, 1))
        return Shared(file, pad_bytes, nbytes)


def pad_bytes(ranks: int, further_words: int = 0) -> int:
    return -(-8 * (WORDS_PER_RANK * ranks + further_words) // mmap.PAGESIZE) * mmap.PAGESIZE


class Bell:
    """One for each rank, rung after all that it may be waiting for. Its line has a spare word."""

    def __init__(self, shared: Shared, word: int) -> None:
        self._shared = shared
        self.address = shared.pad.address + 8 * word
        self.rings = shared.pad_bytes.cast("I")[2 * word :]
        self.spin_nanos = _SPIN_NANOS

    def ring(self) -> None:
        post(0, 0, 0, self.address + 8, 0, self.address)

    def spin(self, seen: int) -> None:
        _await(self.address, seen, self.spin_nanos, 0)

    def wait(self, seen: int) -> None:
        """Returns when it has rung since `seen`, and otherwise after a moment."""
        _await(self.address, seen, self.spin_nanos, _SLEEP_NANOS)
