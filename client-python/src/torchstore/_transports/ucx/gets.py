"""Turns copies into gets: straight into tensors where that pays, else by way of staging."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import torch

from torchstore import _stats
from torchstore._call import Call
from torchstore._copy import staging
from torchstore._copy.families import HOST, Addresses, CopyFamily, batches
from torchstore._errors import TransportUnavailable
from torchstore._transports.ucx import buffers
from torchstore._transports.ucx.wire import Local
from torchstore._transports.ucx.worker import Move, Remote, Worker

Task = Callable[[Call], None]

REMOTE_SPAN = 1 << 44
"""A stored side is placed at this times the index of its Remote, plus its offset there."""

UNREGISTERED = (
    "no NIC could register a tensor. On a GPU that needs GPUDirect, and on the host writable "
    "memory and room under `ulimit -l`."
)

_IN_PLACE_BYTES = 256 << 10
# Only for one task: a tensor's pages may change under a registration that is kept.
_REGISTERED_BYTES = 128 << 20
_SHORTEST_ROW_BYTES = 32 << 10
# Boxes are padded to this, so it joins neighbours and takes nobody else's bytes.
_GAP_BYTES = 64
_ALIGNMENT_BYTES = 16
# A member counts as at least a gap, so gaps at most double a batch.
_BATCH_BYTES = buffers.BUFFER_BYTES // 2


def has_short_rows(family: CopyFamily) -> bool:
    """Whether the holder had better pack it."""
    rank, nbytes = family.stored_run()
    return rank < len(family.shape) and nbytes < _SHORTEST_ROW_BYTES


def goes_in_place(family: CopyFamily, worker: Worker, least_bytes: int) -> bool:
    return (
        family.device in (HOST, worker.direct_gpu)
        and family.has_dense_rows
        and not family.casts
        and family.row_bytes >= least_bytes
    )


def await_stream(device: int) -> None:
    """A NIC does not wait its turn among the caller's kernels."""
    if device != HOST:
        torch.cuda.current_stream(device).synchronize()


def tasks(
    worker: Worker, remotes: Sequence[Remote], families: Iterable[CopyFamily], patience: float
) -> Iterator[Task]:
    """The families are placed among the remotes, and none has short rows."""
    in_place: dict[int, list[CopyFamily]] = {}
    staged = []
    for family in families:
        if goes_in_place(family, worker, _IN_PLACE_BYTES):
            in_place.setdefault(family.device, []).append(family.with_rank(1))
        else:
            staged.append(family.with_rank(family.stored_run()[0]))
    for rows in in_place.values():
        for batch in batches(rows, _REGISTERED_BYTES):
            yield functools.partial(_get_in_place, worker, remotes, batch, patience)
    for batch in batches(staged, _BATCH_BYTES):
        yield functools.partial(_get_staged, worker, remotes, batch, patience)


def _moves(
    remotes: Sequence[Remote], there: Addresses, here: Addresses, sizes: Addresses
) -> list[Move]:
    return [
        Move(remotes[start // REMOTE_SPAN], start % REMOTE_SPAN, address, nbytes)
        for start, address, nbytes in zip(
            there.tolist(), here.tolist(), sizes.tolist(), strict=True
        )
    ]


def _get_in_place(
    worker: Worker, remotes: Sequence[Remote], batch: list[CopyFamily], patience: float, call: Call
) -> None:
    device = batch[0].device
    moves = _moves(
        remotes,
        np.concatenate([rows.stored.starts for rows in batch]),
        np.concatenate([rows.local.starts for rows in batch]),
        np.repeat([rows.member_bytes for rows in batch], [rows.members for rows in batch]),
    )
    with ExitStack() as held:
        held.enter_context(call.touching())
        try:
            if worker.has_rdma:
                moves = [_registered(worker, move, device != HOST, held) for move in moves]
        except TransportUnavailable:
            held.close()
            _stats.staged(sum(rows.nbytes for rows in batch), UNREGISTERED)
            for smaller in batches(batch, _BATCH_BYTES):
                _get_staged(worker, remotes, smaller, patience, call)
            return
        await_stream(device)
        worker.get(moves, call, patience)


def _registered(worker: Worker, move: Move, on_gpu: bool, held: ExitStack) -> Move:
    """UCX would register each operation, on the thread that all transfers wait for."""
    registration = worker.register(move.address, move.nbytes, on_gpu)
    held.callback(registration.close)
    return move._replace(local=Local(on_gpu, registration))


def coalesced(starts: Addresses, sizes: Addresses) -> tuple[Addresses, ...]:
    """Joins ranges that touch or nearly do, and lays the joined ones out in a buffer.

    Gives their starts, their sizes and their offsets in the buffer, then each given range's offset.
    """
    order = starts.argsort()
    rising, reached = starts[order], np.maximum.accumulate((starts + sizes)[order])
    opens = np.append(True, rising[1:] - reached[:-1] >= _GAP_BYTES)
    firsts = rising[opens]
    lengths = reached[np.append(opens[1:], True)] - firsts
    skews = firsts % _ALIGNMENT_BYTES
    rooms = -(-(skews + lengths) // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES
    places = rooms.cumsum() - rooms + skews
    shifts = (places - firsts)[firsts.searchsorted(starts, side="right") - 1]
    return firsts, lengths, places, starts + shifts


def _get_staged(
    worker: Worker, remotes: Sequence[Remote], batch: list[CopyFamily], patience: float, call: Call
) -> None:
    counts = [family.members for family in batch]
    firsts, lengths, places, offsets = coalesced(
        np.concatenate([family.stored.starts for family in batch]),
        np.repeat([family.member_bytes for family in batch], counts),
    )
    with buffers.buffer(worker, call) as (buffer, registration):
        moves = _moves(remotes, firsts, buffer.address + places, lengths)
        worker.get(moves, call, patience, Local(registration=registration))
        starts = np.split(buffer.address + offsets, np.cumsum(counts[:-1], dtype=np.int64))
        landed = [
            replace(family, stored=family.stored._replace(starts=its_starts))
            for family, its_starts in zip(batch, starts, strict=True)
        ]
        with call.touching():
            staging.run(landed, True, buffer)
