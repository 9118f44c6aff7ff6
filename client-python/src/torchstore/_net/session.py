"""This client's session with one holder: a volume, or a writer that offers its tensors."""

import functools
import itertools
import math
import select
import socket
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from google.protobuf.message import Message

from torchstore import _background
from torchstore._call import Call
from torchstore._errors import DeadlineExceeded, TorchStoreError, TransportUnavailable, Unavailable
from torchstore._net import addresses, local, reports
from torchstore._net.credentials import Credentials
from torchstore._net.port import DataPort, answer
from torchstore._net.recalls import Recalls
from torchstore._net.rpc import RpcClient
from torchstore._net.setbacks import Setbacks
from torchstore._net.silence import Silence
from torchstore._net.stubs import Controller, Method, Volume
from torchstore._process import described, when_collected
from torchstore.v1 import common_pb2 as common
from torchstore.v1 import volume_pb2 as wire
from torchstore.v1.data_port_pb2 import DataRequest

Q = TypeVar("Q", bound=Message)
R = TypeVar("R", bound=Message)
T = TypeVar("T")

_RENEW_SECONDS = 10.0


class HolderSession:
    """Owns the volume's Unix socket, if it can be reached, and what transports have attached.

    The volume reuses a local client's memory once that socket closes, so it closes only when the
    session is collected, and every lease keeps its session alive.
    """

    def __init__(
        self,
        info: common.VolumeInfo,
        client_id: str,
        credentials: Credentials,
        call: Call,
        controller: RpcClient,
    ) -> None:
        self.info = info
        self.name = f"{'the writer' if info.offer else 'volume'} {info.ref.id}"
        self.is_gone = False
        self.takes_values = True
        """Until it is found to be of a release without Put and Get."""
        self.relay: local.Relay | None = None
        self.offer = DataPort(info.offer, self.name, credentials) if info.offer else None
        self.credentials = credentials = credentials.at(info.address)
        self._client: RpcClient | None = None
        self._leases: weakref.WeakSet[object] = weakref.WeakSet()
        self._renewing = threading.Lock()
        self._lease_ids = itertools.count(1)
        self._lock = threading.Lock()
        self._attached: dict[Hashable, Any] = {}
        self._is_watching = False
        self.silence = Silence(controller.silence)
        self.setbacks = Setbacks()
        with self._patiently(call) as seconds:
            greeted = _greet(info, client_id, credentials, seconds)
        self._socket, self.recalls, self.why_not_local = greeted
        self.caller = wire.Caller(
            volume=info.ref, client_id=client_id, local=self.is_local, process=described()
        )
        self.reports_to = reports.Collector(controller, Controller.Report)
        """Who hears of the copies with this holder."""
        if (sock := self._socket) is not None:
            self.relay = relay = local.Relay(info, credentials)
            when_collected(self, relay.close)
            self._watch(sock)
            self.reports_to = reports.Collector(self._volume(), Volume.Report)

    @property
    def is_local(self) -> bool:
        return self._socket is not None

    @property
    def host(self) -> str:
        return self.offer.host if self.offer else addresses.host_of(self.info.address)

    @property
    def is_on_this_host(self) -> bool:
        """Whether that is certain. A volume in another container may be there all the same."""
        if self.offer:
            return self.offer.is_on_this_host
        return self.is_local or addresses.is_loopback(self.info.address)

    def new_lease_ref(self) -> wire.LeaseRef:
        return wire.LeaseRef(caller=self.caller, id=next(self._lease_ids))

    def keep_alive(self, lease: object) -> None:
        """Renews the session, with the present token, for as long as the object exists."""
        self._leases.add(lease)
        self._begin_renewing()

    def _begin_renewing(self) -> None:
        if self._leases and self._renewing.acquire(blocking=False):
            _background.start("renew", functools.partial(_renew_leases, weakref.ref(self)))

    def ask(
        self,
        method: Method[Q, R],
        request: Q,
        call: Call,
        *,
        background: bool = False,
        patience: float = math.inf,
        waits: bool = False,
    ) -> R:
        """With `waits`, a volume that says it is at work, as on its disk, gets `patience` anew."""
        if self.is_gone:
            raise self._gone()
        if self.offer:
            return self.offer.ask(method, request, call, patience)
        client = self._volume()
        while patience < call.remaining():
            spell = call.within(patience)
            try:
                return client.ask(method, request, spell, background=background)
            except DeadlineExceeded:
                raise self.silence.of(self.name, patience) from None
            except Unavailable:
                # Any other cause ends the call well before its time does.
                if not waits or spell.remaining() > 1 or self.silence.is_too_long:
                    raise
        return client.ask(method, request, call, background=background)

    def _volume(self) -> RpcClient:
        # A client of hundreds of volumes talks to few.
        client = self._client = self._client or RpcClient(
            "volume", [self.info.address], self.credentials, self.silence
        )
        client.relay = self.relay
        return client

    @contextmanager
    def _patiently(self, call: Call) -> Iterator[float]:
        """Gives the timeout for a step on the volume's socket."""
        patience = self.silence.patience()
        try:
            yield min(call.attempt_seconds(), patience)
        except TimeoutError:
            error = self.silence.of(self.name, patience) if call.remaining() else call.expired()
            raise error from None

    def attached(
        self,
        transport: str,
        arena: int,
        key: Hashable,
        make: Callable[[bytes], T],
        call: Call,
        patience: float = math.inf,
        edition: int = 0,
        takes_descriptors: bool = False,
        port: str = "",
    ) -> T:
        """What a transport made of an arena's handle. It lasts as the memory and the edition do."""
        attached, name = self._attached, (transport, arena, key)
        found: tuple[int, T] | None = attached.get(name)
        if found and found[0] == edition:
            reports.looked_up(self.reports_to, transport, True)
            return found[1]
        reports.looked_up(self.reports_to, transport, False)
        if self.offer:
            self._watch_offer(self.offer, call, patience)
        request = wire.AttachRequest(
            caller=self.caller,
            arena=arena,
            transport=transport,
            takes_descriptors=takes_descriptors,
            port=port,
        )
        handle = self.ask(Volume.Attach, request, call, patience=patience)
        with call.holding(self._lock):
            found = attached.get(name)
            if not found or found[0] != edition:
                found = attached[name] = edition, make(handle.data)
            return found[1]

    def descriptor_for(self, packet: bytes, call: Call) -> int:
        """Sends a packet on the socket, and takes the descriptor that comes back with it.

        Only for the `make` of `attached`, which lets one thread in at a time.
        """
        assert self._socket is not None
        with self._patiently(call) as seconds:
            try:
                self._socket.settimeout(seconds)
                self._socket.send(packet)
                while True:
                    echo, files, _, _ = socket.recv_fds(self._socket, local.PACKET_BYTES, 1)
                    if not echo:
                        raise self._gone()
                    if not files:
                        raise TransportUnavailable("this process may open no more files")
                    if echo == packet:
                        return files[0]
                    socket.close(files[0])  # The answer to a call that timed out.
            except TimeoutError:
                raise
            except OSError:
                raise self._gone() from None

    def _gone(self) -> Unavailable:
        return Unavailable(f"{self.name} has stopped")

    def _watch_offer(self, port: DataPort, call: Call, patience: float) -> None:
        """A mapping keeps a writer's memory taken, even once the writer is dead."""
        with call.holding(self._lock):
            if not self._is_watching:
                stream = port.connect(call, patience)
                try:
                    stream.send(DataRequest(watch=self.caller))
                    answer(stream)
                except OSError:
                    raise self._gone() from None
                self._watch(stream.socket)

    def _watch(self, sock: socket.socket) -> None:
        self._is_watching = True
        when_collected(self, lambda: local.hang_up(sock))
        _background.start("session", functools.partial(_await_close, weakref.ref(self), sock))

    def _on_close(self) -> None:
        self.is_gone = self.is_local
        with self._lock:
            self._attached, self._is_watching = {}, False


