"""Picks the transport for each piece, and reports what was used."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from torchstore import _stats
from torchstore._call import Call
from torchstore._errors import InvalidInput, TransportUnavailable, quoted
from torchstore._limits import INLINE_BYTES
from torchstore._strategy import TorchStoreStrategy
from torchstore._transports.base import Access, Copy, Programs, Transport, Window
from torchstore._transports.chunks import Grpc
from torchstore._transports.cuda_ipc import CudaIpc
from torchstore._transports.shm import Shm
from torchstore._transports.ucx import Ucx
from torchstore.transport import TransportType

CUDA_IPC, SHM, UCX, GRPC = CudaIpc(), Shm(), Ucx(), Grpc()
_BY_NAME: dict[str, Transport] = {each.name: each for each in (CUDA_IPC, SHM, UCX, GRPC)}
_FORCING = {
    TransportType.CudaIpc: "cuda-ipc",
    TransportType.SharedMemory: "shm",
    TransportType.Ucx: "ucx",
    TransportType.Tcp: "tcp",
    TransportType.Grpc: "grpc",
}
_PREFERRING = {
    TransportType.MonarchRDMA: "ucx",
    TransportType.TorchComms: "ucx",
    TransportType.TorchCommsRDMA: "ucx",
    TransportType.Gloo: "tcp",
    TransportType.MonarchRPC: "grpc",
}


class Choice(NamedTuple):
    """What the user asked for."""

    forced: Transport | None
    missing: str
    """A preferred transport that this release does not have."""

    @staticmethod
    def of(strategy: TorchStoreStrategy) -> "Choice":
        name = os.environ.get("TORCHSTORE_TRANSPORT", "").strip().lower().replace("_", "-")
        if name and name not in _FORCING.values():
            raise InvalidInput(
                f"TORCHSTORE_TRANSPORT is {quoted(name)}, not one of {', '.join(_BY_NAME)}"
            )
        name = name or _FORCING.get(strategy.default_transport_type, "")
        if name and name not in _BY_NAME:
            raise TransportUnavailable(f"{name} is forced, and this release has no such transport")
        name = name or _PREFERRING.get(strategy.default_transport_type, "")
        return Choice(_BY_NAME.get(name), "" if name in _BY_NAME else name)

    def goes_inline(self, nbytes: int, on_gpu: bool) -> bool:
        return nbytes <= INLINE_BYTES and not on_gpu and self.forced in (None, GRPC)

    def report(self, transport: Transport, reading: bool, nbytes: int, cause: str = "") -> None:
        """`cause` says why no better transport was used."""
        _stats.moved(transport.name, reading, nbytes)
        if self.missing:
            cause = cause or f"{self.missing} is preferred, and this release has no such transport"
        if cause and nbytes:
            _stats.fell_back(transport.name, cause)

    def _best(self, access: Access) -> Transport:
        return self.forced or (CUDA_IPC if access.grant.gpu else SHM)

    def prepare(
        self, accesses: Sequence[Access], reading: bool, programs: Programs, call: Call
    ) -> Copy:
        batches: dict[tuple[Transport, str], list[Access]] = {}
        for access in accesses:
            if access.plan.nbytes:
                best = self._best(access)
                batches.setdefault((best, best.obstacle(access)), []).append(access)
        ready = [
            self._prepare(*key, batch, reading, programs, call) for key, batch in batches.items()
        ]

        def copy(call: Call) -> None:
            for transport, cause, move, nbytes in ready:
                move(call)
                self.report(transport, reading, nbytes, cause)

        return copy

    def _prepare(
        self,
        best: Transport,
        cause: str,
        accesses: list[Access],
        reading: bool,
        programs: Programs,
        call: Call,
    ) -> tuple[Transport, str, Copy, int]:
        nbytes = sum(access.plan.nbytes for access in accesses)
        if not cause:
            try:
                return best, "", best.prepare(accesses, reading, programs, call), nbytes
            except TransportUnavailable as error:
                cause = str(error)
        if self.forced:
            raise TransportUnavailable(f"{best.name} is forced, but {cause}")
        return GRPC, cause, GRPC.prepare(accesses, reading, programs, call), nbytes

    def window(self, access: Access, call: Call) -> Window:
        best = self._best(access)
        if cause := best.obstacle(access):
            raise TransportUnavailable(f"a view needs {best.name}, but {cause}")
        return best.window(access, call)
