"""Runs placed copies in host memory, on threads of its own: torchrun leaves PyTorch only one."""

import copy
import ctypes
import functools
import mmap
import os
import platform
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch

from torchstore._copy.plan import Addresses, Copies, Move, batches
from torchstore._copy.raw import torch_copies
from torchstore._errors import Unsupported
from torchstore._workers import run_all

_TASK_BYTES = 4 << 20
_MOST_THREADS = 8
_SHORTEST_ROW_BYTES = 256
_ENTRY_WORDS = 6

_EXECUTABLE = mmap.PROT_READ | mmap.PROT_EXEC

_Routine = Callable[[Addresses], None]
_code: list[mmap.mmap] = []


def machine_code(name: str) -> int:
    """The address of a file of x86-64 code, which stays mapped."""
    if platform.machine() != "x86_64":
        raise Unsupported(f"this needs an x86-64 processor, not {platform.machine()}")
    with Path(__file__).with_name(name).open("rb") as file:
        try:
            _code.append(code := mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, _EXECUTABLE))
        except PermissionError as error:
            raise Unsupported(f"this host refuses executable mappings ({error})") from None
    return np.frombuffer(code, np.uint8).ctypes.data


@functools.cache
def _routine(name: str) -> _Routine | None:
    try:
        address = machine_code(name)
    except Unsupported:
        return None
    native = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint64)(address)
    return lambda table: native(table.ctypes.data, len(table))


def threads() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_THREADS)


class HostProgram:
    """Holds addresses only: whoever runs it must know that they are still the right ones."""

    def __init__(self, families: Iterable[Copies], reading: bool) -> None:
        by_routine: dict[_Routine | None, list[Copies]] = {}
        for family in families:
            by_routine.setdefault(_routine_for(family, reading), []).append(family)
        self._stored_column = int(not reading)
        self._cuts: list[tuple[_Routine, slice]] = []
        tables, end = [np.empty((0, _ENTRY_WORDS), np.int64)], 0
        for routine, by_rows in by_routine.items():
            if routine:
                for batch in batches(by_rows, _TASK_BYTES):
                    tables.append(np.concatenate([_table(family, reading) for family in batch]))
                    start, end = end, end + len(tables[-1])
                    self._cuts.append((routine, slice(start, end)))
        self._use(np.concatenate(tables))
        self._torch_tasks = [
            functools.partial(
                _run_each, [c for f in batch for c in torch_copies(f, reading, False)]
            )
            for batch in batches(by_routine.get(None, ()), _TASK_BYTES)
        ]

    def _use(self, table: Addresses) -> None:
        self._table = table
        self._row_tasks = [functools.partial(routine, table[cut]) for routine, cut in self._cuts]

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


def _routine_for(family: Copies, reading: bool) -> _Routine | None:
    """The machine code that can run it."""
    if not _is_rows(family):
        return None
    source, target = family.ends(reading)
    if (source.dtype, target.dtype) == (torch.float32, torch.bfloat16):
        return _routine("narrow_rows.bin")
    return None if family.casts else _routine("copy_rows.bin")


def _is_rows(family: Copies) -> bool:
    row_bytes = family.row_bytes
    long_enough = len(family.shape) == 1 or row_bytes >= _SHORTEST_ROW_BYTES
    # Dimensions beyond two take a table entry for each index, so each must be worth one.
    few_entries = len(family.shape) <= 2 or family.shape[-2] * row_bytes >= 16 * _SHORTEST_ROW_BYTES
    return family.has_dense_rows and long_enough and few_entries


def _table(family: Copies, reading: bool) -> Addresses:
    """The entries that rows.inc describes."""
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
