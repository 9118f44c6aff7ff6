"""tcp between the ranks of a group: frames on the links that they have anyway."""

from typing import Any

from torchstore._mesh.backend import PeerPart
from torchstore._mesh.link import Link
from torchstore._mesh.ring import RingBackend
from torchstore._mesh.routes import Route, Sent


class TcpBackend(RingBackend):
    is_fallback = True

    def suits(self, link: Link, on_gpu: bool) -> bool:
        return True

    def route(self, part: PeerPart, exposed: Any) -> Route:
        return Sent(self._box.mesh, part.link, part.buffer)

    def route_of_offers(self, link: Link) -> Route:
        return self._box.by_tcp[link.rank]
