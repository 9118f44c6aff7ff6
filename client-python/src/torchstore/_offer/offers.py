"""What this process has on offer to one store, key by key."""

import secrets
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt

from torchstore import _process
from torchstore._call import Call
from torchstore._errors import TorchStoreError, Unavailable
from torchstore._net import addresses
from torchstore._net.connection import Connection
from torchstore._net.stubs import Controller
from torchstore._offer.leases import Guarded, Leases, Offered
from torchstore._offer.server import Server
from torchstore._plan.write import WritePlan
from torchstore._transports.exposed import Exposed
from torchstore._transports.registry import has_rdma
from torchstore.v1 import common_pb2 as common
from torchstore.v1 import controller_pb2 as wire

_PARTING_SECONDS = 1.0
_creating = _process.PerProcess(threading.Lock)


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    offered: Offered | None = None
    """The last offer, also once it is retracted: the next is likely of the same tensors."""
    arguments: object = None


class Offers:
    """Owns the data port, which opens with the first offer and closes with the connection."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._leases = Leases()
        self._slots: dict[str, _Slot] = {}
        host = addresses.own(facing=addresses.host_of(connection.target.addresses[0]))
        try:
            self._server = Server(self._leases, host, connection.target.credentials.ca is not None)
        except OSError as error:
            raise Unavailable(f"this process cannot listen on {host} ({error})") from None
        ref = common.VolumeRef(id=secrets.token_hex(8), incarnation=_process.identity.value)
        self._info = common.VolumeInfo(ref=ref, offer=self._server.handle, has_rdma=has_rdma())

    def offer(
        self,
        key: str,
        guard: Guarded,
        plan: WritePlan,
        objects: npt.NDArray[np.uint8] | None,
        open_: Callable[[common.VolumeInfo, bytes], wire.OpenReply],
        call: Call,
    ) -> wire.OpenReply:
        """Ends the key's last offer, once its readers are done, and makes this one."""
        slot = self._slots.setdefault(key, _Slot())
        with call.holding(slot.lock):
            last = slot.offered
            if last:
                self._leases.withdraw(last, call)
            with self._leases.arriving():
                try:
                    opened = open_(self._info, self._server.guarded_handle)
                    copies, offset = plan.copies(opened.piece.skipped)
                    exposed = (
                        last.exposed if last and last.exposed.serves(copies) else Exposed(copies)
                    )
                    with call.touching():
                        exposed.refresh()
                except BaseException:
                    with suppress(TorchStoreError):
                        self._retract(key, Call(_PARTING_SECONDS))
                    raise
                objects = None if offset is None else objects
                slot.offered = Offered(opened.piece, exposed, guard, objects, offset or 0)
                self._leases.add(slot.offered)
            if last and last.exposed is not exposed:
                self._server.detach_readers()
            return opened

    def remember(self, key: str, arguments: object) -> None:
        self._slots.setdefault(key, _Slot()).arguments = arguments

    def remembered(self, key: str) -> object:
        return self._slots[key].arguments if key in self._slots else None

    def _retract(self, key: str, call: Call) -> None:
        request = wire.RetractRequest(
            request_id=uuid.uuid4().hex, key=self._connection.key(key), writer=self._info.ref
        )
        self._connection.controller.ask(Controller.Retract, request, call)

    def retract(self, key: str, call: Call, forget: bool = False) -> None:
        """The tensors are safe to change afterwards even if the store cannot be told."""
        if (slot := self._slots.get(key)) is None:
            return
        with call.holding(slot.lock):
            try:
                self._retract(key, call)
            finally:
                if slot.offered:
                    self._leases.withdraw(slot.offered, call)
            if forget:
                slot.offered = slot.arguments = None
                self._server.detach_readers()

    def close(self) -> None:
        """Readers that are under way fail."""
        self._server.close()
        call = Call(_PARTING_SECONDS)
        with suppress(TorchStoreError):
            for key in list(self._slots):
                self._retract(key, call)


def of(connection: Connection) -> Offers:
    with _creating.value:
        offers: Offers = connection.offers or Offers(connection)
        connection.offers = offers
        return offers
