"""Picks the transport for each piece, and reports what was used."""

import os
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torchstore import _stats
from torchstore._call import Call
from torchstore._copy import cuda
from torchstore._copy.programs import Programs
from torchstore._errors import (
    InvalidInput,
    TorchStoreError,
    TransportUnavailable,
    Unavailable,
    quoted,
)
from torchstore._limits import INLINE_BYTES
from torchstore._net import reports
from torchstore._net.rpc import Peer
from torchstore._strategy import TorchStoreStrategy
from torchstore._transports import ucx
from torchstore._transports.base import Access, Copy, Transport, Window
from torchstore._transports.chunks import Grpc
from torchstore._transports.cuda_ipc import CudaIpc
from torchstore._transports.shm import Shm
from torchstore._transports.tcp import Tcp
from torchstore.transport import TransportType
from torchstore.v1.report_pb2 import DIRECTION_DIRECT, DIRECTION_IN, DIRECTION_OUT, Direction

CUDA_IPC, SHM, UCX, TCP, GRPC = CudaIpc(), Shm(), ucx.Ucx(), Tcp(), Grpc()
_BY_NAME: dict[str, Transport] = {each.name: each for each in (CUDA_IPC, SHM, UCX, TCP, GRPC)}
_FORCING: dict[TransportType, Transport] = {
    TransportType.CudaIpc: CUDA_IPC,
    TransportType.SharedMemory: SHM,
    TransportType.Ucx: UCX,
    TransportType.Tcp: TCP,
    TransportType.Grpc: GRPC,
}
_PREFERRING: dict[TransportType, Transport] = {
    TransportType.MonarchRDMA: UCX,
    TransportType.TorchComms: UCX,
    TransportType.TorchCommsRDMA: UCX,
    TransportType.Gloo: TCP,
    TransportType.MonarchRPC: GRPC,
}


class _Route(NamedTuple):
    transports: tuple[Transport, ...]
    """Those worth trying, best first."""
    cause: str
    """Why a better one is not among them."""


class _Ready(NamedTuple):
    transport: Transport
    cause: str
    copy: Copy
    nbytes: int
    accesses: Sequence[Access]
    """Several only if all are of this node's volumes, or of one holder."""


def _reported(transport: Transport, access: Access, reading: bool) -> tuple[Peer, str, Direction]:
    link = access.lease.link
    direction = DIRECTION_DIRECT if link.offer else DIRECTION_OUT if reading else DIRECTION_IN
    return link.reports_to, transport.name, direction


def _check_leases(accesses: Sequence[Access], reading: bool) -> None:
    for access in accesses if reading else ():
        access.lease.check()


def _failed(
    transport: Transport, access: Access, reading: bool, error: TorchStoreError, began: float
) -> None:
    reports.failed(*_reported(transport, access, reading))
    if isinstance(error, Unavailable) and time.monotonic() - began >= access.patience:
        access.lease.link.silence.note(access.patience)


def _run(ready: _Ready, reading: bool, call: Call) -> None:
    """Copies, and notes for the store's metrics what no volume can see."""
    transport, cause, move, nbytes, accesses = ready
    way = _reported(transport, accesses[0], reading)
    began = time.monotonic()
    try:
        _check_leases(accesses, reading)
        move(call)
        _check_leases(accesses, reading)
    except TorchStoreError as error:
        _failed(transport, accesses[0], reading, error, began)
        raise
    if not nbytes:
        return
    reports.took(*way, time.monotonic() - began)
    if cause:
        reports.fell_back(*way)
    if way[2] == DIRECTION_DIRECT:
        reports.moved_unseen(*way, nbytes)
    elif transport.maps:
        for access in accesses:
            reports.moved_unseen(*_reported(transport, access, reading), access.plan.nbytes)


