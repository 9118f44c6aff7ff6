"""shm between the ranks of a group: each maps its local peers' files."""

from typing import Any

from torchstore import _stats
from torchstore._copy.families import HOST
from torchstore._mesh.backend import PeerPart
from torchstore._mesh.link import Kind, Link
from torchstore._mesh.mesh import Mesh
from torchstore._mesh.ring import RingBackend
from torchstore._mesh.routes import Announced, Mapped, Route, copy
from torchstore._mesh.signals import Shared


class _Staged(Announced):
    transport = "shm"
    _KIND = Kind.STAGED

    def __init__(self, mesh: Mesh, link: Link, buffer: int, shared: Shared) -> None:
        super().__init__(mesh, link, buffer)
        self._shared = shared

    def _write(self, source: int, nbytes: int, offset: int, timeout: float) -> None:
        copy(self._shared.data.address + offset, source, nbytes)


class ShmBackend(RingBackend):
    is_fallback = True

    def suits(self, link: Link, on_gpu: bool) -> bool:
        return link.is_local

    def obstacle(self, link: Link, on_gpu: bool) -> str:
        return link.why_not_local(self._box.mesh.rank)

    def route(self, part: PeerPart, exposed: Any) -> Route:
        bell = self._box.local[part.link.rank][1]
        if part.is_own:
            return Mapped(part.shared, bell, part.own.address)
        if part.own.device == HOST:
            if part.is_in_file:
                return Mapped(part.shared, bell, part.shared.data.address)
            _stats.fell_back("staging", "a peer cannot map a registered tensor in host memory")
        return _Staged(self._box.mesh, part.link, part.buffer, part.shared)
