"""The thread that makes all calls on a context's UCP workers, and sleeps when there are none."""

import atexit
import os
import select
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from queue import SimpleQueue

from torchstore._ucx import library
from torchstore._ucx.peer import Job, Peer
from torchstore._ucx.wire import Wire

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
        self._peers: dict[bytes, Peer] = {}
        self._untidy: set[bytes] = set()
        self._tasks: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._bell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._poller = select.poll()
        for descriptor in (self._bell, *map(library.descriptor_of, self._workers)):
            self._poller.register(descriptor, select.POLLIN)
        self._is_stopped = False
        self._thread = threading.Thread(
            target=self._run, args=(within,), name="torchstore-ucx", daemon=True
        )
        self._thread.start()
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
            if address not in self._peers:
                self._peers[address] = Peer(self._wire, self._workers[1], address)
            self._peers[address].remotes += change
            if change < 0:
                self._untidy.add(address)

        self._post(count)

    def submit(self, address: bytes, job: Job) -> None:
        self._post(lambda: self._peers[address].jobs.append(job))

    def cancel(self, job: Job, cause: BaseException) -> None:
        self._post(lambda: setattr(job, "error", job.error or cause))

    def _run(self, within: AbstractContextManager[object]) -> None:
        with within:
            while not self._is_stopped:
                if not self._step():
                    self._sleep()

    def _step(self) -> bool:
        while not self._tasks.empty():
            self._tasks.get()()
        progress, is_busy = library.ucp().ucp_worker_progress, False
        for worker in self._workers:
            for _ in range(_ROUNDS):
                if not progress(worker):
                    break
                is_busy = True
        for peer in self._peers.values():
            if not peer.is_at_rest:
                is_busy |= peer.advance()
        for address in [each for each in self._untidy if self._peers[each].is_at_rest]:
            self._untidy.remove(address)
            self._peers[address].forget_keys()
            if not self._peers[address].remotes:
                self._peers.pop(address).close()
                is_busy = True
        self._wire.tidy()
        return is_busy

    def _sleep(self) -> None:
        if self._is_stopped or any(map(library.ucp().ucp_worker_arm, self._workers)):
            return
        is_waiting = any(peer.jobs for peer in self._peers.values())
        events = self._poller.poll(_TICK_MILLIS if is_waiting else None)
        if any(descriptor == self._bell for descriptor, _ in events):
            os.eventfd_read(self._bell)
