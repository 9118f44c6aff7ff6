"""The cuda-ipc transport: maps a volume's GPU arenas, and copies with one kernel launch."""

import functools
from collections.abc import Callable, Sequence

import torch

from torchstore._call import Call
from torchstore._copy import cuda, raw, staging
from torchstore._copy.gpu import GpuProgram
from torchstore._copy.plan import HOST, Copies, Span, batches, packed, placed
from torchstore._errors import TransportUnavailable
from torchstore._process import when_collected
from torchstore._transports import mapped
from torchstore._transports.base import Access, Copy, Programs, Transport, Window
from torchstore.v1.handles_pb2 import CudaIpcHandle

_STAGING_THREADS = 2


class _Arena:
    """An arena as one device sees it."""

    def __init__(self, device: int, handle: bytes) -> None:
        try:
            self.address = address = cuda.open_handle(
                CudaIpcHandle.FromString(handle).memory, device
            )
        except cuda.CudaError as error:
            raise TransportUnavailable(
                f"GPU {device} cannot open the volume's memory ({error})"
            ) from error
        when_collected(self, lambda: cuda.close_handle(address, device))


class CudaIpc(Transport):
    name = "cuda-ipc"

    def obstacle(self, access: Access) -> str:
        if not access.grant.gpu:
            return "the piece is in host memory"
        if not access.lease.link.is_local:
            return access.lease.link.why_not_local
        return "" if access.grant.gpu in cuda.uuids() else "this process cannot use the piece's GPU"

    def _spans(
        self, access: Access, device: int, arenas: list[_Arena], call: Call
    ) -> tuple[Span, ...]:
        spans = []
        for extent in access.grant.extents:
            attach = functools.partial(_Arena, device)
            arenas.append(access.lease.link.attached(self.name, extent.arena, device, attach, call))
            spans.append(Span(arenas[-1].address + extent.offset, extent.size_bytes))
        return tuple(spans)

    def prepare(
        self, accesses: Sequence[Access], reading: bool, programs: Programs, call: Call
    ) -> Copy:
        arenas: list[_Arena] = []
        by_device: dict[int, list[mapped.Mapped]] = {}
        staged: list[Callable[[], None]] = []
        for access in accesses:
            for device in access.plan.devices:
                opener = cuda.uuids().index(access.grant.gpu) if device == HOST else device
                spans = self._spans(access, opener, arenas, call)
                if device != HOST:
                    by_device.setdefault(device, []).append((access.plan, spans))
                    continue
                for batch in batches(access.plan.on(HOST), staging.BUFFER_BYTES):
                    staged.append(functools.partial(_stage, batch, spans, opener, reading))
        steps = [
            mapped.program(each, gpu, reading, True, programs) for gpu, each in by_device.items()
        ]
        if staged:
            steps.append(functools.partial(call.run_all, staged, _STAGING_THREADS))
        return mapped.InOrder(steps, arenas)

    def window(self, access: Access, call: Call) -> Window:
        arenas: list[_Arena] = []
        spans = self._spans(access, cuda.uuids().index(access.grant.gpu), arenas, call)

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
            # Device memory cannot be mapped end to end, so a box that crosses extents is copied.
            return parts[0] if len(parts) == 1 else torch.cat(parts)

        return window


def _stage(batch: list[Copies], spans: Sequence[Span], device: int, reading: bool) -> None:
    """Moves a batch between a GPU arena and CPU tensors, through a pinned buffer."""
    with staging.buffer() as buffer:
        buffer.pin(device)
        inner = packed(batch, buffer.address)
        outer = [
            Copies.make(family.shape, family.stored, family.dense_at(staged.stored.starts), device)
            for family, staged in zip(batch, inner, strict=True)
        ]
        across = GpuProgram(placed(outer, spans), reading, device, stored_on_gpu=True)
        steps: list[Callable[[], None]] = [
            across,
            functools.partial(staging.run, inner, reading, buffer),
        ]
        for step in steps if reading else reversed(steps):
            step()
