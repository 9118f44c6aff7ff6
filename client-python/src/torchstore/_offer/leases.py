"""The pieces that a writer has on offer, and its readers' leases on them."""

import functools
import itertools
import operator
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import numpy.typing as npt

from torchstore._call import Call
from torchstore._errors import VersionEvicted, VersionLost
from torchstore._limits import LEASE_SECONDS
from torchstore._transports.exposed import Exposed
from torchstore.v1.controller_pb2 import PieceInfo
from torchstore.v1.volume_pb2 import LeaseRef

_POLL_SECONDS = 0.2


class Guarded(Protocol):
    """Each says what has happened to the writer's tensors since it offered them, or nothing."""

    def move(self) -> str: ...

    def change(self, reads_gpu: bool, beside: bool) -> str: ...


@dataclass(eq=False)
class Offered:
    piece: PieceInfo
    exposed: Exposed
    guard: Guarded
    objects: npt.NDArray[np.uint8] | None
    objects_offset: int
    copies: int = 0
    """Those that this process is making for readers."""
    change: str = ""
    _checking: threading.Lock = field(default_factory=threading.Lock)

    def check(self, reads_gpu: bool) -> None:
        """Once they have changed they never count as the version again."""
        with self._checking:
            guard = self.guard
            self.change = self.change or guard.move() or guard.change(reads_gpu, beside=True)
        if self.change:
            raise VersionLost(f"{self.change} before its writer called retract()")


@dataclass
class _Session:
    seen: float = 0
    leases: dict[int, list[Offered]] = field(default_factory=dict)


class Leases:
    """A reader's leases lapse when it is silent. It learns so when it confirms its copy."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._pieces: dict[int, Offered] = {}
        self._sessions: dict[str, _Session] = {}
        self._arriving = 0

    @contextmanager
    def arriving(self) -> Iterator[None]:
        """Surrounds a put: readers may hear of its piece before the writer has."""
        with self._changed:
            self._arriving += 1
        try:
            yield
        finally:
            with self._changed:
                self._arriving -= 1
                self._changed.notify_all()

    def add(self, offered: Offered) -> None:
        with self._changed:
            self._pieces[offered.piece.id] = offered
            self._changed.notify_all()

    def withdraw(self, offered: Offered, call: Call) -> None:
        """Returns once no reader that could yet succeed is using the piece."""
        with self._changed:
            if self._pieces.get(offered.piece.id) is offered:
                del self._pieces[offered.piece.id]
            while offered.copies or self._is_leased(offered):
                call.check_cancelled()
                if not call.remaining():
                    raise call.expired()
                self._changed.wait(min(call.remaining(), _POLL_SECONDS))
        offered.exposed.withdraw()

    def _is_leased(self, offered: Offered) -> bool:
        lapsed = time.monotonic() - LEASE_SECONDS
        self._sessions = {name: s for name, s in self._sessions.items() if s.seen > lapsed}
        return any(offered in held for s in self._sessions.values() for held in s.leases.values())

    def renew(self, client_id: str) -> dict[int, list[Offered]]:
        with self._changed:
            session = self._sessions.setdefault(client_id, _Session())
            session.seen = time.monotonic()
            return session.leases

    def lease(self, ref: LeaseRef, ids: Sequence[int], seconds: float) -> list[Offered]:
        with self._changed:
            if not self._changed.wait_for(
                lambda: not self._arriving or self._pieces.keys() >= set(ids), seconds
            ) or not self._pieces.keys() >= set(ids):
                raise VersionEvicted("its writer has ended the offer")
            found = [self._pieces[each] for each in ids]
            self.renew(ref.caller.client_id)[ref.id] = found
        # This spares the reader's tensors. To read a GPU's memory would mean waiting for a turn.
        self._check(ref, reads_gpu=False)
        return found

    def confirm(self, ref: LeaseRef) -> None:
        self._check(ref, reads_gpu=True)

    def _check(self, ref: LeaseRef, reads_gpu: bool) -> None:
        client_id = ref.caller.client_id
        if (leased := self.renew(client_id).get(ref.id)) is None:
            raise _lapsed()
        for each in leased:
            with self.using(client_id, functools.partial(operator.is_, each)):
                each.check(reads_gpu)

    @contextmanager
    def using(self, client_id: str, is_wanted: Callable[[Offered], bool]) -> Iterator[Offered]:
        """A piece that the client has leased, which stays even if the lease lapses meanwhile."""
        with self._changed:
            held = itertools.chain.from_iterable(self.renew(client_id).values())
            offered = next(filter(is_wanted, held), None)
            if offered is None:
                raise _lapsed()
            offered.copies += 1
        try:
            yield offered
        finally:
            with self._changed:
                offered.copies -= 1
                self._changed.notify_all()

    def release(self, ref: LeaseRef) -> None:
        with self._changed:
            self.renew(ref.caller.client_id).pop(ref.id, None)
            self._changed.notify_all()

    def end_session(self, client_id: str) -> None:
        with self._changed:
            self._sessions.pop(client_id, None)
            self._changed.notify_all()


def _lapsed() -> VersionEvicted:
    return VersionEvicted("the lease on the writer's tensors has lapsed")
