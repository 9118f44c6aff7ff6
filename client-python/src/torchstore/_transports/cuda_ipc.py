"""The cuda-ipc transport: maps a volume's GPU arenas, and copies with one kernel launch."""

import functools
from collections.abc import Callable, Iterable, Sequence

import torch

from torchstore._call import Call
from torchstore._copy import cuda, raw, staging
from torchstore._copy.gpu import GpuProgram
from torchstore._copy.plan import HOST, Copies, Plan, Span, batches, packed, placed
from torchstore._copy.programs import Mapped, Programs
from torchstore._transports import cuda_offer, mapped
from torchstore._transports.base import Access, Copy, Transport, Window
from torchstore.v1.handles_pb2 import CudaIpcHandle

_STAGING_THREADS = 2

_Place = Callable[[list[Copies]], Iterable[Copies]]


def _open(device: int, handle: bytes) -> cuda.Opened:
    return cuda.Opened(CudaIpcHandle.FromString(handle).memory, device)


def _opener(access: Access, device: int) -> int:
    """The GPU that reaches the piece for tensors on a device."""
    return cuda.uuids().index(access.grant.gpu) if device == HOST else device


class CudaIpc(Transport):
    name = "cuda-ipc"
    maps = True

    def obstacle(self, access: Access) -> str:
        if not access.grant.gpu:
            return "the piece is in host memory"
        if not (access.lease.link.is_local or access.lease.link.offer):
            return access.lease.link.why_not_local
        return "" if access.grant.gpu in cuda.uuids() else "this process cannot use the piece's GPU"

    def _spans(
        self, access: Access, device: int, arenas: list[cuda.Opened], call: Call
    ) -> tuple[Span, ...]:
        spans = []
        for extent in access.grant.extents:
            attach = functools.partial(_open, device)
            arenas.append(access.lease.link.attached(self.name, extent.arena, device, attach, call))
            spans.append(Span(arenas[-1].address + extent.offset, extent.size_bytes))
        return tuple(spans)

    def prepare(
        self, accesses: Sequence[Access], reading: bool, programs: Programs, call: Call
    ) -> Copy:
        if accesses[0].lease.link.offer:
            return self._prepare_offered(accesses, programs, call)
        arenas: list[cuda.Opened] = []
        by_device: dict[int, list[Mapped]] = {}
        staged: list[Callable[[], None]] = []
        for access in accesses:
            for device in access.plan.devices:
                opener = _opener(access, device)
                spans = self._spans(access, opener, arenas, call)
                if device != HOST:
                    by_device.setdefault(device, []).append((access.plan, spans))
                    continue
                place = functools.partial(placed, spans=spans)
                staged += _staged(access.plan.on(HOST), place, opener, reading)
        steps: list[Callable[[], None]] = [
            programs.mapped(each, gpu, reading, True) for gpu, each in by_device.items()
        ]
        if staged:
            steps.append(functools.partial(call.run_all, staged, _STAGING_THREADS))
        return mapped.InOrder(steps, arenas)

    def _prepare_offered(self, accesses: Sequence[Access], programs: Programs, call: Call) -> Copy:
        offers = []
        steps: list[Callable[[], None]] = []
        for access, device in ((each, device) for each in accesses for device in each.plan.devices):
            offers.append(offer := cuda_offer.opened(access, gpu := _opener(access, device), call))
            straight, staged, _ = offer.shares(access.plan, device)
            if straight:
                compile_ = functools.partial(GpuProgram, offer.placed(straight), True, gpu, True)
                steps.append(programs.make((access.plan, offer.serial, device), compile_))
            if staged:
                tasks = _staged(staged, offer.placed, gpu, reading=True)
                steps.append(functools.partial(call.run_all, tasks, _STAGING_THREADS))
        return mapped.InOrder(steps, offers)

    def beyond(self, access: Access, call: Call) -> list[Access]:
        families = []
        for device in access.plan.devices if access.lease.link.offer else ():
            offer = cuda_offer.opened(access, _opener(access, device), call)
            families += offer.shares(access.plan, device).beyond
        return [access._replace(plan=Plan(families))] if families else []

    def window(self, access: Access, call: Call) -> Window:
        arenas: list[cuda.Opened] = []
        spans = self._spans(access, cuda.uuids().index(access.grant.gpu), arenas, call)

        @functools.cache
        def window(offset: int, nbytes: int) -> torch.Tensor:
            parts = []
            for span in spans:
                start, end = max(offset, 0), min(offset + nbytes, span.nbytes)
                if start < end:
                    parts.append(
                        raw.bytes_at(
                            span.address + start, end - start, True, (arenas, access.lease)
                        )
                    )
                offset -= span.nbytes
            # CUDA IPC maps memory only to read and write, so a write would change the version.
            return torch.cat(parts)

        return window


def _staged(
    families: list[Copies], place: _Place, device: int, reading: bool
) -> list[Callable[[], None]]:
    cut = batches(families, staging.BUFFER_BYTES)
    return [functools.partial(_stage, batch, place, device, reading) for batch in cut]


def _stage(batch: list[Copies], place: _Place, device: int, reading: bool) -> None:
    """Moves a batch between a holder's GPU memory and tensors, through a pinned buffer."""
    with staging.buffer() as buffer:
        buffer.pin(device)
        inner = packed(batch, buffer.address)
        outer = [
            Copies.make(family.shape, family.stored, family.dense_at(staged.stored.starts), device)
            for family, staged in zip(batch, inner, strict=True)
        ]
        across = GpuProgram(place(outer), reading, device, stored_on_gpu=True)
        steps: list[Callable[[], None]] = [
            across,
            functools.partial(staging.run, inner, reading, buffer),
        ]
        for step in steps if reading else reversed(steps):
            step()
