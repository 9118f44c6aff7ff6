"""A writer's data port, where it answers readers as a volume would."""

import functools
import hmac
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from google.protobuf.message import DecodeError, Message

from torchstore import _background, _stats
from torchstore._copy.families import CopyFamily
from torchstore._errors import TorchStoreError, TransportUnavailable
from torchstore._limits import LEASE_SECONDS
from torchstore._net import forks, local
from torchstore._net.rpc import failure_of
from torchstore._net.stream import Stream, accepted, for_at_most
from torchstore._net.stubs import Volume
from torchstore._offer.leases import Leases, Offered
from torchstore._process import boot_id
from torchstore._transports.base import Exporter
from torchstore._transports.registry import TCP, TRANSPORTS
from torchstore._transports.tcp.client import pour
from torchstore.v1 import data_port_pb2 as port
from torchstore.v1 import volume_pb2 as wire
from torchstore.v1.common_pb2 import Done
from torchstore.v1.handles_pb2 import TcpHandle

_MOST_CONNECTIONS = 8192
# Each may hold a staging buffer.
_MOST_COPIES = 32
_HELLO_BYTES = 1024
_HELLO_SECONDS = 10.0


class Server:
    """Owns a listening socket, and a thread for each connection."""

    def __init__(self, leases: Leases, host: str, tls: bool) -> None:
        self._leases = leases
        self._exporters = {each.name: each.exporter(tls) for each in TRANSPORTS if each.exporter}
        self._secret, self._guarded_secret = secrets.token_bytes(32), secrets.token_bytes(32)
        self._tls, pem = None, b""
        if tls:
            from torchstore._net import certificate

            self._tls, pem = certificate.made_up()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, 0), family=family, backlog=1024)
        forks.keep_from_children(self._listener)
        port_number = self._listener.getsockname()[1]
        self.handle, self.guarded_handle = (
            TcpHandle(
                host=host,
                port=port_number,
                secret=secret,
                tls=tls,
                certificate=pem,
                boot_id=boot_id(),
            ).SerializeToString()
            for secret in (self._secret, self._guarded_secret)
        )
        self._closed = threading.Event()
        self._connections: set[socket.socket] = set()
        self._watchers: set[socket.socket] = set()
        self._room = threading.Semaphore(_MOST_CONNECTIONS)
        self._copies = threading.Semaphore(_MOST_COPIES)
        _background.start("offer", self._accept)

    def _accept(self) -> None:
        with self._listener:
            while not self._closed.is_set():
                try:
                    sock, _ = self._listener.accept()
                except OSError:  # Out of descriptors, or closed.
                    self._closed.wait(0.1)
                    continue
                if not self._room.acquire(blocking=False):
                    sock.close()
                    continue
                # What a reader's request makes go wrong is not for the writer's calls to raise.
                _background.start(
                    "offer", functools.partial(self._serve, sock), failed=lambda _: None
                )

    def _serve(self, sock: socket.socket) -> None:
        with suppress(OSError, DecodeError), ExitStack() as undo:
            undo.callback(self._room.release)
            undo.enter_context(sock)
            stream = accepted(sock, self._tls, for_at_most(_HELLO_SECONDS))
            undo.callback(stream.close)
            self._connections.add(stream.socket)
            undo.callback(self._connections.remove, stream.socket)
            hello = port.DataHello.FromString(stream.receive(_HELLO_BYTES))
            stream.vigil = for_at_most(LEASE_SECONDS)
            trusted = hmac.compare_digest(hello.secret, self._secret)
            if trusted or hmac.compare_digest(hello.secret, self._guarded_secret):
                while not self._closed.is_set():
                    stream.await_peer()
                    self._answer(stream, port.DataRequest.FromString(stream.receive()), trusted)

    def _answer(self, stream: Stream, request: port.DataRequest, trusted: bool) -> None:
        try:
            match request.WhichOneof("kind"):
                case "call":
                    reply = self._call(request.call, stream.socket.getpeername()[0], trusted)
                    stream.send(wire.LocalReply(reply=reply.SerializeToString()))
                case "read":
                    self._read(stream, request.read)
                case "watch":
                    self._be_watched(stream, request.watch)
                case _:
                    raise ConnectionError
        except TorchStoreError as error:
            stream.send(wire.LocalReply(failure=failure_of(error), description=str(error)))
        except (OSError, DecodeError):
            raise
        except Exception as error:
            failure = failure_of(TorchStoreError())
            stream.send(
                wire.LocalReply(failure=failure, description=f"its writer failed: {error!r}")
            )
            raise

    @contextmanager
    def _sending(self, chunk: wire.ChunkRequest, transport: str) -> Iterator[list[CopyFamily]]:
        using = self._leases.using(
            chunk.lease.caller.client_id, lambda o: o.piece.id == chunk.piece
        )
        with self._copies, using as offered:
            families = offered.exposed.select(
                chunk.regions, offered.objects, offered.objects_offset
            )
            yield families
        _stats.moved(transport, False, sum(family.nbytes for family in families))

    def _read(self, stream: Stream, chunk: wire.ChunkRequest) -> None:
        with self._sending(chunk, TCP.name) as families:
            stream.send(wire.LocalReply(reply=b""))
            try:
                pour(stream, families, sending=True)
            except Exception as error:  # A reply now would be taken for the piece's bytes.
                raise ConnectionError from error

    def _be_watched(self, stream: Stream, caller: wire.Caller) -> None:
        self._watchers.add(stream.socket)
        try:
            stream.send(wire.LocalReply(reply=b""))
            stream.await_peer()
        finally:
            with suppress(KeyError):
                self._watchers.remove(stream.socket)
                self._leases.end_session(caller.client_id)
        raise ConnectionError

    def _call(self, call: wire.LocalCall, reader_host: str, trusted: bool) -> Message:
        match call.method:
            case Volume.Lease.path:
                lease = wire.LeaseRequest.FromString(call.request)
                found = self._leases.lease(lease.lease, lease.pieces, call.timeout_millis / 1000)
                return wire.LeaseReply(grants=map(_grant, found))
            case Volume.Attach.path | Volume.Transfer.path if not trusted:
                raise TransportUnavailable(
                    "a handle of cuda-ipc or ucx could also write, so a read token gets one only "
                    "with --trust-readers"
                )
            case Volume.Attach.path:
                return self._attach(wire.AttachRequest.FromString(call.request), reader_host)
            case Volume.Transfer.path if not (
                asked := wire.TransferRequest.FromString(call.request)
            ).write:
                exporter = self._exporter(asked.remote.transport)
                with self._sending(asked.chunk, asked.remote.transport) as families:
                    exporter.transfer(families, asked.remote.data, reader_host)
            case Volume.Confirm.path:
                self._leases.confirm(wire.ConfirmRequest.FromString(call.request).lease)
            case Volume.Release.path:
                self._leases.release(wire.LeaseRef.FromString(call.request))
            case Volume.Renew.path:
                self._leases.renew(wire.Caller.FromString(call.request).client_id)
            case _:
                raise TransportUnavailable("a writer's offer does not take that call")
        return Done()

    def _exporter(self, transport: str) -> Exporter:
        if transport not in self._exporters:
            raise TransportUnavailable("that transport does not reach a writer's own tensors")
        return self._exporters[transport]

    def _attach(self, request: wire.AttachRequest, reader_host: str) -> wire.Handle:
        name, client_id = request.transport, request.caller.client_id
        if name == TCP.name:
            return wire.Handle(transport=name, data=self.handle)
        exporter = self._exporter(name)
        with self._leases.using(client_id, lambda o: o.exposed.arena == request.arena) as offered:
            exposed = offered.exposed
            export = (
                exporter.export_with_descriptors if request.takes_descriptors else exporter.export
            )
            data = exposed.export(
                (name, request.takes_descriptors), lambda: export(exposed, reader_host)
            )
        return wire.Handle(transport=name, data=data)

    def detach_readers(self) -> None:
        with suppress(KeyError):
            while True:
                local.hang_up(self._watchers.pop())

    def close(self) -> None:
        self._closed.set()
        for sock in (self._listener, *self._connections.copy()):
            local.hang_up(sock)


def _grant(offered: Offered) -> wire.Grant:
    piece = offered.piece
    extent = wire.Extent(arena=offered.exposed.arena, size_bytes=piece.size_bytes)
    return wire.Grant(piece=piece.id, gpu=piece.holders[0].gpu, extents=[extent])
