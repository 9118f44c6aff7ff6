"""A volume's Unix socket: the greeting, and calls that are relayed through it."""

import functools
import socket
import time
from collections.abc import Callable
from contextlib import suppress

import grpc
from google.protobuf.message import DecodeError

from torchstore._net import forks
from torchstore._net.credentials import Credentials
from torchstore._net.recalls import Recalls
from torchstore.v1 import common_pb2 as common
from torchstore.v1 import volume_pb2 as wire

PACKET_BYTES = 64 << 10
_MOST_SOCKETS = 16
# A call that takes longer is pinged after, and the ping has as long.
_QUIET_SECONDS = 3.0
_NO_ANSWER = (grpc.StatusCode.DEADLINE_EXCEEDED.value[0], grpc.StatusCode.UNAVAILABLE.value[0])


class Unanswered(Exception):
    """The volume, or the service behind it, has been silent for so many seconds."""


def greet(
    volume: common.VolumeInfo, hello: wire.Hello, timeout: float
) -> tuple[socket.socket, Recalls]:
    """Raises OSError unless that very volume answers: another container may have another there."""
    sock = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    forks.keep_from_children(sock)
    try:
        sock.settimeout(timeout)
        sock.connect(volume.socket_path)
        sock.send(hello.SerializeToString())
        answer, files, flags, _ = socket.recv_fds(sock, PACKET_BYTES, 1)
        if flags & socket.MSG_CTRUNC:
            raise ConnectionError("this process may open no more files")
        recalls = Recalls(*files)
        with suppress(DecodeError):
            if common.VolumeRef.FromString(answer) == volume.ref:
                return sock, recalls
        raise ConnectionError("that volume does not answer there, or refuses the token")
    except BaseException:
        sock.close()
        raise


def hang_up(sock: socket.socket) -> None:
    """Wakes whoever is waiting on the socket."""
    with suppress(OSError):
        # A TLS socket's own would leave its other threads speaking plain text.
        socket.socket.shutdown(sock, socket.SHUT_RDWR)


def _received(sock: socket.socket) -> bytes | None:
    try:
        packet = sock.recv(PACKET_BYTES)
    except TimeoutError:
        return None
    if not packet:
        raise ConnectionResetError
    return packet


class Relay:
    """A shortcut at a fifth of gRPC's cost. Each of its few sockets carries one call at a time."""

    def __init__(self, volume: common.VolumeInfo, credentials: Credentials) -> None:
        self._volume = volume
        self.credentials = credentials
        self._tickets = [None] * _MOST_SOCKETS
        self._idle: list[socket.socket] = []
        self._closed = False

    def ask(
        self,
        call: wire.LocalCall,
        timeout: float,
        interrupts: set[Callable[[], object]],
        meanwhile: Callable[[], object] = bool,
    ) -> wire.LocalReply | None:
        """None if the call must be made over gRPC after all. Raises TimeoutError or Unanswered.

        While it waits, `interrupts` has a way to end the wait, and it runs `meanwhile`.
        """
        if self._closed or call.ByteSize() > PACKET_BYTES:
            return None
        try:
            self._tickets.pop()
        except IndexError:
            return None
        try:
            packet = self._exchange(call, timeout, interrupts, meanwhile)
        except TimeoutError:
            raise
        except OSError:
            return None
        finally:
            self._tickets.append(None)
        reply = wire.LocalReply.FromString(packet)
        return None if reply.too_large else reply

    def _exchange(
        self,
        call: wire.LocalCall,
        timeout: float,
        interrupts: set[Callable[[], object]],
        meanwhile: Callable[[], object] = bool,
    ) -> bytes:
        ends = time.monotonic() + timeout
        sock = self._socket(timeout)
        interrupts.add(interrupt := functools.partial(hang_up, sock))
        try:
            if sock.gettimeout() != (quiet := min(timeout, _QUIET_SECONDS)):
                sock.settimeout(quiet)
            sock.send(call.SerializeToString())
            meanwhile()
            while (answer := _received(sock)) is None:
                if (left := ends - time.monotonic()) > _QUIET_SECONDS:
                    self._ping(call, interrupts)
                elif left <= 0:
                    raise TimeoutError
                sock.settimeout(min(max(ends - time.monotonic(), 0.001), _QUIET_SECONDS))
        except BaseException:
            sock.close()
            raise
        finally:
            interrupts.discard(interrupt)
        self._idle.append(sock)
        if self._closed:
            self.close()
        return answer

    def _socket(self, timeout: float) -> socket.socket:
        try:
            return self._idle.pop()
        except IndexError:
            pass
        try:
            return greet(self._volume, wire.Hello(for_calls=True), min(timeout, _QUIET_SECONDS))[0]
        except TimeoutError:
            if timeout > _QUIET_SECONDS:
                raise Unanswered(_QUIET_SECONDS) from None
            raise

    def _ping(self, call: wire.LocalCall, interrupts: set[Callable[[], object]]) -> None:
        """Takes the way of a call that is being waited for."""
        ping = wire.LocalCall(
            method=call.method.rpartition("/")[0] + "/Ping",
            timeout_millis=int(_QUIET_SECONDS * 1000),
            token=call.token,
        )
        with suppress(TimeoutError):
            reply = wire.LocalReply.FromString(self._exchange(ping, _QUIET_SECONDS, interrupts))
            if reply.status not in _NO_ANSWER or reply.HasField("failure"):
                return
        raise Unanswered(2 * _QUIET_SECONDS)

    def close(self) -> None:
        self._closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop().close()
