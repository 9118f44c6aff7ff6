"""The shm transport: maps a volume's host arenas, from descriptors passed over its Unix socket."""

import os
from collections.abc import Collection, Sequence

import torch

from torchstore._call import Call
from torchstore._copy import raw
from torchstore._copy.cuda import CudaError
from torchstore._copy.families import HOST, Span
from torchstore._copy.mapping import Mapping
from torchstore._copy.programs import Mapped, Programs
from torchstore._errors import TransportUnavailable
from torchstore._net.session import HolderSession
from torchstore._process import when_collected
from torchstore._transports import mapped
from torchstore._transports.base import Access, Copy, Transport, Window
from torchstore._transports.shm.backend import ShmBackend
from torchstore._transports.shm.viewed import Viewed
from torchstore.transport import TransportType
from torchstore.v1.handles_pb2 import ShmHandle


class _Arena:
    def __init__(self, file: int, handle: ShmHandle) -> None:
        os.set_inheritable(file, False)
        self.file = file
        when_collected(self, lambda: os.close(file))
        self.writable = not handle.read_only
        self.mapping = _map([(file, 0, handle.size_bytes)], True, self.writable)


def _map(ranges: list[tuple[int, int, int]], shared: bool, writable: bool) -> Mapping:
    try:
        return Mapping(ranges, shared, writable)
    except OSError as error:
        raise TransportUnavailable(f"an arena cannot be mapped ({error})") from error


class Shm(Transport):
    name = "shm"
    maps = "host"
    forced_by = TransportType.SharedMemory
    backend = ShmBackend

    def why_not_chosen(self, access: Access) -> str:
        session = access.lease.session
        is_near = session.is_on_this_host and not (session.offer or access.grant.gpu)
        return "" if is_near else "the piece is not in this host's memory"

    def obstacle(self, access: Access) -> str:
        return (
            "the piece is in GPU memory" if access.grant.gpu else access.lease.session.why_not_local
        )

    def _arena(self, session: HolderSession, arena: int, call: Call) -> _Arena:
        def attach(handle: bytes) -> _Arena:
            return _Arena(session.descriptor_for(handle, call), ShmHandle.FromString(handle))

        return session.attached(self.name, arena, None, attach, call)

    def prepare(
        self, accesses: Sequence[Access], reading: bool, programs: Programs, call: Call
    ) -> Copy:
        arenas: list[_Arena] = []
        pieces: list[Mapped] = []
        for lease, grant, copies, _ in accesses:
            spans = []
            for extent in grant.extents:
                arenas.append(arena := self._arena(lease.session, extent.arena, call))
                if not (reading or arena.writable):
                    raise TransportUnavailable("it was mapped while this client had a read token")
                spans.append(Span(arena.mapping.address + extent.offset, extent.size_bytes))
                if copies.devices[-1] != HOST:
                    _pin(arena.mapping, copies.devices[-1])
            pieces.append((copies, tuple(spans)))
        devices = {device for copies, _ in pieces for device in copies.devices}
        steps = [programs.mapped(pieces, device, reading, False) for device in devices]
        return mapped.InOrder(steps, arenas)

    def warm(
        self, session: HolderSession, arena: int, devices: Collection[int], call: Call
    ) -> None:
        mapping = self._arena(session, arena, call).mapping
        if max(devices) != HOST:
            _pin(mapping, max(devices))

    def window(self, access: Access, call: Call) -> Window:
        """Maps the extents again, end to end and copy-on-write: a stray write harms nobody."""
        extents = access.grant.extents
        arenas = [self._arena(access.lease.session, extent.arena, call) for extent in extents]
        ranges = [(a.file, e.offset, e.size_bytes) for a, e in zip(arenas, extents, strict=True)]
        mapping = _map(ranges, shared=False, writable=True)
        viewed = Viewed(mapping, access.lease, access.grant.piece)

        def window(offset: int, nbytes: int) -> torch.Tensor:
            return raw.bytes_at(mapping.address + offset, nbytes, HOST, viewed)

        return window


def _pin(mapping: Mapping, device: int) -> None:
    try:
        mapping.pin(device)
    except CudaError as error:
        raise TransportUnavailable(f"an arena cannot be pinned for the GPU ({error})") from error
