"""The ways in which a rank writes into one peer's buffer, and then signals."""

import ctypes
import functools
from abc import ABC, abstractmethod

from torchstore._copy import host
from torchstore._mesh.link import FRAME, Kind, Link, view_of
from torchstore._mesh.mesh import Mesh
from torchstore._mesh.signals import Bell, Shared, post
from torchstore._workers import run_all

# Above it, the C library's copy is the quicker.
_INLINE_BYTES = 32 << 10
_TASK_BYTES = 4 << 20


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

    def put(
        self, source: int, nbytes: int, offset: int, word: int, value: int, timeout: float
    ) -> None:
        if nbytes > _INLINE_BYTES:
            copy(self._data + offset, source, nbytes)
            nbytes = 0
        post(self._data + offset, source, nbytes, self._pad + 8 * word, value, self._bell)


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


class Announced(Sent):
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
