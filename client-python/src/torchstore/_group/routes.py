"""The ways in which a rank writes into one peer's buffer, and then signals."""

import ctypes
import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from torchstore._call import Call, Cancelled
from torchstore._copy import cuda, host
from torchstore._errors import DeadlineExceeded, TorchStoreError, TransportUnavailable, Unavailable
from torchstore._group.link import FRAME, Kind, Link, view_of
from torchstore._group.mesh import Mesh
from torchstore._group.signals import Bell, Shared, routines
from torchstore._group.streams import Queue
from torchstore._lru import Lru
from torchstore._ucx.worker import Move, Remote, Worker
from torchstore._workers import run_all

# Two hosts may each have RDMA, and no fabric in common.
UCX_REACH_SECONDS = 30.0
# Above it, the C library's copy is the quicker.
_INLINE_BYTES = 32 << 10
_TASK_BYTES = 4 << 20


_reached: Lru[Remote] = Lru(1024)


def reach(worker: Worker, handle: bytes) -> Remote:
    """Keeps the endpoint to that process open. UCX over TCP leaks a closed one's sockets."""
    remote = worker.reach(handle)
    return _reached.put((worker, remote.peer), remote)


def copy(target: int, source: int, nbytes: int) -> None:
    if nbytes <= _TASK_BYTES:
        ctypes.memmove(target, source, nbytes)
        return
    tasks = [
        functools.partial(ctypes.memmove, target + at, source + at, min(_TASK_BYTES, nbytes - at))
        for at in range(0, nbytes, _TASK_BYTES)
    ]
    run_all(tasks, host.threads())


class Route(ABC):
    """Holds what keeps the peer's memory mapped, so a put is safe while it holds its route."""

    transport: str
    device = -1
    """Where the source must lie. On a GPU the put is only queued."""

    @abstractmethod
    def put(
        self, source: int, nbytes: int, offset: int, word: int, value: int, timeout: float
    ) -> None: ...


class Mapped(Route):
    transport = "shm"

    def __init__(self, shared: Shared, bell: Bell, data: int) -> None:
        self._kept = shared, bell
        self._data, self._pad, self._bell = data, shared.pad.address, bell.address
        self._post = routines()[0]

    def put(
        self, source: int, nbytes: int, offset: int, word: int, value: int, timeout: float
    ) -> None:
        if nbytes > _INLINE_BYTES:
            copy(self._data + offset, source, nbytes)
            nbytes = 0
        self._post(self._data + offset, source, nbytes, self._pad + 8 * word, value, self._bell)


class Streamed(Route):
    transport = "cuda-ipc"

    def __init__(self, queue: Queue, shared: Shared, data: int, opened: cuda.Opened | None) -> None:
        shared.pad.pin(queue.device)
        self._kept = shared, opened
        self._queue, self._data, self._pad = queue, data, shared.pad.address
        self.device = queue.device

    def put(
        self, source: int, nbytes: int, offset: int, word: int, value: int, timeout: float
    ) -> None:
        queue = self._queue
        stream = queue.stream()
        queue.copy(stream, self._data + offset, source, nbytes)
        queue.signal(stream, self._pad + 8 * word, value)


class Sent(Route):
    transport = "tcp"

    def __init__(self, mesh: Mesh, link: Link, buffer: int) -> None:
        self._mesh, self._link, self._buffer = mesh, link, buffer

    def put(
        self, source: int, nbytes: int, offset: int, word: int, value: int, timeout: float
    ) -> None:
        frame = FRAME.pack(Kind.PUT, self._buffer, offset, nbytes, word, value)
        self._send(frame, view_of(source, nbytes) if nbytes else b"", timeout)

    def _send(self, frame: bytes, payload: bytes | memoryview, timeout: float) -> None:
        try:
            self._link.send(frame, payload, timeout)
        except OSError as error:
            raise self._mesh.lost(self._link, error) from None


class _Announced(Sent):
    """The bytes go by another way, and the peer's thread then lands them and sets the signal."""

    _KIND: Kind

    @abstractmethod
    def _write(self, source: int, nbytes: int, offset: int, timeout: float) -> None: ...

    def put(
        self, source: int, nbytes: int, offset: int, word: int, value: int, timeout: float
    ) -> None:
        if nbytes:
            self._write(source, nbytes, offset, timeout)
        self._send(FRAME.pack(self._KIND, self._buffer, offset, nbytes, word, value), b"", timeout)


class Staged(_Announced):
    transport = "shm"
    _KIND = Kind.STAGED

    def __init__(self, mesh: Mesh, link: Link, buffer: int, shared: Shared) -> None:
        super().__init__(mesh, link, buffer)
        self._shared = shared

    def _write(self, source: int, nbytes: int, offset: int, timeout: float) -> None:
        copy(self._shared.data.address + offset, source, nbytes)


class Written(_Announced):
    transport = "ucx"
    _KIND = Kind.WRITTEN

    def __init__(self, mesh: Mesh, link: Link, buffer: int, worker: Worker, handle: bytes) -> None:
        super().__init__(mesh, link, buffer)
        self._worker, self._remote = worker, reach(worker, handle)
        try:
            worker.connect(self._remote, Call(UCX_REACH_SECONDS), UCX_REACH_SECONDS)
        except (Unavailable, DeadlineExceeded) as error:
            raise TransportUnavailable(f"UCX does not reach rank {link.rank}: {error}") from None

    def _write(self, source: int, nbytes: int, offset: int, timeout: float) -> None:
        with interruptible(self._mesh, self._link, timeout) as call:
            self._worker.put([Move(self._remote, offset, source, nbytes)], call, timeout)


@contextmanager
def interruptible(mesh: Mesh, link: Link, timeout: float) -> Iterator[Call]:
    """For a call of UCX's, which may not notice that its peer has died."""
    call = Call(timeout)

    def stop() -> None:
        call.cancelled.set()
        call.interrupt()

    mesh.interrupts.add(stop)
    try:
        mesh.check()
        yield call
    except (TorchStoreError, Cancelled) as error:
        raise mesh.lost(link, error) from None
    finally:
        mesh.interrupts.discard(stop)
