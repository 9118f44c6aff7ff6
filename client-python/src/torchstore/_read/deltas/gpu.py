"""Shortens the copy from host memory into a GPU, by finding the changes during a prefetch.

The new values pass through the GPU's window on a side stream, and are compared with the
destination itself. So there is no base to keep, or to be wrong about.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from torchstore._call import Call
from torchstore._copy import changes, cuda, staging
from torchstore._copy.changes import CHANGE_BYTES, Changes, Tiles, local_bytes
from torchstore._copy.families import (
    Addresses,
    CopyFamily,
    PieceCopies,
    Side,
    batches,
    dense_strides,
)
from torchstore._copy.programs import Programs
from torchstore._net import reports
from torchstore._read.deltas.choosing import Backoff, mode
from torchstore._transports.base import Copy
from torchstore.v1 import report_pb2 as report

# Less is copied in about a millisecond.
_LEAST_BYTES = 64 << 20
# Room for one value of 16 bits in sixteen.
_MOST_SHARE = 8
_PAGE_BYTES = 2 << 20

Prepare = Callable[[Mapping[int, PieceCopies], Programs, Call], Copy]


class _Batch(NamedTuple):
    piece: int
    families: list[CopyFamily]
    into_window: PieceCopies
    programs: Programs


def _into(address: int, families: list[CopyFamily]) -> list[CopyFamily]:
    """The same copies, with their tensors' side laid end to end."""
    moved = []
    for each in families:
        dtype, starts = each.local.dtype, address + np.arange(each.members) * local_bytes(each)
        moved.append(
            replace(each, local=Side(dtype, dense_strides(each.shape, dtype.itemsize), starts))
        )
        address += each.members * local_bytes(each)
    return moved


class _Cut:
    """Some pieces' copies, as batches that fit the window, and the rest."""

    def __init__(self, by_piece: Mapping[int, PieceCopies], device: int) -> None:
        window, self.lock = staging.window(device)
        self.batches: list[_Batch] = []
        self._others: dict[int, list[CopyFamily]] = {}
        tiles, pages = [], [np.empty(0, np.int64)]
        for piece, copies in by_piece.items():
            suited = [it for it in copies.on(device) if changes.suits(it)]
            others = self._others[piece] = [
                it for it in copies.families if it.device != device or not changes.suits(it)
            ]
            growth = max((local_bytes(it) / it.member_bytes for it in suited), default=1)
            for batch in batches(
                (it.with_rank(2) for it in suited), int(len(window) / max(growth, 1))
            ):
                others += (it for it in batch if not changes.suits(it))
                if batch := [it for it in batch if changes.suits(it)]:
                    moved = _into(window.data_ptr(), batch)
                    merged = (
                        CopyFamily.make(it.shape, it.stored, it.local, device) for it in moved
                    )
                    self.batches.append(_Batch(piece, batch, PieceCopies(merged), Programs()))
                    tiles.append(
                        [(it, to.local.starts) for it, to in zip(batch, moved, strict=True)]
                    )
                    pages += (it.local.starts for it in batch)
        self.tiles = Tiles(tiles, device) if tiles else None
        starts: Addresses = np.concatenate(pages)
        self.pages = starts[np.unique(starts // _PAGE_BYTES, return_index=True)[1]].tolist()
        self._least_left = self._left(len(self.batches)), Programs()

    def _left(self, compared: int) -> dict[int, PieceCopies]:
        left = {piece: list(families) for piece, families in self._others.items()}
        for batch in self.batches[compared:]:
            left[batch.piece] += batch.families
        return {piece: PieceCopies(families) for piece, families in left.items() if families}

    def left(self, compared: int) -> tuple[dict[int, PieceCopies], Programs]:
        """What must be copied whole, beside so many batches."""
        is_all = compared == len(self.batches)
        return self._least_left if is_all else (self._left(compared), Programs())

    def nbytes(self, compared: int) -> int:
        return sum(each.into_window.nbytes for each in self.batches[:compared])


class GpuDeltas:
    """For one destination, and one prefetch at a time."""

    def __init__(self) -> None:
        self._cut: tuple[Mapping[int, PieceCopies], _Cut] | None = None
        self._backoff = Backoff()
        self._last_cause = report.WHOLE_CAUSE_DENSE

    def stage(
        self,
        by_piece: Mapping[int, PieceCopies],
        prepare: Prepare,
        whole: Copy,
        collector: reports.Collector,
        call: Call,
    ) -> Copy:
        """Returns `whole`, or a quicker way to the same result. The pieces are in host memory."""
        device = max((each.devices[-1] for each in by_piece.values()), default=-1)
        nbytes, wanted = sum(each.nbytes for each in by_piece.values()), mode()
        if device < 0 or (nbytes < _LEAST_BYTES and wanted != "always"):
            return whole

        def note(cause: report.WholeCause, nbytes: int) -> None:
            reports.delta(collector, cause, True, nbytes)

        if wanted == "never" or (wanted == "auto" and self._backoff.skips()):
            note(report.WHOLE_CAUSE_OFF if wanted == "never" else self._last_cause, nbytes)
            return whole
        cut, found, cause = self._find(by_piece, nbytes, device, prepare, call)
        saved = cut.nbytes(found.batches) - CHANGE_BYTES * found.count if cut and found else 0
        self._backoff.note(has_paid=2 * saved > nbytes)
        self._last_cause = cause
        if not (cut and found and 2 * saved > nbytes):
            note(cause, nbytes)
            return whole
        left, programs = cut.left(found.batches)
        rest = prepare(left, programs, call) if left else None

        def copy(call: Call) -> None:
            with call.touching():
                is_right = found.apply()
            if not is_right:
                note(report.WHOLE_CAUSE_MISMATCH, nbytes)
                return whole(call)
            note(report.WHOLE_CAUSE_UNSPECIFIED, saved)
            note(cause, nbytes - cut.nbytes(found.batches))
            return rest(call) if rest else None

        return copy

    def _find(
        self,
        by_piece: Mapping[int, PieceCopies],
        nbytes: int,
        device: int,
        prepare: Prepare,
        call: Call,
    ) -> tuple[_Cut | None, Changes | None, report.WholeCause]:
        """Also why the rest must be copied whole."""
        try:
            if self._cut is None or self._cut[0] != by_piece:
                self._cut = by_piece, _Cut(by_piece, device)
            cut = self._cut[1]
            # An engine that sleeps keeps its tensors, with no memory behind them.
            if cut.tiles is None or not all(cuda.allocation_ids(cut.pages, device)):
                return None, None, report.WHOLE_CAUSE_UNFIT
            cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
            room = min((torch.cuda.mem_get_info(device)[0] + cached) // 2, nbytes // _MOST_SHARE)
            found = Changes(cut.tiles, room // CHANGE_BYTES)
        except torch.OutOfMemoryError:
            return None, None, report.WHOLE_CAUSE_NO_ROOM
        beside = call.on([cuda.forked_stream(device)])

        def compare() -> bool:
            for batch in cut.batches:
                with call.holding(cut.lock):
                    prepare({batch.piece: batch.into_window}, batch.programs, beside)(beside)
                    with call.touching():
                        if not found.add_next_batch():
                            return False
            return True

        if beside.as_caller(compare):
            return cut, found, report.WHOLE_CAUSE_UNFIT
        is_dense = room == nbytes // _MOST_SHARE
        return cut, found, report.WHOLE_CAUSE_DENSE if is_dense else report.WHOLE_CAUSE_NO_ROOM
