"""The cuda-ipc transport: maps a volume's GPU arenas, and copies with one kernel launch."""

import functools
from collections.abc import Callable, Collection, Iterable, Sequence

import torch

from torchstore._call import Call
from torchstore._copy import cuda, raw, staging, virtual
from torchstore._copy.families import HOST, CopyFamily, PieceCopies, Span, batches, packed, placed
from torchstore._copy.gpu import GpuProgram
from torchstore._copy.programs import Mapped, Programs
from torchstore._errors import TransportUnavailable
from torchstore._net.session import HolderSession
from torchstore._transports import mapped
from torchstore._transports.base import Access, Copy, Transport, Window
from torchstore._transports.cuda_ipc import arenas, offered
from torchstore._transports.cuda_ipc.backend import CudaIpcBackend
from torchstore._transports.cuda_ipc.exporter import CudaIpcExporter
from torchstore.transport import TransportType

_STAGING_THREADS = 2

_Place = Callable[[list[CopyFamily]], Iterable[CopyFamily]]


def _setback(access: Access, device: int) -> str:
    mapping = mapped.GpuMapping(of=access.grant.gpu, by=cuda.uuids()[device])
    return access.lease.session.setbacks.cause(mapping)


def _opener(access: Access, device: int) -> int:
    """The GPU that copies. For host tensors it is one in use, and of those the piece's own."""
    if device != HOST:
        return device
    return min(
        cuda.in_use() or range(len(cuda.uuids())),
        key=lambda each: (bool(_setback(access, each)), cuda.uuids()[each] != access.grant.gpu),
    )


class CudaIpc(Transport):
    name = "cuda-ipc"
    maps = "gpu"
    forced_by = TransportType.CudaIpc
    exporter = CudaIpcExporter
    backend = CudaIpcBackend

    def why_not_chosen(self, access: Access) -> str:
        is_near = access.grant.gpu and access.lease.session.is_on_this_host
        return "" if is_near else "the piece is on no GPU of this host"

    def obstacle(self, access: Access) -> str:
        session = access.lease.session
        if not access.grant.gpu:
            return "the piece is in host memory"
        if session.offer and not session.is_on_this_host:
            return "the writer is on another host"
        if not (session.is_local or session.offer):
            return session.why_not_local
        if not cuda.uuids():
            return "this process can use no GPU"
        for device in access.copies.devices if session.setbacks.count else ():
            if cause := _setback(access, _opener(access, device)):
                return cause
        return ""

    def side_effect(self, access: Access) -> str:
        has_context = max(access.copies.devices, default=HOST) != HOST or cuda.in_use()
        return "" if has_context else "the piece is on a GPU, and this process has none in use"

    def _spans(
        self, access: Access, device: int, kept: list[virtual.Mapped], call: Call
    ) -> tuple[Span, ...]:
        spans = []
        for extent in access.grant.extents:
            kept.append(arenas.attached(access.lease.session, extent.arena, device, call))
            spans.append(Span(kept[-1].address + extent.offset, extent.size_bytes))
        return tuple(spans)

    def spans(self, access: Access, device: int, call: Call) -> tuple[Span, ...]:
        return self._spans(access, device, access.lease.mapped, call)

    def warm(
        self, session: HolderSession, arena: int, devices: Collection[int], call: Call
    ) -> None:
        for device in set(devices) - {HOST}:
            arenas.attached(session, arena, device, call)

    def prepare(
        self, accesses: Sequence[Access], reading: bool, programs: Programs, call: Call
    ) -> Copy:
        if accesses[0].lease.session.offer:
            return self._prepare_offered(accesses, programs, call)
        kept: list[virtual.Mapped] = []
        by_device: dict[int, list[Mapped]] = {}
        staged: list[Callable[[], None]] = []
        for access in accesses:
            for device in access.copies.devices:
                opener = _opener(access, device)
                spans = self._spans(access, opener, kept, call)
                if device != HOST:
                    by_device.setdefault(device, []).append((access.copies, spans))
                    continue
                place = functools.partial(placed, spans=spans)
                staged += _staged(access.copies.on(HOST), place, opener, reading)
        steps: list[Callable[[], None]] = [
            programs.mapped(each, gpu, reading, True) for gpu, each in by_device.items()
        ]
        if staged:
            steps.append(functools.partial(call.run_all, staged, _STAGING_THREADS))
        return mapped.InOrder(steps, kept)

    def _prepare_offered(self, accesses: Sequence[Access], programs: Programs, call: Call) -> Copy:
        offers = []
        steps: list[Callable[[], None]] = []
        for access, device in (
            (each, device) for each in accesses for device in each.copies.devices
        ):
            offers.append(offer := offered.opened(access, gpu := _opener(access, device), call))
            straight, staged, _ = offer.shares(access.copies, device)
            if straight:
                compile_ = functools.partial(GpuProgram, offer.placed(straight), True, gpu, True)
                steps.append(programs.make((access.copies, offer.serial, device), compile_))
            if staged:
                tasks = _staged(staged, offer.placed, gpu, reading=True)
                steps.append(functools.partial(call.run_all, tasks, _STAGING_THREADS))
        return mapped.InOrder(steps, offers)

    def left_out(self, access: Access, call: Call) -> list[Access]:
        families = []
        for device in access.copies.devices if access.lease.session.offer else ():
            offer = offered.opened(access, _opener(access, device), call)
            families += offer.shares(access.copies, device).beyond
        return [access._replace(copies=PieceCopies(families))] if families else []

    def window(self, access: Access, call: Call) -> Window:
        kept: list[virtual.Mapped] = []
        device = _opener(access, HOST)
        try:
            spans = self._spans(access, device, kept, call)
        except TransportUnavailable:
            if _opener(access, HOST) == device:
                raise
            return self.window(access, call)

        @functools.cache
        def window(offset: int, nbytes: int) -> torch.Tensor:
            parts = []
            for span in spans:
                start, end = max(offset, 0), min(offset + nbytes, span.nbytes)
                if start < end:
                    parts.append(
                        raw.bytes_at(
                            span.address + start, end - start, device, (kept, access.lease)
                        )
                    )
                offset -= span.nbytes
            # A GPU has no copy-on-write: a write would change the version, or ruin the context.
            return torch.cat(parts)

        return window


def _staged(
    families: list[CopyFamily], place: _Place, device: int, reading: bool
) -> list[Callable[[], None]]:
    cut = batches(families, staging.BUFFER_BYTES)
    return [functools.partial(_stage, batch, place, device, reading) for batch in cut]


def _stage(batch: list[CopyFamily], place: _Place, device: int, reading: bool) -> None:
    """Moves a batch between a holder's GPU memory and tensors, through a pinned buffer."""
    with staging.buffer() as buffer:
        buffer.pin(device)
        inner = packed(batch, buffer.address)
        outer = [
            CopyFamily.make(
                family.shape, family.stored, family.dense_at(staged.stored.starts), device
            )
            for family, staged in zip(batch, inner, strict=True)
        ]
        across = GpuProgram(place(outer), reading, device, stored_on_gpu=True)
        steps: list[Callable[[], None]] = [
            across,
            functools.partial(staging.run, inner, reading, buffer),
        ]
        for step in steps if reading else reversed(steps):
            step()
