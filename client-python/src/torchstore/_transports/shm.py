"""The shm transport: maps a volume's host arenas, from descriptors passed over its Unix socket."""

import os
from collections.abc import Sequence

import torch

from torchstore._call import Call
from torchstore._copy import raw
from torchstore._copy.cuda import CudaError
from torchstore._copy.mapping import Mapping
from torchstore._copy.plan import HOST, Span
from torchstore._copy.programs import Mapped, Programs
from torchstore._errors import TransportUnavailable
from torchstore._net.link import Link
from torchstore._process import when_collected
from torchstore._transports import mapped
from torchstore._transports.base import Access, Copy, Transport, Window
from torchstore._transports.viewed import Viewed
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
    maps = True

    def obstacle(self, access: Access) -> str:
        return "the piece is in GPU memory" if access.grant.gpu else access.lease.link.why_not_local

    def _arena(self, link: Link, arena: int, call: Call) -> _Arena:
        def attach(handle: bytes) -> _Arena:
            return _Arena(link.descriptor_for(handle, call), ShmHandle.FromString(handle))

        return link.attached(self.name, arena, None, attach, call)

    def prepare(
        self, accesses: Sequence[Access], reading: bool, programs: Programs, call: Call
    ) -> Copy:
        arenas: list[_Arena] = []
        pieces: list[Mapped] = []
        for lease, grant, plan, _ in accesses:
            spans = []
            for extent in grant.extents:
                arenas.append(arena := self._arena(lease.link, extent.arena, call))
                if not (reading or arena.writable):
                    raise TransportUnavailable("it was mapped while this client had a read token")
                spans.append(Span(arena.mapping.address + extent.offset, extent.size_bytes))
                if plan.devices[-1] != HOST:
                    _pin(arena.mapping, plan.devices[-1])
            pieces.append((plan, tuple(spans)))
        devices = {device for plan, _ in pieces for device in plan.devices}
        steps = [programs.mapped(pieces, device, reading, False) for device in devices]
        return mapped.InOrder(steps, arenas)

    def window(self, access: Access, call: Call) -> Window:
        """Maps the extents again, end to end and copy-on-write: a stray write harms nobody."""
        extents = access.grant.extents
        arenas = [self._arena(access.lease.link, extent.arena, call) for extent in extents]
        ranges = [(a.file, e.offset, e.size_bytes) for a, e in zip(arenas, extents, strict=True)]
        mapping = _map(ranges, shared=False, writable=True)
        viewed = Viewed(mapping, access.lease, access.grant.piece)

        def window(offset: int, nbytes: int) -> torch.Tensor:
            return raw.bytes_at(mapping.address + offset, nbytes, False, viewed)

        return window


def _pin(mapping: Mapping, device: int) -> None:
    try:
        mapping.pin(device)
    except CudaError as error:
        raise TransportUnavailable(f"an arena cannot be pinned for the GPU ({error})") from error
