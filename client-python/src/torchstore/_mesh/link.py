"""The connections between two ranks, and the frames on them."""

import ctypes
import enum
import json
import socket
import struct
import threading
import time
from contextlib import suppress
from typing import Any

from torchstore._net.stream import Stream

FRAME = struct.Struct("<6q")
"""A kind, a buffer's id, an offset in it, a count of bytes, a word of its pad and its value."""
_JOINED_BYTES = 32 << 10
_PARTING_SECONDS = 1.0


class Kind(enum.IntEnum):
    PUT = 1
    """The bytes follow."""
    STAGED = 2
    """They lie on the buffer's stage."""
    WRITTEN = 3
    """A one-sided write has put them into the buffer, or if that is on a GPU onto its stage."""
    SAY = 4
    """JSON follows, for a collective call."""
    FAIL = 5
    """JSON follows, with the cause."""
    LEAVE = 6


def view_of(address: int, nbytes: int) -> memoryview:
    return memoryview((ctypes.c_char * nbytes).from_address(address)).cast("B")


class Link:
    """Each direction has a connection of its own, since TLS serves one thread at a time."""

    def __init__(self, rank: int, about: dict[str, Any]) -> None:
        self.rank = rank
        self.alone = (rank,)
        self.about = about
        """What it said at the meeting."""
        self.outgoing: Stream | None = None
        self.incoming: Stream | None = None
        self.local: socket.socket | None = None
        """Carries descriptors, between ranks that can share memory."""
        self.is_local = False
        self.has_left = False
        self.is_heard_out = threading.Event()
        """Set once nothing more of the peer's will be landed."""
        self.said: dict[str, tuple[Any, list[int]]] = {}
        """By topic, each with its descriptors."""
        self._sending = threading.Lock()

    def why_not_local(self, own_rank: int) -> str:
        first, second = sorted((own_rank, self.rank))
        apart = f"ranks {first} and {second} do not reach each other's Unix sockets"
        return "" if self.is_local else apart

    def send(self, header: bytes, payload: bytes | memoryview, timeout: float) -> None:
        """Raises OSError. After that the connection is of no more use."""
        ends = time.monotonic() + timeout

        def vigil(_: float) -> None:
            if time.monotonic() > ends:
                raise TimeoutError(f"it took no more bytes within {timeout:g} s")

        stream = self.outgoing
        if stream is None or not self._sending.acquire(timeout=timeout):
            raise TimeoutError("an earlier frame is still on its way")
        try:
            stream.vigil = vigil
            if len(payload) <= _JOINED_BYTES:
                stream.send_bytes(memoryview(header + payload))
            else:
                stream.send_bytes(memoryview(header))
                stream.send_bytes(memoryview(payload))
        except BaseException:
            self.outgoing = None
            stream.close()
            raise
        finally:
            self._sending.release()

    def send_json(self, kind: Kind, value: object, timeout: float, file: int | None = None) -> None:
        has_file = file is not None and self.local is not None
        if file is not None and self.local is not None:
            socket.send_fds(self.local, [b"f"], [file], socket.MSG_NOSIGNAL)
        text = json.dumps(value).encode()
        self.send(FRAME.pack(kind, 0, 0, len(text), 0, has_file), text, timeout)

    def part(self, kind: Kind, value: object) -> None:
        with suppress(OSError):
            self.send_json(kind, value, _PARTING_SECONDS)

    def close(self) -> None:
        """The thread that reads the incoming stream closes that."""
        if self.incoming:
            with suppress(OSError):
                socket.socket.shutdown(self.incoming.socket, socket.SHUT_RDWR)
        for each in (self.outgoing, self.local):
            if each:
                each.close()
