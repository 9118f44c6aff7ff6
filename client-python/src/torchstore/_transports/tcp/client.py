"""The tcp transport: parallel streams between a holder's memory and tensors."""

import functools
import itertools
import time
from collections.abc import Iterable, Sequence

import numpy as np

from torchstore._call import Call
from torchstore._copy import host, staging
from torchstore._copy.families import HOST, Addresses, CopyFamily, batches, packed
from torchstore._copy.programs import Programs
from torchstore._errors import TransportUnavailable, Unavailable
from torchstore._net.credentials import Credentials
from torchstore._net.port import DataPort, answer
from torchstore._net.stream import Stream
from torchstore._transports.base import Access, Copy, Transport
from torchstore._transports.tcp.backend import TcpBackend
from torchstore.transport import TransportType
from torchstore.v1.data_port_pb2 import DataRequest
from torchstore.v1.volume_pb2 import Delta, DeltaRequest

# Each request stalls its stream for a moment. The most is the data port's limit.
_LEAST_REQUEST_BYTES, _MOST_REQUEST_BYTES = 16 << 20, 64 << 20
_LEAST_STREAMS = 4
# The kernel fills shorter rows more slowly than it fills a buffer that they are then copied from.
_IN_PLACE_BYTES = 1024
_CONNECT_SECONDS = 5.0
_RETRY_SECONDS = 60.0


class _Route:
    """A data port, and whether it can be reached: a firewall may let only gRPC through."""

    def __init__(self, holder: str, credentials: Credentials, handle: bytes) -> None:
        self.port = DataPort(handle, holder, credentials)
        self._obstacle = ""
        self._try_at = 0.0

    def check(self, call: Call) -> None:
        if time.monotonic() >= self._try_at:
            try:
                self.port.use(bool, call, _CONNECT_SECONDS)
                self._obstacle, self._try_at = "", float("inf")
            except Unavailable as error:
                self._obstacle, self._try_at = str(error), time.monotonic() + _RETRY_SECONDS
        if self._obstacle:
            raise TransportUnavailable(self._obstacle)


class Tcp(Transport):
    name = "tcp"
    reads_files = True
    forced_by = TransportType.Tcp
    preferred_by = (TransportType.Gloo,)
    backend = TcpBackend

    def _port(self, access: Access, call: Call) -> DataPort:
        session = access.lease.session
        if session.offer:
            return session.offer
        make = functools.partial(_Route, session.name, session.credentials)
        route = session.attached(self.name, 0, None, make, call, access.patience)
        route.check(call)
        return route.port

    def delta(self, access: Access, request: DeltaRequest, call: Call) -> Delta:
        port = self._port(access, call)

        def exchange(stream: Stream) -> bytes:
            stream.vigil(0)
            stream.send(DataRequest(delta=request, token=port.credentials.token))
            return answer(stream)

        return Delta.FromString(port.use(exchange, call, access.patience))

    def prepare(
        self, accesses: Sequence[Access], reading: bool, programs: Programs, call: Call
    ) -> Copy:
        ports = [self._port(access, call) for access in accesses]
        streams = max(host.threads(), _LEAST_STREAMS)
        request_bytes = _request_bytes(sum(access.copies.nbytes for access in accesses) // streams)

        def copy(call: Call) -> None:
            tasks = [
                functools.partial(_request, port, access, batch, reading, call)
                for port, access in zip(ports, accesses, strict=True)
                for batch in batches(access.copies.families, request_bytes)
            ]
            call.run_all(tasks, streams)

        return copy


def _request_bytes(bytes_per_stream: int) -> int:
    """As large as leaves each stream four requests, so that the streams end together."""
    steps = max(1, bytes_per_stream // (4 * _LEAST_REQUEST_BYTES))
    return min(steps * _LEAST_REQUEST_BYTES, _MOST_REQUEST_BYTES)


def _request(
    port: DataPort, access: Access, batch: list[CopyFamily], reading: bool, call: Call
) -> None:
    chunk = access.chunk(batch)
    request = DataRequest(read=chunk) if reading else DataRequest(write=chunk)
    request.token = port.credentials.token

    def exchange(stream: Stream) -> None:
        stream.vigil(0)
        stream.send(request)
        if reading:
            answer(stream)
        with call.touching():
            pour(stream, batch, sending=not reading)
        if not reading:
            answer(stream)

    port.use(exchange, call, access.patience)


def pour(stream: Stream, families: Iterable[CopyFamily], sending: bool) -> None:
    """Moves the families' packed bytes between a stream and their local side."""
    flat = packed(families, 0)
    # A buffer holds elements of one size at a time, so that each is aligned.
    for (in_place, _), alike in itertools.groupby(
        flat, lambda family: (_goes_in_place(family), family.stored.dtype.itemsize)
    ):
        if in_place:
            stream.move(np.concatenate(list(map(_rows, alike))), sending)
            continue
        for batch in batches(alike, staging.BUFFER_BYTES):
            _through_buffer(stream, batch, sending)


def _goes_in_place(family: CopyFamily) -> bool:
    return (
        family.device == HOST
        and not family.casts
        and family.has_dense_rows
        and (family.row_bytes >= _IN_PLACE_BYTES or len(family.shape) == 1)
    )


def _rows(family: CopyFamily) -> Addresses:
    starts = family.with_rank(1).local.starts
    return np.stack([starts, np.full_like(starts, family.row_bytes)], axis=1)


def _through_buffer(stream: Stream, batch: list[CopyFamily], sending: bool) -> None:
    with staging.buffer() as buffer:
        whole = np.array([[buffer.address, sum(family.nbytes for family in batch)]])
        if not sending:
            stream.move(whole, sending)
        staging.run(packed(batch, buffer.address), not sending, buffer)
        if sending:
            stream.move(whole, sending)
