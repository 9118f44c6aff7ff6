"""What the blocking and the awaited faces of a group have in common."""

import functools
from typing import Any, Generic, TypeVar

import torch

from torchstore._errors import InvalidInput, quoted
from torchstore._group import driving
from torchstore._group.member import Member
from torchstore._group.mesh import Mesh, Steps
from torchstore._group.symmetric import Symmetric
from torchstore._group.tensors import described
from torchstore._limits import Seconds

G = TypeVar("G")
T = TypeVar("T")
Plan = tuple[Mesh, str, Steps[T], float]
"""The arguments by which `driving` runs a call."""


class BufferFace(Generic[G]):
    def __init__(self, group: G, symmetric: Symmetric) -> None:
        self.group = group
        self._symmetric = symmetric

    @property
    def tensor(self) -> torch.Tensor:
        """This rank's part, which peers write to."""
        if self._symmetric.tensor is None:
            raise InvalidInput("the buffer was released")
        return self._symmetric.tensor

    @property
    def backends(self) -> list[str]:
        """By rank, the transport of a put to it."""
        return list(self._symmetric.transports)

    def put_with_signal(
        self,
        source: torch.Tensor | None,
        peer: int,
        value: int,
        op: str = "set",
        *,
        offset: int = 0,
        timeout: Seconds | None = None,
    ) -> None:
        """Writes the source into the peer's part, and then sets or adds to its signal there."""
        self._symmetric.put(source, peer, value, op, offset, timeout)

    def wait_for_signal(self, peer: int, value: int, timeout: Seconds | None = None) -> None:
        """Waits until the peer's signal is at least `value`. On a GPU the current stream does."""
        self._symmetric.wait(peer, value, timeout)

    def _release(self, timeout: Seconds | None) -> Plan[None] | None:
        """In a group that has ended there is nobody to wait for."""
        symmetric = self._symmetric
        if symmetric.mesh.failure:
            if not symmetric.mesh.is_forked:
                symmetric.mesh.ended.wait()
            symmetric.forget()
            return None
        return symmetric.mesh, "release a buffer", symmetric.release(), driving.seconds(timeout)

    def __repr__(self) -> str:
        tensor = self._symmetric.tensor
        form = "released" if tensor is None else f"{described(tensor)} on {tensor.device}"
        return f"SymmetricBuffer({form}, {self.group!r}, backends={self.backends})"


class GroupFace:
    def __init__(self, member: Member) -> None:
        self._member = member
        self._mesh = member.mesh
        self.name: str = member.mesh.name
        self.rank: int = member.mesh.rank
        self.size: int = member.mesh.size

    def _buffer(self, part: Any, arguments: Any, timeout: Seconds | None) -> Plan[Symmetric]:
        seconds = driving.seconds(timeout)
        steps = self._member.sharing.make(functools.partial(part, *arguments), seconds)
        return self._mesh, "make a buffer", steps, seconds

    def _batch(self, what: str, operations: Any, timeout: Seconds | None) -> Plan[None]:
        seconds = driving.seconds(timeout)
        return self._mesh, what, self._member.lanes.batch(operations, seconds), seconds

    def _all_reduce(self, tensor: torch.Tensor, op: str, timeout: Seconds | None) -> Plan[None]:
        seconds = driving.seconds(timeout)
        return (
            self._mesh,
            "all_reduce",
            self._member.reducing.all_reduce(tensor, op, seconds),
            seconds,
        )

    def _barrier(self, timeout: Seconds | None) -> Plan[None]:
        seconds = driving.seconds(timeout)
        return self._mesh, "pass a barrier", self._member.calls.barrier(seconds), seconds

    def __repr__(self) -> str:
        return f"Group({quoted(self.name)}, rank={self.rank}, size={self.size})"
