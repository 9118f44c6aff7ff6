"""The thread that makes all calls on a context's UCP workers, and sleeps when there are none."""

import atexit
import functools
import os
import select
from collections.abc import Callable
from contextlib import AbstractContextManager
from queue import SimpleQueue

from torchstore import _background
from torchstore._transports.ucx import library
from torchstore._transports.ucx.endpoint import Batch, Endpoint
from torchstore._transports.ucx.wire import Wire

# Events wake it for all but a peer's silence.
_TICK_MILLIS = 50
_ROUNDS = 16
_EXIT_SECONDS = 5.0


class Progress:
    """Its methods return at once, and are safe in a finalizer."""

    def __init__(
        self, wire: Wire, server: int, caller: int, within: AbstractContextManager[object]
    ) -> None:
        self._wire = wire
        self._workers = server, caller
        self._endpoints: dict[bytes, Endpoint] = {}
        self._untidy: set[bytes] = set()
        self._tasks: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._bell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._poller = select.poll()
        for descriptor in (self._bell, *map(library.descriptor_of, self._workers)):
            self._poller.register(descriptor, select.POLLIN)
        self._is_stopped = False
        self.failure: Exception | None = None
        """What ended the thread."""
        run, failed = (
            functools.partial(self._run, within),
            functools.partial(setattr, self, "failure"),
        )
        self._thread = _background.start("ucx", run, failed)
        atexit.register(self._stop, os.getpid())

    @property
    def is_running(self) -> bool:
        """False in a forked child, too."""
        return self._thread.is_alive()

    def _post(self, task: Callable[[], object]) -> None:
        self._tasks.put(task)
        os.eventfd_write(self._bell, 1)

    def _stop(self, pid: int) -> None:
        """UCX frees its globals when the process exits, and no thread may be inside it then."""
        if os.getpid() == pid:
            self._post(lambda: setattr(self, "_is_stopped", True))
            self._thread.join(_EXIT_SECONDS)

    def count_remote(self, address: bytes, change: int) -> None:
        """A peer's endpoint is kept for as long as some of its memory is known."""

        def count() -> None:
            if address not in self._endpoints:
                self._endpoints[address] = Endpoint(self._wire, self._workers[1], address)
            self._endpoints[address].remotes += change
            if change < 0:
                self._untidy.add(address)

        self._post(count)

    def submit(self, address: bytes, batch: Batch) -> None:
        self._post(lambda: self._endpoints[address].batches.append(batch))

    def cancel(self, batch: Batch, cause: BaseException) -> None:
        self._post(lambda: setattr(batch, "error", batch.error or cause))

    def _run(self, within: AbstractContextManager[object]) -> None:
        with within:
            while not self._is_stopped:
                if not self._step():
                    self._sleep()

    def _step(self) -> bool:
        while not self._tasks.empty():
            self._tasks.get()()
        progress, is_busy = library.progress, False
        for worker in self._workers:
            for _ in range(_ROUNDS):
                if not progress(worker):
                    break
                is_busy = True
        for endpoint in self._endpoints.values():
            if not endpoint.is_at_rest:
                is_busy |= endpoint.advance()
        for address in [each for each in self._untidy if self._endpoints[each].is_at_rest]:
            self._untidy.remove(address)
            self._endpoints[address].forget_keys()
            if not self._endpoints[address].remotes:
                self._endpoints.pop(address).close()
                is_busy = True
        self._wire.tidy()
        return is_busy

    def _sleep(self) -> None:
        if self._is_stopped or any(map(library.arm, self._workers)):
            return
        is_waiting = any(endpoint.batches for endpoint in self._endpoints.values())
        events = self._poller.poll(_TICK_MILLIS if is_waiting else None)
        if any(descriptor == self._bell for descriptor, _ in events):
            os.eventfd_read(self._bell)
