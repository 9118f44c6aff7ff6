"""Meets the other ranks at the controller, and connects to each."""

import functools
import hmac
import os
import secrets
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from torchstore import _background, _process
from torchstore._call import Call
from torchstore._errors import DeadlineExceeded, InvalidInput, Unavailable
from torchstore._mesh.link import Link
from torchstore._net import addresses, forks
from torchstore._net.connection import Connection
from torchstore._net.credentials import Credentials
from torchstore._net.port import DataPort
from torchstore._net.stream import Stream, accepted, for_at_most
from torchstore._net.stubs import Controller
from torchstore._transports.registry import has_rdma
from torchstore.v1 import controller_pb2 as wire
from torchstore.v1.data_port_pb2 import DataHello
from torchstore.v1.handles_pb2 import TcpHandle

MOST_RANKS = 256
_HELLO_BYTES = 1024
PATIENCE_SECONDS = 30.0
# A host that vanishes closes nothing, and is given up after 15 s.
_KEEPALIVE = {socket.TCP_KEEPIDLE: 5, socket.TCP_KEEPINTVL: 2, socket.TCP_KEEPCNT: 5}


class _Listener:
    """Listens until every peer has come. Each shows this rank's secret, and then who it is."""

    def __init__(self, connection: Connection, folder: Path | None, closing: ExitStack) -> None:
        self.secret = secrets.token_bytes(32)
        self.streams: dict[int, tuple[Stream, bool]] = {}
        """By rank, and whether that has also come by the Unix socket."""
        self.sockets: dict[int, socket.socket] = {}
        self.changed = threading.Event()
        self._tls: ssl.SSLContext | None = None
        pem = b""
        if connection.target.credentials.ca is not None:
            from torchstore._net import certificate

            self._tls, pem = certificate.made_up()
            # Unread, they would turn a peer's close into a reset, which drops its last frames.
            self._tls.num_tickets = 0
        self.host = host = addresses.own(facing=addresses.host_of(connection.target.addresses[0]))
        name = f"torchstore-group-{secrets.token_hex(8)}"
        self.path = str(folder / name) if folder else f"\0{name}"
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            port = self._open(family, (host, 0), self._greet, closing).getsockname()[1]
        except OSError as error:
            raise Unavailable(f"this process cannot listen on {host} ({error})") from None
        try:
            self._open(socket.AF_UNIX, self.path, self._greet_local, closing)
            if folder:
                closing.callback(os.unlink, self.path)
                os.chmod(self.path, 0o666)
        except OSError as error:
            raise InvalidInput(f"cannot make a socket in socket_dir, {folder} ({error})") from None
        self.handle = TcpHandle(
            host=host, port=port, secret=self.secret, tls=bool(pem), certificate=pem
        )

    def _open(
        self, family: int, address: Any, greet: Callable[[socket.socket], None], closing: ExitStack
    ) -> socket.socket:
        listener = closing.enter_context(socket.socket(family))
        forks.keep_from_children(listener)
        listener.bind(address)
        listener.listen(2 * MOST_RANKS)
        closing.callback(listener.shutdown, socket.SHUT_RDWR)

        def serve(sock: socket.socket) -> None:
            try:
                greet(sock)
            except Exception:  # A stranger may send anything.
                sock.close()
            self.changed.set()

        def accept() -> None:
            with suppress(OSError):
                while True:
                    _background.start("group", functools.partial(serve, listener.accept()[0]))

        _background.start("group", accept)
        return listener

    def _check(self, secret: bytes) -> None:
        if not hmac.compare_digest(secret, self.secret):
            raise ConnectionError

    def _greet(self, sock: socket.socket) -> None:
        for option, value in _KEEPALIVE.items():
            sock.setsockopt(socket.IPPROTO_TCP, option, value)
        stream = accepted(sock, self._tls, for_at_most(PATIENCE_SECONDS))
        self._check(DataHello.FromString(stream.receive(_HELLO_BYTES)).secret)
        stream.fill(who := memoryview(bytearray(2)))
        stream.vigil = lambda _: None
        self.streams[who[0]] = stream, bool(who[1])

    def _greet_local(self, sock: socket.socket) -> None:
        forks.keep_from_children(sock)
        sock.settimeout(PATIENCE_SECONDS)
        hello = sock.recv(len(self.secret) + 1)
        self._check(hello[:-1])
        self.sockets[hello[-1]] = sock

    def hand_over(self, link: Link) -> bool:
        """Returns whether the peer has come by all its ways."""
        link.incoming, came_locally = self.streams.get(link.rank, (None, False))
        link.local = link.local or self.sockets.get(link.rank)
        link.is_local = link.local is not None
        return link.incoming is not None and (link.is_local or not came_locally)


def _connect_locally(path: str, hello: bytes) -> socket.socket | None:
    """Reaching it is what shows that the two can share memory."""
    sock = socket.socket(socket.AF_UNIX)
    forks.keep_from_children(sock)
    sock.settimeout(PATIENCE_SECONDS)
    try:
        sock.connect(path)
        sock.sendall(hello)
    except OSError:
        sock.close()
        return None
    return sock


def _connect(link: Link, rank: int, call: Call) -> None:
    handle = bytes.fromhex(link.about["port"])
    if rank > link.rank:
        hello = TcpHandle.FromString(handle).secret + bytes([rank])
        link.local = _connect_locally(link.about["socket"], hello)
    port = DataPort(handle, f"rank {link.rank}", Credentials())
    link.outgoing = port.connect(call, PATIENCE_SECONDS)
    try:
        link.outgoing.send_bytes(memoryview(bytes([rank, link.local is not None])))
    except OSError as error:
        raise Unavailable(f"rank {link.rank} has gone ({error})") from None


def join(
    connection: Connection, name: str, rank: int, size: int, folder: Path | None, call: Call
) -> list[Link]:
    """A link for each rank. This one's own has no connection."""
    with ExitStack() as closing, ExitStack() as on_failure:
        listening = _Listener(connection, folder, closing)
        about = {
            "port": listening.handle.SerializeToString().hex(),
            "socket": listening.path,
            "host": listening.host,
            "process": _process.identity.value,
            "id": secrets.randbits(63),
            "rdma": has_rdma(),
        }
        request = wire.JoinRequest(group=connection.key(name), rank=rank, size=size)
        words = connection.meet(Controller.Join, request, about, call)
        links = [Link(each, word) for each, word in enumerate(words)]
        links[rank].is_local = True
        peers = links[rank + 1 :] + links[:rank]
        # All have met, so the rest takes a moment, however little of the timeout is left.
        connecting = Call(PATIENCE_SECONDS)
        for link in peers:
            on_failure.callback(link.close)
            _connect(link, rank, connecting)
        while True:
            listening.changed.clear()
            if not (late := [link.rank for link in peers if not listening.hand_over(link)]):
                on_failure.pop_all()
                return links
            if not listening.changed.wait(connecting.remaining()):
                raise DeadlineExceeded(f"ranks {late} met the others, and did not connect")
