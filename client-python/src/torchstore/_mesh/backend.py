"""What a transport does for a group: routes into symmetric buffers, and the bytes of sends."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from torchstore._errors import TransportUnavailable
from torchstore._mesh.link import Link
from torchstore._mesh.mailbox import Mailbox
from torchstore._mesh.mesh import SLOW, Steps
from torchstore._mesh.operations import Recv, Send
from torchstore._mesh.region import Region
from torchstore._mesh.routes import Route
from torchstore._mesh.signals import Shared


@dataclass(slots=True)
class Transfer:
    operation: Send | Recv
    sends: bool
    tensor: torch.Tensor
    """Dense by the time that a backend has it."""
    link: Link
    forced: str
    timeout: float
    undo: Callable[[], object] | None = None
    """Ends what its offer began."""

    def withdraw(self) -> None:
        if undo := self.undo:
            self.undo = None
            undo()


@dataclass(slots=True)
class Epilogue:
    """What a batch leaves until all its offers are answered, so that none holds another up."""

    together: list[Any] = field(default_factory=list)
    awaited: list[Steps[None]] = field(default_factory=list)
    first: list[Callable[[], object]] = field(default_factory=list)
    last: list[Callable[[], object]] = field(default_factory=list)

    def run(self) -> Steps[None]:
        if self.together or self.first:
            yield SLOW
        for work in dist.batch_isend_irecv(self.together) if self.together else ():
            work.wait()
        for steps in self.awaited:
            yield from steps
        for task in self.first + self.last:
            task()


@dataclass
class PeerPart:
    """A rank's part of a symmetric buffer that is being made, to which this one needs a route."""

    link: Link
    buffer: int
    own: Region
    """This rank's part."""
    is_own: bool
    is_in_file: bool
    map: Callable[[], Shared]

    @functools.cached_property
    def shared(self) -> Shared:
        """Its file. Only a local rank has passed one."""
        return self.own.shared if self.is_own else self.map()


class GroupOptions(NamedTuple):
    has_tls: bool
    process_group: dist.ProcessGroup | None


class Backend(ABC):
    """A transport's end in one rank of a group.

    `expose`, `route`, `offer` and `accept` may raise TransportUnavailable, and the fallback is then
    used.
    """

    is_fallback = False
    """Whether it needs nothing exposed. An event loop can run it for a small tensor on the host."""

    def __init__(self, name: str, box: Mailbox, options: GroupOptions) -> None:
        self.name = name
        self._box = box
        self._options = options

    @abstractmethod
    def suits(self, link: Link, on_gpu: bool) -> bool:
        """Whether it is used without being forced."""

    def obstacle(self, link: Link, on_gpu: bool) -> str:
        """Why it cannot be used, as far as this rank can tell without trying."""
        return ""

    def expose(self, region: Region, link: Link) -> Any:
        """What a peer needs to write into this rank's part of a buffer, as JSON data."""
        return None

    def route(self, part: PeerPart, exposed: Any) -> Route:
        raise TransportUnavailable("it only sends and receives")

    def route_of_offers(self, link: Link) -> Route:
        """A send's offer must not overtake the bytes that go with it."""
        return self._box.quickest[link.rank]

    def offer(self, transfer: Transfer) -> str:
        """Begins a send. The receiver's `accept` gets what it returns."""
        return ""

    @abstractmethod
    def accept(self, transfer: Transfer, details: str, epilogue: Epilogue) -> None:
        """Before the receiver's reply."""

    def send(self, transfer: Transfer, epilogue: Epilogue) -> Steps[None]:
        """After the reply, as is `receive`."""
        yield from ()

    def receive(self, transfer: Transfer) -> Steps[None]:
        yield from ()
