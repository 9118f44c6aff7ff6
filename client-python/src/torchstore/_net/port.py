"""The client's end of a holder's data port."""

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from torchstore._call import Call
from torchstore._errors import Unavailable
from torchstore._net.credentials import Credentials, trusting
from torchstore._net.rpc import refusal
from torchstore._net.stream import Stream, TlsStream, Vigil
from torchstore._net.stubs import Method
from torchstore._process import boot_id, when_collected
from torchstore.v1 import data_port_pb2 as wire
from torchstore.v1.handles_pb2 import TcpHandle
from torchstore.v1.volume_pb2 import LocalCall, LocalReply

Q = TypeVar("Q", bound=Message)
R = TypeVar("R", bound=Message)
T = TypeVar("T")

_IDLE_CONNECTIONS = 8


class DataPort:
    """Owns the idle connections to one holder. Whatever is done on one must be safe to repeat."""

    def __init__(self, handle: bytes, holder: str, credentials: Credentials) -> None:
        self.credentials = credentials
        self._handle = TcpHandle.FromString(handle)
        self.host = self._handle.host
        self.is_on_this_host = self._handle.boot_id == boot_id()
        self._name = f"{holder} at {self._handle.host}:{self._handle.port}"
        idle: list[Stream] = []
        self._idle = idle
        when_collected(self, lambda: list(map(Stream.close, idle)))

    def connect(self, call: Call, patience: float) -> Stream:
        address = self._handle.host, self._handle.port
        try:
            sock = socket.create_connection(address, min(call.attempt_seconds(), patience))
            stream = self._stream_over(sock, self._vigil(call, patience))
            stream.send(wire.DataHello(secret=self._handle.secret))
        except OSError as error:
            if not call.remaining():
                raise call.expired() from None
            raise Unavailable(f"{self._name} cannot be reached ({error})") from None
        return stream

    def _stream_over(self, sock: socket.socket, vigil: Vigil) -> Stream:
        if not self._handle.tls:
            return Stream(sock, vigil)
        own = self._handle.certificate.decode()
        context = trusting(own, check_host=False) if own else trusting(self.credentials.ca or "")
        secured = context.wrap_socket(
            sock, server_hostname=self.host, do_handshake_on_connect=False
        )
        return TlsStream(secured, vigil)

    def _vigil(self, call: Call, patience: float) -> Vigil:
        ends = time.monotonic() + call.attempt_seconds()

        def vigil(silent_seconds: float) -> None:
            call.check_cancelled()
            if time.monotonic() > ends:
                raise call.expired()
            if silent_seconds > patience:
                raise Unavailable(f"{self._name} has been silent for {patience:g} s")

        return vigil

    def use(self, work: Callable[[Stream], T], call: Call, patience: float) -> T:
        """Runs an exchange, again on a new connection if an idle one turns out to be closed."""
        with suppress(IndexError, OSError):
            stream = self._idle.pop()
            stream.vigil = self._vigil(call, patience)
            return self._run(work, stream)
        try:
            return self._run(work, self.connect(call, patience))
        except (OSError, DecodeError) as error:
            raise Unavailable(f"the connection to {self._name} broke ({error})") from None

    def _run(self, work: Callable[[Stream], T], stream: Stream) -> T:
        try:
            result = work(stream)
        except BaseException:
            stream.close()
            raise
        if len(self._idle) < _IDLE_CONNECTIONS:
            self._idle.append(stream)
        else:
            stream.close()
        return result

    def ask(self, method: Method[Q, R], request: Q, call: Call, patience: float) -> R:
        """A call of Volume, to a writer that offers its tensors."""
        named = LocalCall(
            method=method.path,
            request=request.SerializeToString(),
            timeout_millis=int(min(call.attempt_seconds(), patience) * 1000),
        )

        def exchange(stream: Stream) -> bytes:
            stream.send(wire.DataRequest(call=named))
            return answer(stream)

        return method.reply.FromString(self.use(exchange, call, patience))


def answer(stream: Stream) -> bytes:
    """The holder's next reply. A refusal is raised."""
    reply = LocalReply.FromString(stream.receive(256 << 20))
    if reply.HasField("failure"):
        raise refusal(reply.failure, reply.description)
    return reply.reply
