"""The checksums that docs/formats.md defines, of boxes in host or GPU memory."""

import ctypes
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import numpy.typing as npt
import torch

from torchstore._copy import cuda, host, raw
from torchstore._copy.gpu import GpuProgram
from torchstore._copy.plan import HOST, Addresses, Copies
from torchstore._errors import Unsupported
from torchstore._workers import run_all

Sums = npt.NDArray[np.uint64]

_ADDRESS, _BYTES, _WORDS_BEFORE, _BOX = range(4)
_RUN_BYTES = 256 << 10
_TASK_BYTES = 4 << 20
_HOST_STAGING_BYTES, _GPU_STAGING_BYTES = 32 << 20, 64 << 20
_THREADS, _THREADS_FOR_SHORT_RUNS = 256, 32
_SHORT_RUN_BYTES = 4096


def _portable(table: Addresses, sums: Sums) -> None:
    for row, (address, nbytes, before, _) in enumerate(table.tolist()):
        words = np.zeros(-(-nbytes // 8), "<u8")
        words.view(np.uint8)[:nbytes] = raw.array_at(address, nbytes)
        words += np.arange(before + 1, before + 1 + len(words), dtype=np.uint64) * np.uint64(
            0x9E3779B97F4A7C15
        )
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            words = (words ^ words >> np.uint64(shift)) * np.uint64(factor)
        sums[row] = words.sum()


@functools.cache
def _host_routine() -> Callable[[Addresses, Sums], None]:
    try:
        address = host.machine_code("checksum_rows.bin")
    except Unsupported:
        return _portable
    native = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint64, ctypes.c_void_p)(address)
    return lambda table, sums: native(table.ctypes.data, len(table), sums.ctypes.data)


class _Runs:
    """Dense bytes on one device, as the kernels' table."""

    def __init__(self, families: Iterable[Copies], box_starts: Addresses, device: int) -> None:
        cut = [each for family in families for each in family.cut_members(_RUN_BYTES)]
        starts = np.concatenate([each.stored.starts for each in cut])
        self._table = table = np.empty((len(starts), 4), np.int64)
        table[:, _ADDRESS] = np.concatenate([each.local.starts for each in cut])
        table[:, _BYTES] = np.repeat([each.member_bytes for each in cut], [c.members for c in cut])
        table[:, _BOX] = box_starts.searchsorted(starts, "right") - 1
        table[:, _WORDS_BEFORE] = (starts - box_starts[table[:, _BOX]]) // 8
        self._device = device
        if device == HOST:
            tasks = table[:, _BYTES].cumsum() // _TASK_BYTES
            ends = [*(np.flatnonzero(tasks[1:] != tasks[:-1]) + 1).tolist(), len(table)]
            self._tasks = list(map(slice, [0, *ends], ends))
        else:
            self._words = torch.from_numpy(table).to(torch.device("cuda", device))
            is_short = table[:, _BYTES].max() <= _SHORT_RUN_BYTES
            self._threads = _THREADS_FOR_SHORT_RUNS if is_short else _THREADS

    def add_on_host(self, sums: Sums) -> None:
        routine, table = _host_routine(), self._table
        by_run = np.empty(len(table), np.uint64)
        if len(self._tasks) == 1:
            routine(table, by_run)
        else:
            tasks = [functools.partial(routine, table[cut], by_run[cut]) for cut in self._tasks]
            run_all(tasks, host.threads())
        np.add.at(sums, table[:, _BOX], by_run)

    def add_on_gpu(self, sums: torch.Tensor) -> None:
        stream = torch.cuda.current_stream(self._device).cuda_stream
        with cuda.context(self._device):
            blocks = len(self._table)
            cuda.launch(
                "checksum_table", self._words, sums.data_ptr(), blocks, self._threads, stream
            )


def _staged(families: Iterable[Copies], most_bytes: int) -> Iterator[list[Copies]]:
    """Batches in which every member begins on a word of its box. Only a flat one can be cut so."""
    batch: list[Copies] = []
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

    def __init__(self, families: Iterable[Copies], box_starts: Addresses) -> None:
        self._box_starts = box_starts
        dense: dict[int, list[Copies]] = {}
        self._others: dict[int, list[Copies]] = {}
        for family in families:
            is_dense = len(family.shape) == 1 and family.has_dense_rows and not family.casts
            (dense if is_dense else self._others).setdefault(family.device, []).append(family)
        self._dense = {device: _Runs(each, box_starts, device) for device, each in dense.items()}
        self.gpus = (dense.keys() | self._others.keys()) - {HOST}

    def _runs(self, device: int) -> Iterator[_Runs]:
        """Each must be used before the next is asked for."""
        if device in self._dense:
            yield self._dense[device]
        most_bytes = _HOST_STAGING_BYTES if device == HOST else _GPU_STAGING_BYTES
        buffer = None
        for batch in _staged(self._others.get(device, ()), most_bytes):
            strides = [each.member_bytes + -each.member_bytes % 16 for each in batch]
            nbytes = sum(stride * each.members for stride, each in zip(strides, batch, strict=True))
            if buffer is None or len(buffer) < nbytes:
                where = "cpu" if device == HOST else f"cuda:{device}"
                buffer = torch.empty(nbytes, dtype=torch.uint8, device=where)
            address, filling, filled = buffer.data_ptr(), [], []
            for stride, family in zip(strides, batch, strict=True):
                packed = family.dense_at(address + np.arange(family.members) * stride)
                filling.append(replace(family, stored=packed))
                filled.append(Copies.make(family.shape, family.stored, packed, device))
                address += stride * family.members
            if device == HOST:
                host.HostProgram(filling, reading=False)()
            else:
                GpuProgram(filling, False, device, stored_on_gpu=True)()
            yield _Runs(filled, self._box_starts, device)

    def start(self) -> Callable[[], Sums]:
        """Reads after what the current streams have queued. What it returns waits for the sums."""
        on_host = np.zeros(len(self._box_starts), np.uint64)
        on_gpus = []
        for device in self.gpus:
            on_gpus.append(torch.zeros(len(on_host), dtype=torch.int64, device=f"cuda:{device}"))
            for runs in self._runs(device):
                runs.add_on_gpu(on_gpus[-1])
        for runs in self._runs(HOST):
            runs.add_on_host(on_host)
        return lambda: sum((each.cpu().numpy().view(np.uint64) for each in on_gpus), on_host)
