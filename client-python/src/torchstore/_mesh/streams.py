"""Signals on CUDA streams, and the watch that releases a stream whose signal will not come."""

import itertools
import math
import threading
import time
from collections import deque
from typing import Any, NamedTuple

import torch

from torchstore._copy import cuda
from torchstore._errors import GroupFailed
from torchstore._mesh.mesh import GroupTimedOut, Mesh
from torchstore._mesh.signals import MOST_SIGNAL, Shared

ACK_WORDS = 4096
_WATCH_SECONDS = 0.05
_RELEASE_SECONDS = 0.001


class Queue:
    """Adds to the caller's current stream on one GPU. Nothing here waits for that."""

    def __init__(self, device: int) -> None:
        self.device = device
        self._driver = cuda.driver()
        self._context = int(cuda.primary_context(device))
        self._at_least = self._driver.CUstreamWaitValue_flags.CU_STREAM_WAIT_VALUE_GEQ.value

    def _add(self, function: Any, *arguments: int) -> None:
        if int(self._driver.cuCtxGetCurrent()[1]) == self._context:
            (status,) = function(*arguments)
        else:
            with cuda.context(self.device):
                (status,) = function(*arguments)
        if status:
            raise cuda.CudaError(f"{function.__name__} gave {status.name}")

    def stream(self) -> int:
        stream: int = torch._C._cuda_getCurrentRawStream(self.device)
        return stream

    def copy(self, stream: int, target: int, source: int, nbytes: int) -> None:
        if nbytes:
            self._add(self._driver.cuMemcpyAsync, target, source, nbytes, stream)

    def signal(self, stream: int, address: int, value: int) -> None:
        """The driver puts a fence before it."""
        self._add(self._driver.cuStreamWriteValue64, stream, address, value, 0)

    def wait(self, stream: int, address: int, value: int) -> None:
        self._add(self._driver.cuStreamWaitValue64, stream, address, value, self._at_least)


class _Wait(NamedTuple):
    ticket: int
    shared: Shared
    word: int
    value: int
    peer: int
    deadline: float


class Watch:
    """Owns the waits that streams have yet to pass.

    Signals lie in pinned host memory, so it sees and ends a wait with no call of CUDA's. Such a
    call could queue behind the very wait that it is to end. A stream writes an ack after each
    wait, since a signal may have been set lower again by the time that the watch looks.
    """

    def __init__(self, mesh: Mesh, acks: Shared, first_word: int) -> None:
        self._mesh = mesh
        self._acks = acks
        self._first_word = first_word
        self._tickets = itertools.count(1)
        self._issued = [0] * ACK_WORDS
        self.last_deadline = math.inf
        """For all waits, whatever their own."""
        self._waits: deque[_Wait] = deque()
        self._pending: list[_Wait] = []
        self._looking = threading.Lock()
        self._queues: dict[int, Queue] = {}
        self._running = threading.Lock()

    def queue(self, device: int) -> Queue:
        if device not in self._queues:
            self._acks.pad.pin(device)
            self._queues[device] = Queue(device)
        return self._queues[device]

    def wait(
        self, queue: Queue, shared: Shared, word: int, value: int, peer: int, timeout: float
    ) -> None:
        ticket, stream = self._free_ticket(), queue.stream()
        queue.wait(stream, shared.pad.address + 8 * word, value)
        queue.signal(stream, self._acks.pad.address + 8 * self._word_of(ticket), ticket)
        self._waits.append(_Wait(ticket, shared, word, value, peer, time.monotonic() + timeout))
        if not self._running.locked():
            self._start()

    def _free_ticket(self) -> int:
        """One whose word no stream is yet to write its ack in."""
        while True:
            ticket = next(self._tickets)
            if self._acks.words[self._word_of(ticket)] == self._issued[ticket % ACK_WORDS]:
                self._issued[ticket % ACK_WORDS] = ticket
                return ticket

    def _word_of(self, ticket: int) -> int:
        return self._first_word + ticket % ACK_WORDS

    def _start(self) -> None:
        if self._running.acquire(blocking=False):
            self._mesh.spawn(self._watch)

    def _watch(self) -> None:
        while self._waits or self._pending:
            time.sleep(_RELEASE_SECONDS if self._mesh.failure else _WATCH_SECONDS)
            self._look()
        self._running.release()
        if self._waits:
            self._start()

    def _look(self) -> None:
        with self._looking:
            acks = self._acks.words
            self._pending += [self._waits.popleft() for _ in range(len(self._waits))]
            self._pending = [w for w in self._pending if acks[self._word_of(w.ticket)] < w.ticket]
            for index in range(len(self._pending)):
                self._judge(self._pending[index])

    def _judge(self, wait: _Wait) -> None:
        mesh = self._mesh
        has_left = mesh.links[wait.peer].has_left
        if wait.shared.words[wait.word] >= wait.value:
            return
        if has_left:
            mesh.fail(GroupFailed, f"rank {wait.peer} has left the group")
        elif time.monotonic() > min(wait.deadline, self.last_deadline):
            cause = f"a stream of rank {mesh.rank} waited in vain for rank {wait.peer}"
            mesh.fail(GroupTimedOut, cause)
        if mesh.failure:
            wait.shared.words[wait.word] = MOST_SIGNAL

    def settle(self) -> None:
        """Waits for all that is queued, which may use peers' memory."""
        for device in list(self._queues):
            torch.cuda.synchronize(device)
        # Otherwise the watch could be the last to hold a buffer, and would have to unpin it.
        self._look()
