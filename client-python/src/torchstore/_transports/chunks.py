"""The grpc transport: carries bytes inside messages, a few chunks at a time."""

import ctypes
import functools
from collections.abc import Callable, Sequence

from torchstore._call import Call
from torchstore._copy import staging
from torchstore._copy.mapping import Mapping
from torchstore._copy.plan import Copies, Plan, Span, batches, packed, placed
from torchstore._copy.programs import Programs
from torchstore._errors import TorchStoreError
from torchstore._transports.base import Access, Copy, Transport
from torchstore._workers import chunk_helpers
from torchstore.v1 import volume_pb2 as wire
from torchstore.v1.common_pb2 import Done

_CHUNKS_IN_FLIGHT = 4
_CHUNK_BYTES = 1 << 20


class Grpc(Transport):
    name = "grpc"

    def obstacle(self, access: Access) -> str:
        return access.lease.link.why_not_local if access.lease.link.offer else ""

    def prepare(
        self, accesses: Sequence[Access], reading: bool, programs: Programs, call: Call
    ) -> Copy:
        move: Callable[[Access, list[Copies], Call], None] = _read if reading else _write
        chunks = [
            (access, batch)
            for access in accesses
            for batch in batches(access.plan.families, _CHUNK_BYTES)
        ]

        def copy(call: Call) -> None:
            tasks = [functools.partial(move, *chunk, call) for chunk in chunks]
            call.run_all(tasks, _CHUNKS_IN_FLIGHT, chunk_helpers)

        return copy


def _read(access: Access, batch: list[Copies], call: Call) -> None:
    _check_deadline(call)
    data = access.ask("Read", access.chunk(batch), wire.Chunk, call).data
    if len(data) != sum(family.nbytes for family in batch):
        raise TorchStoreError("the volume sent a chunk of the wrong size")
    with staging.buffer() as buffer, call.touching():
        ctypes.memmove(buffer.address, data, len(data))
        staging.run(packed(batch, buffer.address), True, buffer)


def _write(access: Access, batch: list[Copies], call: Call) -> None:
    _check_deadline(call)
    request = access.chunk(batch)
    with staging.buffer() as buffer, call.touching():
        staging.run(packed(batch, buffer.address), False, buffer)
        request.data = ctypes.string_at(buffer.address, sum(family.nbytes for family in batch))
    access.ask("Write", request, Done, call)


def _check_deadline(call: Call) -> None:
    if not call.remaining():
        raise call.expired()


def unpack_inline(data: bytes, plan: Plan, call: Call) -> None:
    """Copies from a whole small piece, which came in place of a lease."""
    with staging.buffer() as buffer, call.touching():
        span = Span(buffer.address, min(len(data), buffer.nbytes))
        ctypes.memmove(span.address, data, span.nbytes)
        _copy_inline(plan.families, span, True, buffer)


def pack_inline(plans: Sequence[Plan], nbytes: int, call: Call) -> bytes:
    """A whole small piece, to send in place of a reservation."""
    families = [family for plan in plans for family in plan.families]
    with staging.buffer() as buffer, call.touching():
        span = Span(buffer.address, min(nbytes, buffer.nbytes))
        ctypes.memset(span.address, 0, span.nbytes)
        _copy_inline(families, span, False, buffer)
        return ctypes.string_at(*span)


def _copy_inline(families: Sequence[Copies], piece: Span, reading: bool, buffer: Mapping) -> None:
    """For one run of host memory, making a program would take a quarter of the whole call."""
    if len(families) == 1 and (only := families[0]).is_one_host_run:
        offset = only.stored.starts.item()
        if offset + only.nbytes <= piece.nbytes:
            ends = only.local.starts.item(), piece.address + offset
            ctypes.memmove(*(ends if reading else ends[::-1]), only.nbytes)
            return
    staging.run(list(placed(families, [piece])), reading, buffer)
