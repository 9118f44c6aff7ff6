"""The checksums that docs/formats.md defines, of boxes in host or GPU memory."""

import ctypes
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import numpy.typing as npt
import torch

from torchstore import _native
from torchstore._copy import cuda, host, raw
from torchstore._copy.families import HOST, Addresses, CopyFamily
from torchstore._copy.gpu import GpuProgram
from torchstore._workers import run_all

_ADDRESS, _BYTES, _WORDS_BEFORE, _BOX = range(4)
_RUN_BYTES = 256 << 10
_TASK_BYTES = 4 << 20
_HOST_STAGING_BYTES, _GPU_STAGING_BYTES = 32 << 20, 64 << 20
_THREADS, _THREADS_FOR_SHORT_RUNS = 256, 32
_SHORT_RUN_BYTES = 4096


_checksum_runs = _native.function("ts_checksum_runs", 3)


def _table(families: Iterable[CopyFamily], box_starts: Addresses) -> Addresses:
    """Each row is a `struct run`. The families are dense."""
    cut = [each for family in families for each in family.cut_members(_RUN_BYTES)]
    starts = np.concatenate([each.stored.starts for each in cut])
    table = np.empty((len(starts), 4), np.int64)
    table[:, _ADDRESS] = np.concatenate([each.local.starts for each in cut])
    table[:, _BYTES] = np.repeat([each.member_bytes for each in cut], [c.members for c in cut])
    table[:, _BOX] = box_starts.searchsorted(starts, "right") - 1
    table[:, _WORDS_BEFORE] = (starts - box_starts[table[:, _BOX]]) // 8
    return table


class _HostRuns:
    def __init__(self, table: Addresses) -> None:
        self.table = table
        self._sums_type = ctypes.c_uint64 * len(table)
        tasks = table[:, _BYTES].cumsum() // _TASK_BYTES
        ends = [0, *(np.flatnonzero(tasks[1:] != tasks[:-1]) + 1).tolist(), len(table)]
        self._tasks = [(table[a:].ctypes.data, b - a, 8 * a) for a, b in itertools.pairwise(ends)]

    def start(self, beside: bool) -> Callable[[], bytes]:
        sums = self._sums_type()
        at = ctypes.addressof(sums)
        if len(self._tasks) == 1:
            table, count, _ = self._tasks[0]
            _checksum_runs(table, count, at)
        else:
            tasks = [
                functools.partial(_checksum_runs, table, n, at + to) for table, n, to in self._tasks
            ]
            run_all(tasks, host.threads())
        return bytes(sums).__bytes__


class _GpuRuns:
    def __init__(self, table: Addresses, device: int) -> None:
        self.table = table
        self._words = torch.from_numpy(table).to(torch.device("cuda", device))
        is_short = table[:, _BYTES].max() <= _SHORT_RUN_BYTES
        self._threads = _THREADS_FOR_SHORT_RUNS if is_short else _THREADS
        self._idle: list[cuda.Readback] = []

    def start(self, beside: bool) -> Callable[[], bytes]:
        device, runs = self._words.get_device(), len(self.table)
        try:
            sums = self._idle.pop()
        except IndexError:
            sums = cuda.Readback(8 * runs, device)
        stream = (cuda.own_stream if beside else torch.cuda.current_stream)(device).cuda_stream
        with cuda.context(device):
            cuda.launch("checksum_table", self._words, sums.address, runs, self._threads, stream)
            sums.follows(stream)

        def finish() -> bytes:
            taken = sums.read()
            self._idle.append(sums)
            return taken

        return finish


def _runs(
    families: Iterable[CopyFamily], box_starts: Addresses, device: int
) -> _HostRuns | _GpuRuns:
    table = _table(families, box_starts)
    return _HostRuns(table) if device == HOST else _GpuRuns(table, device)


class Sums:
    """A reading, which a GPU may still be taking."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._tables: list[Addresses] = []
        self._pending: list[Callable[[], bytes]] = []
        self._by_run = b""

    def add(self, table: Addresses, by_run: Callable[[], bytes]) -> None:
        self._tables.append(table)
        self._pending.append(by_run)

    def by_run(self) -> bytes:
        """Waits for it. Two readings of one `Checksummer` can be compared by this."""
        while self._pending:
            self._by_run += self._pending.pop(0)()
        return self._by_run

    def by_box(self) -> npt.NDArray[np.uint64]:
        sums = np.zeros(self._count, np.uint64)
        if self._tables:
            boxes = np.concatenate([table[:, _BOX] for table in self._tables])
            np.add.at(sums, boxes, np.frombuffer(self.by_run(), np.uint64))
        return sums


def _staged(families: Iterable[CopyFamily], most_bytes: int) -> Iterator[list[CopyFamily]]:
    """Batches in which every member begins on a word of its box. Only a flat one can be cut so."""
    batch: list[CopyFamily] = []
    room = most_bytes
    for whole in families:
        for family in whole.cut_members(most_bytes) if len(whole.shape) == 1 else [whole]:
            step = max(1, most_bytes // family.member_bytes)
            for first in range(0, family.members, step):
                some = family.picked(slice(first, first + step))
                if batch and some.nbytes > room:
                    yield batch
                    batch, room = [], most_bytes
                batch.append(some)
                room -= some.nbytes
    if batch:
        yield batch


class Checksummer:
    """Holds addresses only. Box n is what the families store from `box_starts[n]` on."""

    def __init__(self, families: Iterable[CopyFamily], box_starts: Addresses) -> None:
        self._box_starts = box_starts
        dense: dict[int, list[CopyFamily]] = {}
        self._others: dict[int, list[CopyFamily]] = {}
        for family in families:
            is_dense = len(family.shape) == 1 and family.has_dense_rows and not family.casts
            (dense if is_dense else self._others).setdefault(family.device, []).append(family)
        # The GPUs first, which then work beside the host.
        self._dense = [_runs(dense[each], box_starts, each) for each in sorted(dense, reverse=True)]
        self.reads_gpu = bool((dense.keys() | self._others.keys()) - {HOST})

    def start(self, beside: bool = False) -> Sums:
        """Reads after what the current streams have queued, or else `beside` that where it can."""
        sums = Sums(len(self._box_starts))
        for runs in self._dense:
            sums.add(runs.table, runs.start(beside))
        for device, families in self._others.items():
            self._add_staged(families, device, sums)
        return sums

    def _add_staged(self, families: list[CopyFamily], device: int, sums: Sums) -> None:
        buffer = None
        for batch in _staged(
            families, _HOST_STAGING_BYTES if device == HOST else _GPU_STAGING_BYTES
        ):
            strides = [each.member_bytes + -each.member_bytes % 16 for each in batch]
            nbytes = sum(stride * each.members for stride, each in zip(strides, batch, strict=True))
            if buffer is None or len(buffer) < nbytes:
                buffer = torch.empty(nbytes, dtype=torch.uint8, device=raw.torch_device(device))
            address, filling, filled = buffer.data_ptr(), [], []
            for stride, family in zip(strides, batch, strict=True):
                packed = family.dense_at(address + np.arange(family.members) * stride)
                filling.append(replace(family, stored=packed))
                filled.append(CopyFamily.make(family.shape, family.stored, packed, device))
                address += stride * family.members
            if device == HOST:
                host.HostProgram(filling, reading=False)()
            else:
                GpuProgram(filling, False, device, stored_on_gpu=True)()
            runs = _runs(filled, self._box_starts, device)
            sums.add(runs.table, runs.start(beside=False))
            sums.by_run()
