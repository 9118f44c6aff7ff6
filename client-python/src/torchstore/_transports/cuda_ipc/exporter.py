"""Exports an offer's GPU tensors by CUDA IPC."""

import os
from contextlib import suppress

import numpy as np
import torch

from torchstore import _stats
from torchstore._copy import cuda, virtual
from torchstore._copy.families import HOST, Addresses, CopyFamily, Side
from torchstore._copy.gpu import GpuProgram
from torchstore._copy.parts import ADDRESS, BLOCK, KIND
from torchstore._errors import TransportUnavailable
from torchstore._process import when_collected
from torchstore._transports.base import Exporter
from torchstore._transports.cuda_ipc.chunks import Handout
from torchstore._transports.exposed import Export, Exposed
from torchstore.v1.handles_pb2 import CudaIpcHandle, OfferHandle

_ALIGNMENT_BYTES = 256


class CudaIpcExporter(Exporter):
    def export(self, exposed: Exposed, reader_host: str) -> Export:
        return _IpcExport(exposed, by_descriptors=False)

    def export_with_descriptors(self, exposed: Exposed, reader_host: str) -> Export:
        return _IpcExport(exposed, by_descriptors=True)


class _IpcExport:
    """A handle or descriptors for the memory that the tensors lie in, or else a copy of them."""

    def __init__(self, exposed: Exposed, by_descriptors: bool) -> None:
        self._by_descriptors = by_descriptors
        self._chunks: list[tuple[int, int]] = []
        self._blocks: list[CudaIpcHandle] = []
        self._allocations: dict[int, dict[int, int]] = {}
        """By device and address, the id of each."""
        self._staging: list[tuple[GpuProgram, int]] = []
        devices = np.array([kind.device for kind in exposed.kinds], np.int64)
        table = exposed.parts.table
        tables = [table[:0]]
        for device in set(devices.tolist()) - {HOST}:
            rows = table[devices[table[:, KIND]] == device]
            rows = rows[rows[:, ADDRESS].argsort()]
            try:
                self._export(rows, exposed.source_bytes(rows), device)
            except cuda.CudaError as error:
                raise TransportUnavailable(
                    f"the writer cannot share its tensors ({error})"
                ) from error
            tables.append(rows)
        self._handout = handout = Handout(self._chunks) if self._chunks else None
        self.handle = OfferHandle(
            socket=handout.socket if handout else None,
            secret=handout.secret if handout else None,
            blocks=[block.SerializeToString() for block in self._blocks],
            dtypes=exposed.dtype_names,
            parts=np.concatenate(tables).tobytes(),
        ).SerializeToString()
        self.refresh()

    def _export(self, rows: Addresses, sizes: Addresses, device: int) -> None:
        """Turns each row's address into a block and an offset."""
        refused = np.zeros(len(rows), np.bool_)
        block = CudaIpcHandle()
        for index, (address, size) in enumerate(
            zip(rows[:, ADDRESS].tolist(), sizes.tolist(), strict=True)
        ):
            if address + size > block.address + block.size_bytes:
                try:
                    block = self._add_block(address, device)
                except cuda.CudaError:
                    with suppress(cuda.CudaError):
                        block = (
                            self._add_chunks(block, address, size, device)
                            if self._by_descriptors
                            else block
                        )
            if address + size > block.address + block.size_bytes:
                refused[index] = True
            else:
                rows[index, BLOCK : ADDRESS + 1] = len(self._blocks) - 1, address - block.address
        if refused.any():
            rows[refused, ADDRESS] = self._stage(rows[refused, ADDRESS], sizes[refused], device)
            rows[refused, BLOCK] = len(self._blocks) - 1

    def _add_block(self, address: int, device: int) -> CudaIpcHandle:
        base, nbytes, memory = cuda.export_allocation(address, device)
        gpu = cuda.uuids()[device]
        self._allocations.setdefault(device, {})[base] = cuda.allocation_ids([base], device)[0]
        self._blocks.append(CudaIpcHandle(memory=memory, size_bytes=nbytes, gpu=gpu, address=base))
        return self._blocks[-1]

    def _add_chunks(
        self, block: CudaIpcHandle, address: int, size: int, device: int
    ) -> CudaIpcHandle:
        """Extends the last block, if it has chunks and reaches that address."""
        if not (block.chunk_bytes and address <= block.address + block.size_bytes):
            os.close(virtual.export(address, device))
            block = CudaIpcHandle(
                gpu=cuda.uuids()[device], address=virtual.chunk_at(address, device)[0]
            )
            self._blocks.append(block)
        while (end := block.address + block.size_bytes) < address + size:
            nbytes = virtual.chunk_at(end, device)[1]
            self._allocations.setdefault(device, {})[end] = cuda.allocation_ids([end], device)[0]
            self._chunks.append((device, end))
            block.chunk_bytes.append(nbytes)
            block.size_bytes += nbytes
        return block

    def _stage(self, addresses: Addresses, sizes: Addresses, device: int) -> Addresses:
        padded = sizes + -sizes % _ALIGNMENT_BYTES
        offsets: Addresses = padded.cumsum() - padded
        base = cuda.allocate(int(padded.sum()), device)
        when_collected(self, lambda: cuda.free(base, device))
        self._add_block(base, device)
        families = []
        for size in np.unique(sizes).tolist():
            stored, local = (
                Side(torch.uint8, (1,), starts[sizes == size])
                for starts in (base + offsets, addresses)
            )
            families.append(CopyFamily((size,), stored, local, device))
        program = GpuProgram(families, False, device, stored_on_gpu=True)
        self._staging.append((program, int(sizes.sum())))
        return offsets

    def withdraw(self) -> bool:
        return True

    def is_intact(self) -> bool:
        return all(
            cuda.allocation_ids(known, device) == list(known.values())
            for device, known in self._allocations.items()
        )

    def refresh(self) -> None:
        for program, nbytes in self._staging:
            program()
            _stats.staged(nbytes, cuda.UNEXPORTABLE)
