"""What every transport does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Literal, NamedTuple, TypeVar

import torch
from google.protobuf.message import Message

from torchstore._call import Call
from torchstore._copy.families import CopyFamily, PieceCopies, Span
from torchstore._copy.programs import Programs
from torchstore._errors import TransportUnavailable
from torchstore._mesh.backend import Backend
from torchstore._net.lease import Lease
from torchstore._net.session import HolderSession
from torchstore._net.silence import PATIENCE_SECONDS
from torchstore._net.stubs import Method, Volume
from torchstore._transports.exposed import Export, Exposed
from torchstore.transport import TransportType
from torchstore.v1 import volume_pb2 as wire

Q = TypeVar("Q", bound=Message)
R = TypeVar("R", bound=Message)

Copy = Callable[[Call], None]
"""Moves the bytes, and returns when they have landed. It keeps the arenas that it uses mapped."""

Window = Callable[[int, int], torch.Tensor]
"""Gives the bytes at an offset of a piece, of a size, as a uint8 tensor."""


class Access(NamedTuple):
    """A leased piece, and what to copy to or from it."""

    lease: Lease
    grant: wire.Grant
    copies: PieceCopies
    patience: float = PATIENCE_SECONDS
    """How long a remote holder may be silent before the copy fails with Unavailable."""

    def chunk(self, batch: Iterable[CopyFamily]) -> wire.ChunkRequest:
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

    def ask(self, method: Method[Q, R], request: Q, call: Call) -> R:
        return self.lease.session.ask(method, request, call, patience=self.patience)

    def confirm(self, transport: str, call: Call) -> None:
        """Follows a read that the holder took no part in. It fails if the lease had lapsed."""
        request = wire.ConfirmRequest(
            lease=self.lease.ref, transport=transport, size_bytes=self.copies.nbytes
        )
        self.ask(Volume.Confirm, request, call)


class Exporter(ABC):
    """A transport's end in a writer that offers its own tensors. It answers as a volume would."""

    def __init__(self, has_tls: bool) -> None:
        self._has_tls = has_tls

    @abstractmethod
    def export(self, exposed: Exposed, reader_host: str) -> Export:
        """For Volume.Attach."""

    def export_with_descriptors(self, exposed: Exposed, reader_host: str) -> Export:
        """For a reader that takes them."""
        return self.export(exposed, reader_host)

    def transfer(self, families: Sequence[CopyFamily], handle: bytes, reader_host: str) -> None:
        """For Volume.Transfer: packs the bytes into the reader's memory."""
        raise TransportUnavailable("that transport is not one-sided")


class Transport(ABC):
    """The client's end, for puts and gets. It has no state of its own."""

    name: str
    """As users spell it in TORCHSTORE_TRANSPORT."""
    maps: Literal["", "host", "gpu"] = ""
    """The memory that it maps, if any. The holder then takes no part in its copies."""
    reads_files = False
    """Whether it reaches a piece that stays on a volume's disk."""
    forced_by: TransportType | None = None
    preferred_by: tuple[TransportType, ...] = ()
    exporter: type[Exporter] | None = None
    backend: type[Backend] | None = None

    def why_not_chosen(self, access: Access) -> str:
        """Why it is not tried unless it is forced, or nothing."""
        return ""

    def obstacle(self, access: Access) -> str:
        """Why it cannot reach the piece, or nothing if it can try. A copy may find one."""
        return ""

    def side_effect(self, access: Access) -> str:
        """Why it would cost this process something, so that it must be forced. Or nothing."""
        return ""

    @abstractmethod
    def prepare(
        self, accesses: Sequence[Access], reading: bool, programs: Programs, call: Call
    ) -> Copy:
        """Does all but the copy. Raises TransportUnavailable if another transport should."""

    def warm(
        self, session: HolderSession, arena: int, devices: Collection[int], call: Call
    ) -> None:
        """Does now what the first copy between a local arena and those devices would."""
        raise TransportUnavailable(f"{self.name} maps no arena")

    def spans(self, access: Access, device: int, call: Call) -> tuple[Span, ...]:
        """Where a GPU's kernel can write a volume's piece, for as long as the lease lasts."""
        raise TransportUnavailable(f"{self.name} does not map a GPU's memory")

    def delta(self, access: Access, request: wire.DeltaRequest, call: Call) -> wire.Delta:
        raise TransportUnavailable(f"{self.name} has no deltas")

    def left_out(self, access: Access, call: Call) -> list[Access]:
        """What `prepare` left out of an offer, because only its writer can reach it."""
        return []

    def window(self, access: Access, call: Call) -> Window:
        """The piece, in place if no write can reach it. Such tensors keep the lease alive."""
        raise TransportUnavailable(f"{self.name} copies, so it cannot give a view")
