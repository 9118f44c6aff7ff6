"""Words in shared memory by which ranks signal each other, and the bell that wakes a rank."""

import ctypes
import functools
import os
import platform
from typing import Any

from torchstore._copy.host import machine_code
from torchstore._copy.mapping import Mapping
from torchstore._errors import Unsupported
from torchstore._process import when_collected

MOST_SIGNAL = (1 << 62) - 1
WORDS_PER_RANK = 8
PAGE_BYTES = 4096
# About 40 µs, which is what a sleep and its wake-up cost.
SPIN_TICKS = 100_000
SLEEP_SECONDS = 0.1
_SLEEP = (ctypes.c_int64 * 2)(0, int(SLEEP_SECONDS * 1e9))
_AWAIT_OFFSET = 128
_FUTEX, _FUTEX_WAIT, _FUTEX_WAKE_OP, _FUTEX_ADD_ONE = 202, 0, 5, 1 << 28 | 1 << 12
_EVERYONE = (1 << 31) - 1
_syscall = ctypes.CFUNCTYPE(ctypes.c_long, *[ctypes.c_uint64] * 7)(("syscall", ctypes.CDLL(None)))


def _post(target: int, source: int, nbytes: int, signal: int, value: int, bell: int) -> None:
    ctypes.memmove(target, source, nbytes)
    ctypes.c_uint64.from_address(signal).value = value
    _syscall(_FUTEX, bell, _FUTEX_WAKE_OP, _EVERYONE, 0, bell, _FUTEX_ADD_ONE)


def _await(bell: int, seen: int, spin_ticks: int, longest_sleep: int) -> None:
    if longest_sleep:
        # Ranks with the machine code wake nobody unless this count of sleepers is above 0.
        _syscall(_FUTEX, bell + 4, _FUTEX_WAKE_OP, 0, 0, bell + 4, _FUTEX_ADD_ONE)
        _syscall(_FUTEX, bell, _FUTEX_WAIT, seen, longest_sleep, 0, 0)
        _syscall(_FUTEX, bell + 4, _FUTEX_WAKE_OP, 0, 0, bell + 4, _FUTEX_ADD_ONE | 0xFFF << 12)


@functools.cache
def routines() -> tuple[Any, Any]:
    """`post` and `await` of signals.s. Where that cannot be mapped, the kernel counts."""
    try:
        address, word = machine_code("signals.bin"), ctypes.c_uint64
    except Unsupported:
        if platform.machine() != "x86_64":
            raise
        return _post, _await
    post = ctypes.CFUNCTYPE(None, *[word] * 6)(address)
    return post, ctypes.CFUNCTYPE(None, *[word] * 4)(address + _AWAIT_OFFSET)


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
        self.words = memoryview(words).cast("B").cast("Q")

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
    return -(-8 * (WORDS_PER_RANK * ranks + further_words) // PAGE_BYTES) * PAGE_BYTES


class Bell:
    """One for each rank, rung after all that it may be waiting for. Its line has a spare word."""

    def __init__(self, shared: Shared, word: int) -> None:
        self._shared = shared
        self.address = shared.pad.address + 8 * word
        self.rings = shared.words.cast("B").cast("I")[2 * word :]
        self._post, self._await = routines()
        self.spin_ticks = SPIN_TICKS

    def ring(self) -> None:
        self._post(0, 0, 0, self.address + 8, 0, self.address)

    def spin(self, seen: int) -> None:
        self._await(self.address, seen, self.spin_ticks, 0)

    def wait(self, seen: int) -> None:
        """Returns when it has rung since `seen`, and otherwise after a moment."""
        self._await(self.address, seen, self.spin_ticks, ctypes.addressof(_SLEEP))
