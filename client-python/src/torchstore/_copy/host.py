"""Runs placed copies in host memory, on threads of its own: torchrun leaves PyTorch only one."""

import copy
import functools
import os
from collections.abc import Callable, Iterable

import numpy as np
import torch

from torchstore import _native
from torchstore._copy.families import HOST, Addresses, CopyFamily, Move, batches
from torchstore._copy.raw import torch_copies
from torchstore._workers import run_all

_TASK_BYTES = 4 << 20
_MOST_THREADS = 8
_SHORTEST_ROW_BYTES = 256
_ENTRY_WORDS = 6


_Routine = Callable[[int, int], object]
_copy_rows: _Routine = _native.function("ts_copy_rows", 2)
_narrow_rows: _Routine = _native.function("ts_narrow_rows", 2)


def threads() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_THREADS)


class HostProgram:
    """Holds addresses only: whoever runs it must know that they are still the right ones."""

    def __init__(self, families: Iterable[CopyFamily], reading: bool) -> None:
        copied: list[CopyFamily] = []
        narrowed: list[CopyFamily] = []
        by_torch: list[CopyFamily] = []
        for family in families:
            dtypes = [side.dtype for side in family.ends(reading)]
            if _is_rows(family) and dtypes == [torch.float32, torch.bfloat16]:
                narrowed.append(family)
            else:
                (copied if _is_rows(family) and not family.casts else by_torch).append(family)
        self._stored_column = int(not reading)
        self._cuts: list[tuple[_Routine, int, int]] = []
        """Each with its first entry of the table, and their count."""
        tables, end = [np.empty((0, _ENTRY_WORDS), np.int64)], 0
        for routine, by_rows in ((_copy_rows, copied), (_narrow_rows, narrowed)):
            for batch in batches(by_rows, _TASK_BYTES):
                tables.append(np.concatenate([_table(family, reading) for family in batch]))
                self._cuts.append((routine, end, len(tables[-1])))
                end += len(tables[-1])
        self._use(np.concatenate(tables))
        self._torch_tasks = [
            functools.partial(_run_each, [c for f in batch for c in torch_copies(f, reading, HOST)])
            for batch in batches(by_torch, _TASK_BYTES)
        ]

    def _use(self, table: Addresses) -> None:
        self._table, address = table, table.ctypes.data
        self._row_tasks = [
            functools.partial(routine, address + 8 * _ENTRY_WORDS * first, count)
            for routine, first, count in self._cuts
        ]

    def moved(self, move: Move) -> "HostProgram | None":
        """The same copies with the stored side elsewhere, unless PyTorch makes some of them."""
        if self._torch_tasks:
            return None
        twin, table = copy.copy(self), self._table.copy()
        table[:, self._stored_column] = move(table[:, self._stored_column])
        twin._use(table)
        return twin

    def __call__(self) -> None:
        count = threads()
        run_all(self._row_tasks, count)
        run_all(self._torch_tasks, max(1, count // torch.get_num_threads()))


def _is_rows(family: CopyFamily) -> bool:
    row_bytes = family.row_bytes
    long_enough = len(family.shape) == 1 or row_bytes >= _SHORTEST_ROW_BYTES
    # Dimensions beyond two take a table entry for each index, so each must be worth one.
    few_entries = len(family.shape) <= 2 or family.shape[-2] * row_bytes >= 16 * _SHORTEST_ROW_BYTES
    return family.has_dense_rows and long_enough and few_entries


def _table(family: CopyFamily, reading: bool) -> Addresses:
    """Each row is a `struct rows`."""
    family = family.with_rank(2)
    rows, columns = (1, *family.shape)[-2:]
    table = np.empty((family.members, _ENTRY_WORDS), np.int64)
    table[:, 2:4] = columns * family.ends(reading)[1].dtype.itemsize, rows
    for column, side in enumerate(family.ends(reading)):
        table[:, column] = side.starts
        table[:, column + 4] = side.strides[0]
    return table


def _run_each(copies: list[Callable[[], object]]) -> None:
    for each in copies:
        each()
