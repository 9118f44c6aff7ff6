"""One TCP connection to or from a data port: framed messages, and bytes in place."""

import ctypes
import errno
import select
import socket
import ssl
import struct
import time
from collections.abc import Callable

import numpy as np
from google.protobuf.message import Message

from torchstore import _native
from torchstore._copy.families import Addresses
from torchstore._net import forks

FRAME_BYTES = 4 << 20
_LENGTH = struct.Struct(">I")
_MOST_VECTORS = 1024
# How often a blocked call looks at its deadline.
_SLICE_SECONDS = 0.2
_SLICE = struct.pack("ll", 0, int(_SLICE_SECONDS * 1e6))

# Python's own calls need a buffer object for each of a tensor's rows.
_move_ranges = _native.function("ts_move_ranges", 4)

Vigil = Callable[[float], None]
"""Is told for how many seconds the peer has been silent, and raises to end the wait."""


class Stream:
    """Its calls raise OSError if the connection breaks. It is for one thread at a time."""

    _SEND_FLAGS: int = socket.MSG_NOSIGNAL
    _FILL_FLAGS: int = socket.MSG_WAITALL

    def __init__(self, sock: socket.socket, vigil: Vigil) -> None:
        forks.keep_from_children(sock)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = sock
        self.vigil = vigil
        self._block_in_slices()

    def _block_in_slices(self) -> None:
        self.socket.settimeout(None)
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            self.socket.setsockopt(socket.SOL_SOCKET, option, _SLICE)

    def send(self, message: Message) -> None:
        data = message.SerializeToString()
        self.send_bytes(memoryview(_LENGTH.pack(len(data)) + data))

    def send_bytes(self, data: memoryview) -> None:
        self._until(len(data), lambda done: self.socket.send(data[done:], self._SEND_FLAGS))

    def fill(self, data: memoryview) -> None:
        self._until(len(data), lambda done: self.socket.recv_into(data[done:], 0, self._FILL_FLAGS))

    def await_peer(self) -> None:
        """Sleeps until the peer sends or closes."""
        poller = select.poll()
        poller.register(self.socket, select.POLLIN)
        poller.poll()

    def receive(self, limit_bytes: int = FRAME_BYTES) -> bytes:
        (length,) = _LENGTH.unpack(self._exactly(_LENGTH.size))
        if length > limit_bytes:
            raise ConnectionError(f"the peer announced a message of {length} bytes")
        return self._exactly(length)

    def _exactly(self, nbytes: int) -> bytes:
        data = memoryview(bytearray(nbytes))
        self.fill(data)
        return bytes(data)

    def move(self, ranges: Addresses, sending: bool) -> None:
        """Sends or fills ranges of host memory, each a row of an address and a size."""
        ends = ranges[:, 1].cumsum()

        def step(done: int) -> int:
            first = int(ends.searchsorted(done, side="right"))
            vectors = np.array(ranges[first : first + _MOST_VECTORS], order="C")
            moved = vectors[0, 1] - (ends[first] - done)
            vectors[0] += moved, -moved
            file = self.socket.fileno()
            return _native.checked(_move_ranges(file, vectors.ctypes.data, len(vectors), sending))

        self._until(int(ends[-1]), step)

    def _until(self, nbytes: int, step: Callable[[int], int]) -> None:
        done, heard = 0, time.monotonic()
        while done < nbytes:
            try:
                if not (moved := step(done)):
                    raise ConnectionResetError("the peer closed the connection")
                done, heard = done + moved, time.monotonic()
            except (BlockingIOError, TimeoutError) as error:
                if error.errno == errno.ETIMEDOUT:  # The kernel has given the connection up.
                    raise
            if done < nbytes:
                self.vigil(time.monotonic() - heard)

    def close(self) -> None:
        self.socket.close()


class TlsStream(Stream):
    """Over a socket that is yet to shake hands, which its first send or receive does."""

    _SEND_FLAGS = _FILL_FLAGS = 0
    socket: ssl.SSLSocket

    def _block_in_slices(self) -> None:
        self.socket.settimeout(_SLICE_SECONDS)

    def await_peer(self) -> None:
        if not self.socket.pending():
            super().await_peer()

    def move(self, ranges: Addresses, sending: bool) -> None:
        for address, nbytes in ranges.tolist():
            data = memoryview((ctypes.c_char * nbytes).from_address(address))
            (self.send_bytes if sending else self.fill)(data)


def accepted(sock: socket.socket, tls: ssl.SSLContext | None, vigil: Vigil) -> Stream:
    """The listener's end of a connection."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if tls is None:
        return Stream(sock, vigil)
    return TlsStream(tls.wrap_socket(sock, server_side=True, do_handshake_on_connect=False), vigil)


def for_at_most(seconds: float) -> Vigil:
    def vigil(silent_seconds: float) -> None:
        if silent_seconds > seconds:
            raise TimeoutError

    return vigil
