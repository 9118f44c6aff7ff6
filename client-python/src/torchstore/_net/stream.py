"""One TCP connection to or from a data port: framed messages, and bytes in place."""

import ctypes
import errno
import os
import select
import socket
import struct
import time
from collections.abc import Callable

import numpy as np
from google.protobuf.message import Message

from torchstore._copy.plan import Addresses
from torchstore._net import forks

FRAME_BYTES = 4 << 20
_LENGTH = struct.Struct(">I")
_MOST_VECTORS = 1024
# How often a blocked call looks at its deadline.
_SLICE = struct.pack("ll", 0, 200_000)

# Python's own calls need a buffer object for each of a tensor's rows.
_libc = ctypes.CDLL(None, use_errno=True)
for _function in (_libc.sendmsg, _libc.recvmsg):
    _function.argtypes = [ctypes.c_int, ctypes.c_char_p, ctypes.c_int]
    _function.restype = ctypes.c_ssize_t
_HEADER = struct.Struct("16xQQ24x")

Vigil = Callable[[float], None]
"""Is told for how many seconds the peer has been silent, and raises to end the wait."""


class Stream:
    """Its calls raise OSError if the connection breaks. It is for one thread at a time."""

    def __init__(self, sock: socket.socket, vigil: Vigil) -> None:
        forks.keep_from_children(sock)
        sock.settimeout(None)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            sock.setsockopt(socket.SOL_SOCKET, option, _SLICE)
        self.socket = sock
        self.vigil = vigil

    def send(self, message: Message) -> None:
        data = message.SerializeToString()
        unsent = memoryview(_LENGTH.pack(len(data)) + data)
        self._until(len(unsent), lambda done: self.socket.send(unsent[done:], socket.MSG_NOSIGNAL))

    def await_bytes(self) -> bool:
        """Sleeps until the peer sends, and returns whether it did rather than close."""
        poller = select.poll()
        poller.register(self.socket, select.POLLIN)
        poller.poll()
        return bool(self.socket.recv(1, socket.MSG_PEEK))

    def receive(self, limit_bytes: int = FRAME_BYTES) -> bytes:
        (length,) = _LENGTH.unpack(self._exactly(_LENGTH.size))
        if length > limit_bytes:
            raise ConnectionError(f"the peer announced a message of {length} bytes")
        return self._exactly(length)

    def _exactly(self, nbytes: int) -> bytes:
        data = memoryview(bytearray(nbytes))
        self._until(nbytes, lambda done: self.socket.recv_into(data[done:], 0, socket.MSG_WAITALL))
        return bytes(data)

    def move(self, ranges: Addresses, sending: bool) -> None:
        """Sends or fills ranges of host memory, each a row of an address and a size."""
        function = _libc.sendmsg if sending else _libc.recvmsg
        flags = socket.MSG_NOSIGNAL if sending else socket.MSG_WAITALL
        ends = ranges[:, 1].cumsum()

        def step(done: int) -> int:
            first = int(ends.searchsorted(done, side="right"))
            vectors = np.array(ranges[first : first + _MOST_VECTORS], order="C")
            moved = vectors[0, 1] - (ends[first] - done)
            vectors[0] += moved, -moved
            header = ctypes.create_string_buffer(_HEADER.pack(vectors.ctypes.data, len(vectors)))
            result: int = function(self.socket.fileno(), header, flags)
            if result < 0:
                code = ctypes.get_errno()
                raise OSError(errno.EAGAIN if code == errno.EINTR else code, os.strerror(code))
            return result

        self._until(int(ends[-1]), step)

    def _until(self, nbytes: int, step: Callable[[int], int]) -> None:
        done, heard = 0, time.monotonic()
        while done < nbytes:
            try:
                if not (moved := step(done)):
                    raise ConnectionResetError("the peer closed the connection")
                done, heard = done + moved, time.monotonic()
            except BlockingIOError:
                pass
            if done < nbytes:
                self.vigil(time.monotonic() - heard)

    def close(self) -> None:
        self.socket.close()
