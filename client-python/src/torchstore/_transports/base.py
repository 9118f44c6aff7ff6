"""What every transport does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from torchstore._call import Call
from torchstore._copy.plan import Plan
from torchstore._errors import TransportUnavailable
from torchstore._lru import Lru
from torchstore._net.lease import Lease
from torchstore.v1.volume_pb2 import Grant

Programs = Lru[Callable[[], None]]
"""Compiled copies, by plan and addresses. A volume reuses its pages, so they come round again."""

Copy = Callable[[Call], None]
"""Moves the bytes, and returns when they have landed. It keeps the arenas that it uses mapped."""

Window = Callable[[int, int], torch.Tensor]
"""Gives the bytes at an offset of a piece, of a size, as a uint8 tensor."""


class Access(NamedTuple):
    """A leased piece, and what to copy to or from it."""

    lease: Lease
    grant: Grant
    plan: Plan


class Transport(ABC):
    name: str

    @abstractmethod
    def obstacle(self, access: Access) -> str:
        """Why it cannot reach the piece, or nothing if it can try."""

    @abstractmethod
    def prepare(
        self, accesses: Sequence[Access], reading: bool, programs: Programs, call: Call
    ) -> Copy:
        """Does all but the copy. Raises TransportUnavailable if another transport should."""

    def window(self, access: Access, call: Call) -> Window:
        """The piece in place. Its tensors keep the lease alive."""
        raise TransportUnavailable(f"{self.name} copies, so it cannot give a view")
