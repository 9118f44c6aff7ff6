"""One rank's part of a symmetric buffer: its memory, and how what peers send gets there."""

import ctypes
from typing import Protocol

import torch

from torchstore._copy import cuda
from torchstore._copy.families import HOST
from torchstore._copy.raw import bytes_at
from torchstore._errors import TorchStoreError
from torchstore._mesh.link import Kind, view_of
from torchstore._mesh.signals import Bell, Shared, post
from torchstore._net.stream import Stream
from torchstore._process import when_collected


class GpuBlock:
    """Memory that CUDA IPC can export, which PyTorch's may not be."""

    def __init__(self, nbytes: int, device: int) -> None:
        self.nbytes = nbytes
        self.address = address = cuda.allocate(max(nbytes, 1), device)
        when_collected(self, lambda: cuda.free(address, device))


class Closable(Protocol):
    def close(self) -> None: ...


class Region:
    """The bytes of its shared file are the tensor's own, or else a stage on their way to it."""

    def __init__(self, shared: Shared, bell: Bell, flat: torch.Tensor) -> None:
        self.shared = shared
        self.flat = flat
        """All its bytes."""
        self.address, self.nbytes, self.device = flat.data_ptr(), len(flat), flat.get_device()
        self.is_in_file = not self.nbytes or self.address == shared.data.address
        self._bell = bell
        self.registrations: dict[object, Closable] = {}
        """What backends have made of it, by keys of their own."""
        self._side = None if self.device == HOST else torch.cuda.Stream(self.device)

    @staticmethod
    def allocate(pad_bytes: int, nbytes: int, device: int, bell: Bell) -> "Region":
        """Zeroed."""
        shared = Shared.make(pad_bytes, nbytes)
        if not nbytes:
            flat = torch.empty(0, dtype=torch.uint8, device="cpu" if device == HOST else device)
        elif device == HOST:
            flat = bytes_at(shared.data.address, nbytes, HOST, shared.data)
        else:
            block = GpuBlock(nbytes, device)
            flat = bytes_at(block.address, nbytes, device, block).zero_()
        return Region(shared, bell, flat)

    def land(
        self, kind: int, stream: Stream, offset: int, nbytes: int, word: int, value: int
    ) -> None:
        if not (
            0 <= offset <= offset + nbytes <= self.nbytes
            and 0 <= word < self.shared.pad.nbytes // 8
        ):
            raise ValueError("its bytes lie outside the buffer")
        self.check_in_place(self.flat)
        stage = self.shared.data.address + offset
        if kind == Kind.PUT and nbytes:
            stream.fill(view_of(self.address + offset if self.device == HOST else stage, nbytes))
        if self._side is not None and nbytes:
            with cuda.awaited(self.device, self._side.cuda_stream):
                cuda.copy_async(self.address + offset, stage, nbytes, self._side.cuda_stream)
        elif kind == Kind.STAGED:
            ctypes.memmove(self.address + offset, stage, nbytes)
        post(0, 0, 0, self.shared.pad.address + 8 * word, value, self._bell.address)

    def check_in_place(self, tensor: torch.Tensor | None) -> None:
        if tensor is not None and tensor.data_ptr() != self.address and self.nbytes:
            raise TorchStoreError("a buffer's tensor was resized or given other data")

    def close(self) -> None:
        for registration in self.registrations.values():
            registration.close()
