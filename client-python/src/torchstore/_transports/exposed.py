"""A writer's tensors, seen as the bytes of a piece."""

import itertools
import math
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
import numpy.typing as npt
import torch

from torchstore import _limits, _stats
from torchstore._copy import cuda, parts
from torchstore._copy.families import (
    HOST,
    Addresses,
    CopyFamily,
    PieceCopies,
    Side,
    dense_strides,
    packed,
)
from torchstore._copy.gpu import GpuProgram
from torchstore._copy.host import HostProgram
from torchstore._copy.parts import NOWHERE, Parts
from torchstore._errors import InvalidInput, StoreFull
from torchstore.v1.volume_pb2 import Regions

_arena_ids = itertools.count(1)


class Kind(NamedTuple):
    dtype: torch.dtype
    stored_dtype: torch.dtype
    device: int


class Export(Protocol):
    """What a one-sided transport needs of the tensors."""

    handle: bytes

    def refresh(self) -> None: ...

    def withdraw(self) -> bool:
        """The offer has ended. Returns whether it may serve the next."""

    def is_intact(self) -> bool:
        """False if memory that it names was freed, though another may have the same address."""


class Exposed:
    """Holds addresses, and packed copies of the boxes that are not dense."""

    def __init__(self, copies: PieceCopies) -> None:
        self.copies = copies
        self.arena = next(_arena_ids)
        self._lock = threading.Lock()
        self._exports: dict[Hashable, Export] = {}
        self._staged: list[tuple[torch.Tensor, Callable[[], None]]] = []
        kinds: dict[Kind, int] = {}
        tables = [np.empty((0, parts.COLUMNS), np.int64)]
        for family in copies.families:
            is_dense = len(family.shape) == 1 and family.has_dense_rows
            side = family.local if is_dense else self._stage(family)
            kind = Kind(side.dtype, family.stored.dtype, family.device)
            columns = family.stored.starts, family.member_bytes, 0, side.starts
            tables.append(
                np.stack(np.broadcast_arrays(*columns, kinds.setdefault(kind, len(kinds))), 1)
            )
        self.kinds = list(kinds)
        self.dtype_names = [str(kind.dtype).removeprefix("torch.") for kind in kinds]
        self.parts = Parts(np.concatenate(tables))

    def _stage(self, family: CopyFamily) -> Side:
        device = "cpu" if family.device == HOST else f"cuda:{family.device}"
        try:
            buffer = torch.empty(family.nbytes, dtype=torch.uint8, device=device)
        except torch.OutOfMemoryError:
            raise StoreFull(f"{device} has no room for a copy of the strided tensors") from None
        copies = packed([family], buffer.data_ptr())
        program = (
            HostProgram(copies, False)
            if family.device == HOST
            else GpuProgram(copies, False, family.device, stored_on_gpu=True)
        )
        self._staged.append((buffer, program))
        return copies[0].stored

    def source_bytes(self, rows: Addresses) -> Addresses:
        """The size of each part as the writer has it."""
        wide, size = np.array([(k.dtype.itemsize, k.stored_dtype.itemsize) for k in self.kinds]).T
        sizes: Addresses = (
            rows[:, parts.SIZE] // size[rows[:, parts.KIND]] * wide[rows[:, parts.KIND]]
        )
        return sizes

    def refresh(self) -> None:
        """Returns once readers would find the values that the caller's streams are to leave."""
        for _, program in self._staged:
            program()
        if self._staged:
            nbytes = sum(len(buffer) for buffer, _ in self._staged)
            _stats.staged(nbytes, "tensors that are not contiguous cannot be offered in place")
        with self._lock:
            for export in self._exports.values():
                export.refresh()
        for device in set(self.copies.devices) - {HOST}:
            with cuda.awaited(device, torch.cuda.current_stream(device).cuda_stream):
                pass

    def withdraw(self) -> None:
        with self._lock:
            self._exports = {name: each for name, each in self._exports.items() if each.withdraw()}

    def serves(self, copies: PieceCopies) -> bool:
        with self._lock:
            return copies is self.copies and all(
                each.is_intact() for each in self._exports.values()
            )

    def export(self, way: Hashable, make: Callable[[], Export]) -> bytes:
        with self._lock:
            if way not in self._exports:
                self._exports[way] = make()
            return self._exports[way].handle

    def select(
        self, regions: Iterable[Regions], objects: npt.NDArray[np.uint8] | None, objects_offset: int
    ) -> list[CopyFamily]:
        """The copies, in order, whose local side is what a reader's regions name."""
        families = list(map(_bytes_of, regions))
        if sum(family.nbytes for family in families) > _limits.TRANSFER_BYTES:
            raise InvalidInput("the regions take more than 64 MiB")
        pickles = (
            [] if objects is None else [[objects_offset, objects.size, 0, objects.ctypes.data, 0]]
        )
        places = (
            (self.parts, self.kinds),
            (
                Parts(np.array(pickles, np.int64).reshape(-1, parts.COLUMNS)),
                [Kind(torch.uint8, torch.uint8, HOST)],
            ),
        )
        return [each for family in families for each in _select(family, places)]


def _bytes_of(regions: Regions) -> CopyFamily:
    shape, strides = (*regions.counts, regions.run_bytes), (*regions.strides, 1)
    if (
        len(shape) != len(strides)
        or not 0 < math.prod(shape) * len(regions.offsets) <= _limits.TRANSFER_BYTES
        or max(*regions.offsets, sum(map(int.__mul__, shape, strides))) > _limits.PIECE_BYTES
    ):
        raise InvalidInput("a region is empty or reaches outside its piece")
    side = Side(torch.uint8, strides, np.array(regions.offsets, np.int64))
    return CopyFamily(shape, side, side, HOST)


def _select(
    family: CopyFamily, places: tuple[tuple[Parts, list[Kind]], ...]
) -> Iterator[CopyFamily]:
    if not places:
        raise InvalidInput("a region does not lie within one box of the piece")
    for number, run, rows in places[0][0].runs(family):
        if number == NOWHERE:
            yield from _select(run, places[1:])
            continue
        kind, shape, stored = places[0][1][number], run.shape, run.stored
        if kind.dtype != kind.stored_dtype:
            size = kind.stored_dtype.itemsize
            if any(each % size for each in (shape[-1], *stored.strides[:-1])):
                raise InvalidInput("a region cuts an element in two")
            shape = (*shape[:-1], shape[-1] // size)
            stored = Side(kind.stored_dtype, (*stored.strides[:-1], size), stored.starts)
        local = parts.source(stored, rows, kind.dtype if stored is not run.stored else torch.uint8)
        dense = stored._replace(strides=dense_strides(shape, stored.dtype.itemsize))
        yield CopyFamily.make(shape, dense, local, kind.device)
