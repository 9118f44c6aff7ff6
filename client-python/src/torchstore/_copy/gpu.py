"""Runs placed copies on a GPU, in one launch of copy_table.cu."""

import copy
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch

from torchstore._copy import cuda
from torchstore._copy.families import HOST, Addresses, CopyFamily, Move, Side
from torchstore._copy.raw import torch_copies

# As in the kernel.
_MAX_RANK = 6
_THREADS = 128
_TILE_UNITS = 512
_FAMILY_WORDS = 8 + 3 * _MAX_RANK
KINDS = {torch.float16: 1, torch.bfloat16: 2, torch.float32: 3, torch.float64: 4}

_MEMBER_BYTES = 1 << 30
# Across PCIe the copy engines beat a kernel, once a copy is long enough to hide its launch.
_DMA_BYTES = 4 << 20
# PyTorch stages a strided copy between host and GPU in a temporary of the member's size.
_TORCH_MEMBER_BYTES = 16 << 20


class Table(NamedTuple):
    words: Addresses
    families: int
    tiles: int

    def moved(self, move: Move, reading: bool) -> "Table":
        words = self.words.copy()
        stored = words[self.families * _FAMILY_WORDS + (not reading) :: 2]
        stored[:] = move(stored)
        return self._replace(words=words)


class _Units(NamedTuple):
    """A family's shape in the units that one thread moves, outermost dimension first."""

    width: int
    sizes: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]
    """The source's and the target's."""


def _alignment(side: Side, strides: tuple[int, ...]) -> int:
    """The greatest power of two, up to 16, that divides every start and these strides."""
    bits = int(np.bitwise_or.reduce(side.starts)) | 16
    for stride in strides:
        bits |= stride
    return bits & -bits


def _units(family: CopyFamily, sides: tuple[Side, Side]) -> _Units:
    sizes, strides = family.shape, [side.strides for side in sides]
    run = 1
    if family.has_dense_rows:
        run, sizes, strides = sizes[-1], sizes[:-1], [each[:-1] for each in strides]
    aligned = [_alignment(side, each) for side, each in zip(sides, strides, strict=True)]
    element_bytes = [side.dtype.itemsize for side in sides]
    if family.casts:
        fits = all(
            has >= min(4 * size, 16) for has, size in zip(aligned, element_bytes, strict=True)
        )
        width = 4 if fits and run % 4 == 0 else 1
        steps = [width * size for size in element_bytes]
    else:
        run *= element_bytes[0]
        width = min(*aligned, run & -run)
        steps = [width, width]
    if run > width or not sizes:
        sizes = (*sizes, run // width)
        strides = [(*each, step) for each, step in zip(strides, steps, strict=True)]
    return _Units(width, sizes, tuple(strides))


def table(families: Iterable[CopyFamily], reading: bool) -> Table:
    """The words that the kernel takes."""
    # One dimension is kept for splitting an element that is wider than its alignment.
    cut = [
        each
        for family in families
        for each in family.with_rank(_MAX_RANK - 1).cut_members(_MEMBER_BYTES)
    ]
    headers = np.zeros((len(cut), _FAMILY_WORDS), np.int64)
    parts = [headers.reshape(-1)]
    tiles, words = 0, headers.size
    for header, family in zip(headers, cut, strict=True):
        sides = family.ends(reading)
        units = _units(family, sides)
        count, rank = int(np.prod(units.sizes)), len(units.sizes)
        member_tiles = -(-count // _TILE_UNITS)
        kinds = [KINDS[side.dtype] if family.casts else 0 for side in sides]
        header[:8] = tiles, member_tiles, words, count, units.width, *kinds, rank
        header[8:].reshape(3, _MAX_RANK)[:, :rank] = [
            row[::-1] for row in (units.sizes, *units.strides)
        ]
        parts.append(np.stack([side.starts for side in sides], axis=1).reshape(-1))
        tiles += member_tiles * family.members
        words += 2 * family.members
    return Table(np.concatenate(parts), len(cut), tiles)


def _suits_kernel(family: CopyFamily) -> bool:
    return not family.casts or (family.stored.dtype in KINDS and family.local.dtype in KINDS)


def suits_dma(family: CopyFamily) -> bool:
    flat = len(family.shape) == 1 and family.has_dense_rows and not family.casts
    return flat and family.member_bytes >= _DMA_BYTES


class GpuProgram:
    """Holds addresses only. The stored side is on a GPU, or in pinned host memory."""

    def __init__(
        self, families: Iterable[CopyFamily], reading: bool, device: int, stored_on_gpu: bool
    ) -> None:
        self._device = device
        self._reading = reading
        self._by_torch: list[Callable[[], object]] = []
        by_kernel, dma = [], [np.empty((0, 3), np.int64)]
        for family in families:
            if not stored_on_gpu and suits_dma(family):
                ends = (side.starts for side in family.ends(reading))
                dma.append(np.stack(np.broadcast_arrays(*ends, family.member_bytes), axis=1))
            elif _suits_kernel(family):
                by_kernel.append(family)
            else:
                for cut in family.cut_members(_TORCH_MEMBER_BYTES):
                    self._by_torch += torch_copies(cut, reading, device if stored_on_gpu else HOST)
        self._use(table(by_kernel, reading), np.concatenate(dma))

    def _use(self, for_kernel: Table, dma: Addresses) -> None:
        """Each row of `dma` is a source, a target and a size."""
        self._table, self._dma = for_kernel, dma
        self._words = torch.from_numpy(for_kernel.words).to(torch.device("cuda", self._device))

    def moved(self, move: Move) -> "GpuProgram | None":
        """The same copies with the stored side elsewhere, unless PyTorch makes some of them."""
        if self._by_torch:
            return None
        twin, dma, stored = copy.copy(self), self._dma.copy(), int(not self._reading)
        dma[:, stored] = move(dma[:, stored])
        twin._use(self._table.moved(move, self._reading), dma)
        return twin

    def __call__(self, meanwhile: Callable[[], object] = bool) -> None:
        """Runs after what the current stream has queued. Returns when the bytes have landed."""
        stream = torch.cuda.current_stream(self._device).cuda_stream
        _, families, tiles = self._table
        with cuda.awaited(self._device, stream):
            if tiles:
                cuda.launch("copy_table", self._words, families, tiles, _THREADS, stream)
            for source, target, nbytes in self._dma.tolist():
                cuda.copy_async(target, source, nbytes, stream)
            for each in self._by_torch:
                each()
            meanwhile()
