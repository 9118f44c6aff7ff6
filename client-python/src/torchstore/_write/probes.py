"""Which bytes of a put's tensors are read to find the changes that PyTorch does not count."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import torch

from torchstore._copy.checksum import Checksummer
from torchstore._copy.families import HOST, Addresses, CopyFamily, Side, dense_strides
from torchstore._values.holdings import Geometry, Held, Part

_ALL_UP_TO_BYTES = 64 << 10
_LEAST_RUN_BYTES = 1 << 10
_VIEWS_UP_TO_BYTES = 256 << 20
_SAMPLE_BYTES = 256
_BYTES_FOR_A_SAMPLE = 1 << 20
_FEW_PARTS = 512
_BYTES_FOR_A_PART = 128 << 10
_LEAST_SAMPLES, _MOST_SAMPLES = 2, 64
# What the parameters leave of a flat buffer is padding.
_ALL_OF_A_STORAGE = 0.9


def small_runs(held: Mapping[str, Held]) -> list[tuple[str, int, int]] | None:
    """Each part's entry, address and size, if all are dense, on the host, and small together."""
    runs, room = [], _ALL_UP_TO_BYTES
    for name, (geometry, addresses) in held.items():
        size = geometry.dtype.itemsize
        for part, address in zip(geometry.parts, addresses, strict=True):
            nbytes = math.prod(part.box.sizes) * size
            room -= max(nbytes, _LEAST_RUN_BYTES)
            if room < 0 or (part.device, part.strides) != (
                HOST,
                dense_strides(part.box.sizes, size),
            ):
                return None
            runs.append((name, address, nbytes))
    return runs


class Storages(NamedTuple):
    """The memory that some tensors have now, in order."""

    starts: Addresses
    ends: Addresses

    @staticmethod
    def of(tensors: Iterable[torch.Tensor]) -> "Storages":
        storages = map(torch.Tensor.untyped_storage, tensors)
        found = sorted({(0, 0), *((each.data_ptr(), each.nbytes()) for each in storages)})
        starts, sizes = np.array(found, np.int64).T
        return Storages(starts, np.maximum.accumulate(starts + sizes))

    def around(self, addresses: Addresses) -> Addresses:
        return self.starts.searchsorted(addresses, "right") - 1


class _Kind(NamedTuple):
    """Parts that differ only in their addresses."""

    part: Part
    dtype: torch.dtype
    numbers: slice

    @property
    def nbytes(self) -> int:
        return math.prod(self.part.box.sizes) * self.dtype.itemsize

    @property
    def reach(self) -> int:
        steps = zip(self.part.box.sizes, self.part.strides, strict=True)
        return sum((size - 1) * stride for size, stride in steps) + self.dtype.itemsize


