"""Some items of a queue, from their lease to its end."""

import itertools
import threading
import time
import uuid
from contextlib import suppress
from typing import Any

import numpy as np

from torchstore import _background
from torchstore._call import Call
from torchstore._copy.families import PieceCopies
from torchstore._copy.programs import Programs
from torchstore._errors import DeadlineExceeded, TorchStoreError
from torchstore._net.connection import Connection
from torchstore._net.rpc import wait_millis
from torchstore._net.stubs import Controller
from torchstore._process import PerProcess
from torchstore._read.snapshot import Snapshot
from torchstore._read.sources import HOLDER_FAILED
from torchstore._values import objects
from torchstore.v1.controller_pb2 import Taken, TakeRequest, UpdateTakeRequest

_RENEW_SECONDS = 5.0
_RELEASE_SECONDS = 2.0
_RETRY_PAUSE_SECONDS = 0.1


class Take:
    """Keeps its lease renewed for as long as it exists, or until it is ended."""

    def __init__(self, returns_exceptions: bool) -> None:
        self._returns_exceptions = returns_exceptions
        self._held: tuple[Connection, str] | None = None
        self._began = 0.0
        self._lock = threading.Lock()

    def open(self, connection: Connection, key: str, max_items: int, call: Call) -> list[Any]:
        connection.local_sessions(call)  # That volume tells the controller if this process dies.
        with self._lock:  # The release of one that is cancelled must come after it.
            while True:
                taken = self._lease(connection, key, max_items, call)
                try:
                    pickles = _read(connection, key, taken, call)
                    return [self._load(each, connection.trusts_pickles) for each in pickles]
                except HOLDER_FAILED:
                    # The next take finds the pieces where they are now, or passes over them.
                    self._release()
                    if (
                        call.cancelled.wait(min(_RETRY_PAUSE_SECONDS, call.remaining()))
                        or not call.remaining()
                    ):
                        raise

    def _load(self, pickled: memoryview, trusted: bool) -> Any:
        try:
            return objects.unpickled("an item", pickled, trusted)
        except TorchStoreError as error:
            if self._returns_exceptions:
                return error
            error.add_note("It stays first in the queue. To drop it, take(return_exceptions=True).")
            raise

    def _lease(self, connection: Connection, key: str, max_items: int, call: Call) -> Taken:
        request = TakeRequest(
            id=uuid.uuid4().hex,
            key=connection.key(key),
            client_id=connection.client_id,
            max_items=max_items,
        )
        self._held = connection, request.id
        while True:
            request.wait_millis = wait_millis(call)
            taken = connection.controller.wait_for(Controller.Take, request, call)
            if taken.items:
                self._began = time.monotonic()
                _renewer.value.add(self)
                return taken
            if not call.remaining():
                self._held = None
                raise DeadlineExceeded(f"no item came within {call.timeout:g} s")

    def _update(self, action: UpdateTakeRequest.Action, call: Call) -> None:
        if held := self._held:
            request = UpdateTakeRequest(id=held[1], action=action)
            held[0].controller.ask(Controller.UpdateTake, request, call)

    def acknowledge(self, call: Call) -> None:
        try:
            self._update(UpdateTakeRequest.ACKNOWLEDGE, call)
        finally:
            self._held = None

    def release(self) -> None:
        """If the store does not hear of it, the lease lapses."""
        with self._lock:
            self._release()

    def _release(self) -> None:
        with suppress(TorchStoreError):
            self._update(UpdateTakeRequest.RELEASE, Call(_RELEASE_SECONDS))
        self._held = None

    def renew(self) -> bool:
        """Returns whether it has ended."""
        if time.monotonic() - self._began > _RENEW_SECONDS:
            with suppress(TorchStoreError):
                self._update(UpdateTakeRequest.RENEW, Call(_RENEW_SECONDS))
        return self._held is None


def _read(connection: Connection, key: str, taken: Taken, call: Call) -> list[memoryview]:
    """From each piece, the one run of bytes that has its items."""
    by_piece, pickles = {}, []
    for piece, group in itertools.groupby(taken.items, lambda item: item.piece):
        ranges = [(item.offset, item.offset + item.size_bytes) for item in group]
        first, data = ranges[0][0], np.empty(ranges[-1][1] - ranges[0][0], np.uint8)
        by_piece[piece], view = PieceCopies.of_bytes(first, data), data.data
        pickles += [view[start - first : end - first] for start, end in ranges]
    snapshot = Snapshot(connection, (key, taken.located), call, open_ended=False)
    try:
        snapshot.prepare_copies(by_piece, Programs(), call)(call)
    finally:
        snapshot.release()
    return pickles


_renewer = PerProcess(lambda: _background.Rounds("takes", _RENEW_SECONDS, Take.renew))
