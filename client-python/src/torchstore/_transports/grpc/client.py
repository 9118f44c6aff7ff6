"""The grpc transport: carries bytes inside messages, a few chunks at a time."""

import ctypes
import functools
from collections.abc import Callable, Sequence

from torchstore._call import Call
from torchstore._copy import staging
from torchstore._copy.families import CopyFamily, batches, packed
from torchstore._copy.programs import Programs
from torchstore._errors import TorchStoreError
from torchstore._net.stubs import Volume
from torchstore._transports.base import Access, Copy, Transport
from torchstore._workers import chunk_helpers
from torchstore.transport import TransportType
from torchstore.v1.volume_pb2 import Delta, DeltaRequest

_CHUNKS_IN_FLIGHT = 4
_CHUNK_BYTES = 1 << 20


class Grpc(Transport):
    name = "grpc"
    reads_files = True
    forced_by = TransportType.Grpc
    preferred_by = (TransportType.MonarchRPC,)

    def obstacle(self, access: Access) -> str:
        return access.lease.session.why_not_local if access.lease.session.offer else ""

    def delta(self, access: Access, request: DeltaRequest, call: Call) -> Delta:
        _check_deadline(call)
        return access.ask(Volume.ReadDelta, request, call)

    def prepare(
        self, accesses: Sequence[Access], reading: bool, programs: Programs, call: Call
    ) -> Copy:
        move: Callable[[Access, list[CopyFamily], Call], None] = _read if reading else _write
        chunks = [
            (access, batch)
            for access in accesses
            for batch in batches(access.copies.families, _CHUNK_BYTES)
        ]

        def copy(call: Call) -> None:
            tasks = [functools.partial(move, *chunk, call) for chunk in chunks]
            call.run_all(tasks, _CHUNKS_IN_FLIGHT, chunk_helpers)

        return copy


def _read(access: Access, batch: list[CopyFamily], call: Call) -> None:
    _check_deadline(call)
    data = access.ask(Volume.Read, access.chunk(batch), call).data
    if len(data) != sum(family.nbytes for family in batch):
        raise TorchStoreError("the volume sent a chunk of the wrong size")
    with staging.buffer() as buffer, call.touching():
        ctypes.memmove(buffer.address, data, len(data))
        staging.run(packed(batch, buffer.address), True, buffer)


def _write(access: Access, batch: list[CopyFamily], call: Call) -> None:
    _check_deadline(call)
    request = access.chunk(batch)
    with staging.buffer() as buffer, call.touching():
        staging.run(packed(batch, buffer.address), False, buffer)
        request.data = ctypes.string_at(buffer.address, sum(family.nbytes for family in batch))
    access.ask(Volume.Write, request, call)


def _check_deadline(call: Call) -> None:
    if not call.remaining():
        raise call.expired()
