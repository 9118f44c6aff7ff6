"""Quantizes shards of matrices to e4m3, with a scale for each block of the whole matrix."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from torchstore._copy import cuda, raw
from torchstore._copy.families import HOST, Span
from torchstore._copy.gpu import KINDS

SIDE = 128
DTYPE = torch.float8_e4m3fn
SOURCES = (torch.float16, torch.bfloat16, torch.float32)
_LEAST_MAGNITUDE, _MOST_STORED = 1e-4, 448.0
_THREADS = 256
_ELEMENTS_AT_ONCE = 1 << 20


class Matrix(NamedTuple):
    """A shard. `floors` and `scales` have a value for each block that it touches."""

    dtype: torch.dtype
    device: int
    address: int
    strides: tuple[int, ...]
    corner: tuple[int, ...]
    """In the whole matrix."""
    sizes: tuple[int, ...]
    floors: torch.Tensor
    """The largest magnitude that other shards have in each block."""
    scales: torch.Tensor

    def blocks(
        self, down: slice, across: slice = slice(None)
    ) -> tuple[torch.Tensor, tuple[slice, ...]]:
        """Some of its blocks, filled up with zeros, and where in them its own elements are."""
        ranges = [
            each.indices(n)[:2] for each, n in zip((down, across), self.scales.shape, strict=True)
        ]
        own, pads = [], []
        for (first, last), corner, size in zip(ranges, self.corner, self.sizes, strict=True):
            start, end = first * SIDE - corner % SIDE, last * SIDE - corner % SIDE
            own.append(slice(max(start, 0), min(end, size)))
            pads.append((max(-start, 0), max(end - size, 0)))
        padded = functional.pad(self._tensor()[tuple(own)].float(), (*pads[1], *pads[0]))
        inner = tuple(slice(a, n - b) for (a, b), n in zip(pads, padded.shape, strict=True))
        return padded.unflatten(1, (-1, SIDE)).unflatten(0, (-1, SIDE)), inner

    def _tensor(self) -> torch.Tensor:
        size = self.dtype.itemsize
        reach = sum((n - 1) * step for n, step in zip(self.sizes, self.strides, strict=True)) + size
        memory = raw.bytes_at(self.address, reach, self.device).view(self.dtype)
        return memory.as_strided(self.sizes, [step // size for step in self.strides])

    def rows_within(self, start: int, end: int) -> range:
        """The rows of blocks that have its stored bytes from `start` to `end`."""
        above, (rows, columns) = self.corner[0] % SIDE, self.sizes
        first, last = max(start, 0) // columns, (min(end, rows * columns) - 1) // columns
        return range((first + above) // SIDE, (last + above) // SIDE + 1)


def magnitudes(blocks: torch.Tensor) -> torch.Tensor:
    return blocks.abs().amax((1, 3))


def quantized(matrix: Matrix, down: slice) -> torch.Tensor:
    """Those rows of blocks. It sets their scales."""
    blocks, inner = matrix.blocks(down)
    most = magnitudes(blocks).maximum(matrix.floors[down]).clamp(_LEAST_MAGNITUDE)
    # By a plain number, a GPU would multiply with the inverse.
    matrix.scales[down] = scales = most / torch.full_like(most, _MOST_STORED)
    stored = (blocks * scales.reciprocal()[:, None, :, None]).to(DTYPE).view(torch.uint8)
    return stored.flatten(2).flatten(0, 1)[inner]


@functools.cache
def has_kernel(device: int) -> bool:
    return device != HOST and torch.cuda.get_device_capability(device) >= (8, 9)


Placed = Sequence[tuple[Matrix, int]]
"""Each with its offset in a piece."""


class Kernel:
    """Writes a range of a piece, for matrices on one GPU."""

    def __init__(self, matrices: Placed, start: int, end: int) -> None:
        self._blocks, rows = 0, []
        for each, offset in matrices:
            down, across = each.rows_within(start - offset, end - offset), each.scales.size(1)
            source = each.address, KINDS[each.dtype], *each.strides, *each.sizes
            place = *(n % SIDE for n in each.corner), offset
            grids = each.floors.data_ptr(), each.scales.data_ptr()
            rows.append((self._blocks, down.start * across, *source, *place, *grids))
            self._blocks += len(down) * across
        self.nbytes = sum(each.sizes[0] * each.sizes[1] for each, _ in matrices)
        self._table = torch.tensor(rows, device=raw.torch_device(matrices[0][0].device))
        self._launches = functools.lru_cache(8)(functools.partial(_launch, self._table, start))

    def queue(self, spans: tuple[Span, ...]) -> None:
        """The spans hold that range, end to end."""
        device, launch = self._table.get_device(), self._launches(spans).data_ptr()
        stream = torch.cuda.current_stream(device).cuda_stream
        with cuda.context(device):
            cuda.launch("block_fp8", self._table, launch, self._blocks, _THREADS, stream)


def _launch(table: torch.Tensor, start: int, spans: tuple[Span, ...]) -> torch.Tensor:
    addresses, sizes = np.array(spans, np.int64).T
    ends = start + sizes.cumsum()
    words = np.stack([ends - sizes, ends, addresses], axis=1).ravel()
    return torch.from_numpy(np.append([len(table), len(spans)], words)).to(table.device)


def filling(matrices: Placed, start: int, window: torch.Tensor) -> Callable[[], None]:
    """Writes what they store from `start` on into the window. It may only queue that."""
    end, device = start + len(window), window.get_device()
    inside = [
        (it, at) for it, at in matrices if at < end and at + it.sizes[0] * it.sizes[1] > start
    ]
    if inside and has_kernel(device) and all(each.device == device for each, _ in inside):
        span = Span(window.data_ptr(), len(window))
        return functools.partial(Kernel(inside, start, end).queue, (span,))

    def by_torch() -> None:
        for each, offset in inside:
            down, columns = each.rows_within(start - offset, end - offset), each.sizes[1]
            step = max(1, _ELEMENTS_AT_ONCE // (SIDE * columns))
            for first in down[::step]:
                stored = quantized(each, slice(first, min(first + step, down.stop))).flatten()
                at = offset - start + max(first * SIDE - each.corner[0] % SIDE, 0) * columns
                window[max(at, 0) : at + len(stored)] = stored[max(-at, 0) : len(window) - at]

    return by_torch
