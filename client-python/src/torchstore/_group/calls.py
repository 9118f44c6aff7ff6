"""Recursive doubling, and the check that all ranks are making the same collective call."""

import functools
import hashlib
import threading
from typing import NamedTuple

from torchstore._errors import InvalidInput
from torchstore._mesh.mailbox import CALL, Mailbox
from torchstore._mesh.mesh import Disagreement, Steps
from torchstore._mesh.signals import WORDS_PER_RANK

_DIGEST_BITS = 38
_COUNTS = 1 << 24


class Round(NamedTuple):
    peer: int
    gives: bool
    takes: bool
    replaces: bool = False
    """Whether what it takes is the result, and not a further part of it."""


def rounds(rank: int, size: int) -> list[Round]:
    """Ranks past the largest power of two hand theirs in first, and get the result last."""
    core = 1 << size.bit_length() - 1
    if rank >= core:
        return [Round(rank - core, True, False), Round(rank - core, False, True, replaces=True)]
    doubling = [Round(rank ^ 1 << bit, True, True) for bit in range(core.bit_length() - 1)]
    if rank + core >= size:
        return doubling
    return [Round(rank + core, False, True), *doubling, Round(rank + core, True, False)]


@functools.lru_cache(maxsize=1024)
def _digest(call: str) -> int:
    return int.from_bytes(hashlib.sha256(call.encode()).digest()[:5]) >> 40 - _DIGEST_BITS


class Calls:
    """Counts this rank's collective calls. A partner is at most one ahead, so two words do."""

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self._mesh = mesh = mailbox.mesh
        self.rounds = rounds(mesh.rank, mesh.size)
        self._count = 0
        self._call = ""
        self._stamp = self._word = 0
        self.turn = threading.Lock()

    def begin(self, call: str) -> None:
        """Takes the turn, which the caller releases."""
        if not self.turn.acquire(blocking=False):
            raise InvalidInput("another of its collective calls is under way in this process")
        self._count = (self._count + 1) % _COUNTS
        self._call = call
        self._stamp = self._count << _DIGEST_BITS | _digest(call)
        self._word = CALL + self._count % 2

    def tell(self, peer: int, timeout: float) -> None:
        mailbox = self._mailbox
        mailbox.quickest[peer].put(0, 0, 0, mailbox.own_word + self._word, self._stamp, timeout)

    def has_told(self, peer: int) -> bool:
        theirs = self._mailbox.words[peer * WORDS_PER_RANK + self._word]
        if theirs == self._stamp:
            return True
        if theirs >> _DIGEST_BITS == self._count:
            own = self._mesh.rank
            cause = f"rank {own} called {self._call}, and rank {peer} called something else"
            raise self._mesh.fail(Disagreement, cause)
        return False

    def meet(self, timeout: float) -> Steps[None]:
        """Ends on no rank until all have begun this same call."""
        for peer, gives, takes, _ in self.rounds:
            if gives:
                self.tell(peer, timeout)
            while takes and not self.has_told(peer):
                yield (peer,)

    def barrier(self, timeout: float) -> Steps[None]:
        self.begin("barrier")
        try:
            yield from self.meet(timeout)
        finally:
            self.turn.release()