class Probes:
    """Samples each part of each entry. Holds addresses only.

    A part is read whole where a version counter cannot vouch for it: an inference tensor has none,
    and a view of a buffer shares one with the rest of that, which may change freely.
    """

    def __init__(
        self,
        held: Mapping[str, Held],
        tensors: Iterable[torch.Tensor],
        uncounted: Iterable[torch.Tensor],
    ) -> None:
        by_geometry: dict[Geometry, dict[tuple[int, ...], str]] = {}
        for name, (geometry, addresses) in held.items():
            by_geometry.setdefault(geometry, {}).setdefault(addresses, name)
        self._names: list[str] = []
        kinds: list[_Kind] = []
        starts: list[int] = []
        for geometry, members in by_geometry.items():
            for place, part in enumerate(geometry.parts):
                kinds.append(
                    _Kind(part, geometry.dtype, slice(len(starts), len(starts) + len(members)))
                )
                starts += (addresses[place] for addresses in members)
                self._names += members.values()
        self._starts = np.array(starts, np.int64)
        sizes, self._ends = np.empty_like(self._starts), self._starts.copy()
        for kind in kinds:
            sizes[kind.numbers] = kind.nbytes
            self._ends[kind.numbers] += kind.reach
        self._is_whole = self._choose(sizes, Storages.of(tensors), Storages.of(uncounted))
        places = sizes.cumsum() - sizes
        # Each sample costs a miss of the cache, so of very many small parts only some have any.
        most = max(_FEW_PARTS, int(sizes.sum()) // _BYTES_FOR_A_PART)
        self._is_sampled = np.arange(len(sizes)) % max(1, -(-len(sizes) // most)) == 0
        self._is_sampled |= sizes >= _BYTES_FOR_A_PART
        families = [
            family for kind in kinds for family in self._families(kind, places[kind.numbers])
        ]
        self.checksummer = Checksummer(families, places)

    def _choose(
        self, sizes: Addresses, storages: Storages, uncounted: Storages
    ) -> npt.NDArray[np.bool_]:
        if sizes.sum() <= _ALL_UP_TO_BYTES:
            return np.ones(len(sizes), np.bool_)
        index = storages.around(self._starts)
        used = np.bincount(index, sizes, len(storages.starts))
        is_view = (used < _ALL_OF_A_STORAGE * (storages.ends - storages.starts))[index]
        is_view &= sizes[is_view].sum() <= _VIEWS_UP_TO_BYTES
        chosen: npt.NDArray[np.bool_] = is_view | self._lie_in(uncounted)
        return chosen

    def _families(self, kind: _Kind, places: Addresses) -> Iterable[CopyFamily]:
        part, dtype = kind.part, kind.dtype
        # In the order of memory, a transposed tensor is one run.
        dims = sorted(zip(part.strides, part.box.sizes, strict=True), reverse=True)
        shape = [size for _, size in dims]
        stored = Side(dtype, dense_strides(shape, dtype.itemsize), places)
        local = Side(dtype, tuple(stride for stride, _ in dims), self._starts[kind.numbers])
        family = CopyFamily.make(shape, stored, local, part.device)
        is_whole, is_sampled = self._is_whole[kind.numbers], self._is_sampled[kind.numbers]
        if kind.nbytes <= _LEAST_SAMPLES * _SAMPLE_BYTES:
            is_whole = is_whole | is_sampled
        if is_whole.any():
            yield family.picked(is_whole)
        if (is_sampled := is_sampled & ~is_whole).any():
            yield _sampled(family.picked(is_sampled))

    def _lie_in(self, storages: Storages) -> npt.NDArray[np.bool_]:
        return self._ends <= storages.ends[storages.around(self._starts)]

    def name_outside(self, tensors: Iterable[torch.Tensor]) -> str | None:
        """An entry whose memory none of the tensors has any more."""
        return self.first(~self._lie_in(Storages.of(tensors)))

    def name_within(self, tensors: Iterable[torch.Tensor], unless_whole: bool) -> str | None:
        """An entry that has some of the tensors' elements."""
        spans = [(0, 0)]
        for each in filter(torch.Tensor.numel, tensors):
            last = sum((n - 1) * step for n, step in zip(each.shape, each.stride(), strict=True))
            spans.append((each.data_ptr(), each.data_ptr() + (last + 1) * each.itemsize))
        starts, ends = np.array(sorted(spans), np.int64).T
        overlaps = np.maximum.accumulate(ends)[starts.searchsorted(self._ends) - 1] > self._starts
        return self.first(overlaps & ~self._is_whole if unless_whole else overlaps)

    def first(self, which: npt.NDArray[np.bool_]) -> str | None:
        return self._names[which.argmax()] if which.any() else None


def _sampled(family: CopyFamily) -> CopyFamily:
    """Short runs, spread evenly from each member's first element to its last."""
    size = family.local.dtype.itemsize
    run = min(family.shape[-1], _SAMPLE_BYTES // size) if family.has_dense_rows else 1
    count = min(max(family.member_bytes // _BYTES_FOR_A_SAMPLE, _LEAST_SAMPLES), _MOST_SAMPLES)
    lasts = np.array([*family.shape[:-1], family.shape[-1] - run + 1]) - 1
    indices = np.arange(count)[:, None] * lasts // (count - 1)
    stored, local = (
        Side(side.dtype, (size,), np.add.outer(side.starts, indices @ side.strides).ravel())
        for side in (family.stored, family.local)
    )
    return CopyFamily((run,), stored, local, family.device)