def _greet(
    info: common.VolumeInfo, client_id: str, credentials: Credentials, seconds: float
) -> tuple[socket.socket | None, Recalls, str]:
    """The socket, or why there is none."""
    if info.offer:
        return None, Recalls(), "the piece lies in its writer's own tensors"
    hello = wire.Hello(client_id=client_id, token=credentials.token, heeds_recalls=True)
    try:
        if not credentials.are_for(info.socket_path):
            raise ConnectionError(f"it is not that of the service at {info.address}")
        # Whatever else may listen at that path here must not be told the token.
        local.greet(info, wire.Hello(for_calls=True), seconds)[0].close()
        return *local.greet(info, hello, seconds), ""
    except TimeoutError:
        raise
    except OSError as error:
        where = f"the socket of volume {info.ref.id}, {info.socket_path},"
        return None, Recalls(), f"{where} is out of reach ({error})"


def _await_close(reference: weakref.ref[HolderSession], sock: socket.socket) -> None:
    poller = select.poll()
    poller.register(sock, select.POLLRDHUP)
    poller.poll()
    if session := reference():
        session._on_close()
    sock.close()


def _renew_leases(reference: weakref.ref[HolderSession]) -> None:
    time.sleep(_RENEW_SECONDS)
    while (session := reference()) and session._leases:
        with _background.reporting(), suppress(TorchStoreError):
            session.ask(Volume.Renew, session.caller, Call(_RENEW_SECONDS), background=True)
        del session
        time.sleep(_RENEW_SECONDS)
    if session:
        session._renewing.release()
        session._begin_renewing()