class Choice(NamedTuple):
    """What the user asked for."""

    forced: Transport | None
    preferred: Transport | None

    @staticmethod
    def of(strategy: TorchStoreStrategy) -> "Choice":
        name = os.environ.get("TORCHSTORE_TRANSPORT", "").strip().lower().replace("_", "-")
        if name and name not in _BY_NAME:
            raise InvalidInput(
                f"TORCHSTORE_TRANSPORT is {quoted(name)}, not one of {', '.join(_BY_NAME)}"
            )
        forced = _BY_NAME.get(name) or _FORCING.get(strategy.default_transport_type)
        return Choice(forced, None if forced else _PREFERRING.get(strategy.default_transport_type))

    @property
    def reads_locally(self) -> bool:
        """Whether this node's volume is a better source than any other."""
        return self.forced in (None, SHM, CUDA_IPC)

    @property
    def must_be_local(self) -> bool:
        return self.forced is SHM

    def goes_inline(self, nbytes: int, on_gpu: bool) -> bool:
        return nbytes <= INLINE_BYTES and not on_gpu and self.forced in (None, GRPC)

    def report(self, transport: Transport, reading: bool, nbytes: int, cause: str = "") -> None:
        """`cause` says why no better transport was used."""
        _stats.moved(transport.name, reading, nbytes)
        if cause and nbytes:
            _stats.fell_back(transport.name, cause)

    def _candidates(self, access: Access) -> Iterator[Transport]:
        link, gpu = access.lease.link, access.grant.gpu
        if self.preferred:
            yield self.preferred
        if gpu and gpu in cuda.uuids() if link.offer else link.is_on_this_host:
            yield CUDA_IPC if gpu else SHM
        if link.info.has_rdma and ucx.has_rdma():
            yield UCX
        yield from (TCP, GRPC)

    def _route(self, access: Access) -> _Route:
        if access.grant.on_disk and self.forced not in (TCP, GRPC):
            return _Route((TCP, GRPC), "the volume's memory has no room, so it reads from its disk")
        transports: list[Transport] = []
        cause = ""
        for each in (self.forced,) if self.forced else dict.fromkeys(self._candidates(access)):
            obstacle = each.obstacle(access)
            if each is UCX is self.preferred and not (
                access.lease.link.info.has_rdma and ucx.has_rdma()
            ):
                obstacle = "ucx is preferred, and one end has no RDMA device"
            if not obstacle:
                transports.append(each)
            elif not transports:
                cause = cause or obstacle
        return _Route(tuple(transports), cause)

    def prepare(
        self, accesses: Sequence[Access], reading: bool, programs: Programs, call: Call
    ) -> Copy:
        batches: dict[_Route, list[Access]] = {}
        for access in accesses:
            if access.plan.nbytes:
                batches.setdefault(self._route(access), []).append(access)
        ready = [
            each
            for route, batch in batches.items()
            for each in self._prepare(route, batch, reading, programs, call)
        ]

        def copy(call: Call) -> None:
            for each in ready:
                _run(each, reading, call)
                self.report(each.transport, reading, each.nbytes, each.cause)
            # Whatever carried them, only the writer knows whether its tensors changed meanwhile.
            for access in {each.lease: each for each in accesses if each.lease.link.offer}.values():
                access.confirm(ready[0].transport.name if ready else "", call)

        return copy

    def _prepare(
        self, route: _Route, accesses: list[Access], reading: bool, programs: Programs, call: Call
    ) -> list[_Ready]:
        cause, began = route.cause, time.monotonic()
        for transport in route.transports:
            try:
                copy = transport.prepare(accesses, reading, programs, call)
            except TransportUnavailable as error:
                cause = cause or str(error)
                continue
            except TorchStoreError as error:
                _failed(transport, accesses[0], reading, error, began)
                raise
            rest = [each for access in accesses for each in transport.beyond(access, call)]
            total, left = (sum(each.plan.nbytes for each in some) for some in (accesses, rest))
            ready = [_Ready(transport, cause, copy, total - left, accesses)]
            if rest:
                ready.append(
                    _Ready(TCP, "", TCP.prepare(rest, reading, programs, call), left, rest)
                )
            return ready
        last = route.transports[-1] if route.transports else self.forced or TCP
        reports.failed(*_reported(last, accesses[0], reading))
        name = f"{self.forced.name} is forced, but" if self.forced else "no transport works:"
        raise TransportUnavailable(f"{name} {cause}")

    def window(self, access: Access, call: Call) -> Window:
        best = self.forced or (CUDA_IPC if access.grant.gpu else SHM)
        link = access.lease.link
        if cause := link.why_not_local if link.offer else best.obstacle(access):
            raise TransportUnavailable(f"a view needs {best.name}, but {cause}")
        return best.window(access, call)
