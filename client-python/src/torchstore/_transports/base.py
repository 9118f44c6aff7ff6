"""What every transport does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import torch
from google.protobuf.message import Message

from torchstore._call import Call
from torchstore._copy.plan import Copies, Plan
from torchstore._copy.programs import Programs
from torchstore._errors import TransportUnavailable
from torchstore._net.lease import Lease
from torchstore._net.silence import PATIENCE_SECONDS
from torchstore.v1 import volume_pb2 as wire
from torchstore.v1.common_pb2 import Done

R = TypeVar("R", bound=Message)

Copy = Callable[[Call], None]
"""Moves the bytes, and returns when they have landed. It keeps the arenas that it uses mapped."""

Window = Callable[[int, int], torch.Tensor]
"""Gives the bytes at an offset of a piece, of a size, as a uint8 tensor."""


class Access(NamedTuple):
    """A leased piece, and what to copy to or from it."""

    lease: Lease
    grant: wire.Grant
    plan: Plan
    patience: float = PATIENCE_SECONDS
    """How long a remote holder may be silent before the copy fails with Unavailable."""

    def chunk(self, batch: Iterable[Copies]) -> wire.ChunkRequest:
        """Names the stored bytes of a batch, in the order that `packed` lays them out."""
        request = wire.ChunkRequest(lease=self.lease.ref, piece=self.grant.piece)
        for family in batch:
            rank, run_bytes = family.stored_run()
            outer = len(family.shape) - rank
            counts, strides = family.shape[:outer], family.stored.strides[:outer]
            offsets = family.stored.starts.tolist()
            request.regions.add(
                offsets=offsets, counts=counts, strides=strides, run_bytes=run_bytes
            )
        return request

    def ask(self, method: str, request: Message, reply: type[R], call: Call) -> R:
        return self.lease.link.ask(method, request, reply, call, patience=self.patience)

    def confirm(self, transport: str, call: Call) -> None:
        """Follows a read that the holder took no part in. It fails if the lease had lapsed."""
        request = wire.ConfirmRequest(
            lease=self.lease.ref, transport=transport, size_bytes=self.plan.nbytes
        )
        self.ask("Confirm", request, Done, call)


class Transport(ABC):
    name: str
    maps = False
    """Whether the holder takes no part in its copies, and is not told of them."""

    @abstractmethod
    def obstacle(self, access: Access) -> str:
        """Why it cannot reach the piece, or nothing if it can try."""

    @abstractmethod
    def prepare(
        self, accesses: Sequence[Access], reading: bool, programs: Programs, call: Call
    ) -> Copy:
        """Does all but the copy. Raises TransportUnavailable if another transport should."""

    def beyond(self, access: Access, call: Call) -> list[Access]:
        """What `prepare` left out of an offer, because only its writer can reach it."""
        return []

    def window(self, access: Access, call: Call) -> Window:
        """The piece, in place if no write can reach it. Such tensors keep the lease alive."""
        raise TransportUnavailable(f"{self.name} copies, so it cannot give a view")
