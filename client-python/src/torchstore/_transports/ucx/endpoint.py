"""The endpoint to one other worker, and the batches that use it. All is for the progress thread."""

import time
from collections import deque
from collections.abc import Callable, Iterator

from torchstore._errors import TransportUnavailable, Unavailable
from torchstore._transports.ucx import library
from torchstore._transports.ucx.library import IN_PROGRESS, OK
from torchstore._transports.ucx.wire import Operation, Wire

_WINDOW_OPERATIONS = 256


class Batch:
    """One caller's operations on one peer. Once `on_end` is called, none touches local memory."""

    def __init__(
        self, operations: Iterator[Operation], patience: float, on_end: Callable[["Batch"], object]
    ) -> None:
        self.error: BaseException | None = None
        self.has_ended = False
        self.patience = patience
        self.on_end = on_end
        self.began = time.monotonic()
        self.under_way = 0
        self.next = deque[Operation]()
        self._later = operations

    def has_more(self) -> bool:
        if not self.next and (operation := next(self._later, None)):
            self.next.append(operation)
        return bool(self.next) and not self.error


class Endpoint:
    def __init__(self, wire: Wire, worker: int, address: bytes) -> None:
        self.batches: list[Batch] = []
        self.remotes = 0
        self._wire = wire
        self._worker = worker
        self._address = address
        self._endpoint = 0
        self._keys: dict[bytes, int] = {}
        self._flight = deque[tuple[Operation, Batch | None]]()
        self._flight_bytes = 0
        self._heard = 0.0
        self._failure = OK
        self._on_error = library.ErrorHandler(self._note_failure)

    def _note_failure(self, endpoint: int, status: int) -> None:
        if endpoint == self._endpoint:
            self._failure = self._failure or status

    @property
    def is_at_rest(self) -> bool:
        return not (self.batches or self._flight or self._failure)

    def advance(self) -> bool:
        """Returns whether there may be more to do before the next event."""
        changed = self._reap()
        if self._failure:
            cause = library.describe(self._failure)
            for batch in self.batches:
                batch.error = batch.error or Unavailable(f"the peer's UCX was lost ({cause})")
            self.close()
            changed = True
        now = time.monotonic()
        for batch in list(self.batches):
            if now - max(batch.began, self._heard) > batch.patience:
                silence = f"the peer's UCX has been silent for {batch.patience:g} s"
                batch.error = batch.error or Unavailable(silence)
            if batch.error and batch.under_way and self._endpoint:
                self._abandon(batch)
                changed = True
            if not batch.under_way and not batch.has_more():
                self.batches.remove(batch)
                batch.has_ended = True
                batch.on_end(batch)
        return self._start() or changed

    def _reap(self) -> bool:
        before = len(self._flight)
        while self._flight and (status := self._wire.status(self._flight[0][0])) != IN_PROGRESS:
            operation, batch = self._flight.popleft()
            self._flight_bytes -= operation.nbytes
            if batch:
                batch.under_way -= 1
            if status == OK:
                self._heard = time.monotonic()
            elif batch and not self._endpoint:  # It was closed, to end another batch.
                batch.next.append(operation)
            elif batch and status == library.REJECTED:
                batch.error = batch.error or Unavailable("the peer has withdrawn that memory")
            elif self._endpoint and status != library.REJECTED:
                self._failure = self._failure or status
        if not self._endpoint and not self._flight:
            self.forget_keys()
        return len(self._flight) < before

    def _abandon(self, batch: Batch) -> None:
        if all(
            self._wire.abandon(operation) for operation, owner in self._flight if owner is batch
        ):
            self._flight = deque(
                (o, None if owner is batch else owner) for o, owner in self._flight
            )
            batch.under_way = 0
        else:
            self.close()

    def _start(self) -> bool:
        """Takes one operation from each batch in turn, so that small ones pass large ones."""
        before = len(self._flight)
        if before and not self._endpoint:
            return False
        while self._has_room() and (batch := next((j for j in self.batches if j.has_more()), None)):
            self.batches.remove(batch)
            self.batches.append(batch)
            operation = batch.next.popleft()
            try:
                key = self._connect(operation.remote.key)
            except TransportUnavailable as error:
                batch.error = error
                return True
            self._wire.start(operation, self._endpoint, key)
            self._flight.append((operation, batch))
            self._flight_bytes += operation.nbytes
            batch.under_way += 1
            if operation.status < 0 or operation.requests[0] < 0:
                break
        return len(self._flight) > before

    def _has_room(self) -> bool:
        # UCX may crash if it is given more for an endpoint that has failed.
        return (
            not self._failure
            and len(self._flight) < _WINDOW_OPERATIONS
            and self._flight_bytes < self._wire.window_bytes
        )

    def _connect(self, packed_key: bytes) -> int:
        if not self._endpoint:
            self._endpoint = library.connect(self._worker, self._address, self._on_error)
        if packed_key and packed_key not in self._keys:
            self._keys[packed_key] = library.unpack_key(self._endpoint, packed_key)
        return self._keys.get(packed_key, 0)

    def forget_keys(self) -> None:
        """Nothing may be under way."""
        while self._keys:
            library.destroy_key(self._keys.popitem()[1])

    def close(self) -> None:
        """What is under way then fails soon, with no help from the peer."""
        endpoint, self._endpoint, self._failure = self._endpoint, 0, OK
        if endpoint:
            library.disconnect(endpoint)
        for operation, _ in self._flight:
            self._wire.lose(operation)
