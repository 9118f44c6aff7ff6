"""Reads where many tensors lie from the objects behind them, as `fingerprint` describes those.

A TensorImpl begins with pointers that differ between tensors over the same memory. Then come its
rank, five sizes, five strides, its offset and count, its dtype and device, and its dispatch keys.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import torch

from torchstore._copy import raw
from torchstore._copy.families import Addresses
from torchstore._values.fingerprint import INLINE_RANK, MOVES, SKIPPED_BYTES, is_reliable

_WORDS = 15
_KIND_WORD = 13
# The rest of that word is flags and padding.
_KIND_BITS = (1 << 40) - 1
_STORAGE_WORDS = 5


def _rows(addresses: Addresses, skipped: int, words: int) -> Addresses:
    """Some words of the object at each address, counted from the end of its head."""
    first = int(addresses.min())
    nbytes = int(addresses.max()) - first + 8 * words
    span = raw.array_at(first + SKIPPED_BYTES + 8 * skipped, nbytes).view(np.int64)
    rows: Addresses = np.lib.stride_tricks.sliding_window_view(span, words)[
        (addresses - first) >> 3
    ]
    return rows


def _read(tensors: Sequence[torch.Tensor], rank_word: int) -> bytes | None:
    impls = _rows(np.fromiter(map(id, tensors), np.int64, len(tensors)), 0, 1)[:, 0]
    if not (storages := _rows(impls, 0, 1)[:, 0]).all():
        return None
    words = _rows(impls, rank_word, _WORDS)
    deep = np.flatnonzero(words[:, 0] > INLINE_RANK)
    words[deep, 0] = 0
    # What lies beyond a tensor's rank may never have been written.
    for dim in range(int(words[:, 0].min()), INLINE_RANK):
        words[:, 1 + dim : 2 + dim + INLINE_RANK : INLINE_RANK] *= words[:, :1] > dim
    words[:, _KIND_WORD] &= _KIND_BITS
    memory = _rows(storages, 0, _STORAGE_WORDS)[:, :: _STORAGE_WORDS - 1]
    shapes = [(index, tensors[index].shape, tensors[index].stride()) for index in deep.tolist()]
    return b"".join((np.ascontiguousarray(memory), words, repr(shapes).encode()))  # type: ignore[arg-type]


@functools.cache
def _rank_word() -> int | None:
    """None unless this PyTorch shows every move there, and nothing else."""

    def shows(move: Callable[[torch.Tensor], object]) -> bool:
        tensor = torch.empty(64, dtype=torch.float32, device="cpu").resize_([2] * INLINE_RANK)
        before = _read([tensor], found)
        is_steady = before == _read([tensor.detach()], found)
        move(tensor)
        return is_steady and before != _read([tensor], found)

    with torch.inference_mode(False):
        probe = torch.empty(3, 7, dtype=torch.float32, device="cpu")
        head = _rows(np.array([probe._cdata]), 0, _WORDS)[0].tolist()
        ranks = [n for n in range(_WORDS) if head[n : n + 3] == [2, 3, 7]]
        if not (is_reliable() and ranks and head[0] == probe.untyped_storage()._cdata):
            return None
        found = ranks[0]
        return found if all(map(shows, (*MOVES, lambda it: torch._C._set_neg(it, True)))) else None


def places_of(tensors: Sequence[torch.Tensor]) -> bytes | None:
    """Equal only for tensors that lie alike, as new ones over the same memory do."""
    rank_word = _rank_word()
    return _read(tensors, rank_word) if tensors and rank_word is not None else None
