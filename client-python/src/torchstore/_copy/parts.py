"""Where the boxes of an offered piece lie among its writer's tensors. No memory is touched."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch

from torchstore._copy.families import Addresses, CopyFamily, Side

COLUMNS = 5
OFFSET, SIZE, BLOCK, ADDRESS, KIND = range(COLUMNS)
"""The columns of a table, as in OfferHandle.parts."""
NOWHERE = -1


def table_in(encoded: bytes) -> Addresses:
    return np.frombuffer(encoded, np.int64).reshape(-1, COLUMNS).copy()


class Parts:
    """Each is dense, and has a kind whose meaning is up to the table's owner."""

    def __init__(self, table: Addresses) -> None:
        self.table = table[table[:, OFFSET].argsort()]
        self._offsets = np.ascontiguousarray(self.table[:, OFFSET])

    def runs(self, family: CopyFamily) -> Iterator[tuple[int, CopyFamily, Addresses]]:
        """Cuts a family, in order, where the kind changes. Gives each member's row too."""
        starts = family.stored.starts
        if not len(self.table):
            yield NOWHERE, family, self.table
            return
        rows = self.table[np.maximum(self._offsets.searchsorted(starts, side="right") - 1, 0)]
        inner = starts - rows[:, OFFSET]
        inside = (inner >= 0) & (inner <= rows[:, SIZE] - family.reach(family.stored))
        kinds = np.where(inside, rows[:, KIND], NOWHERE)
        cuts = [0, *(np.flatnonzero(np.diff(kinds)) + 1), len(kinds)]
        for start, stop in itertools.pairwise(cuts):
            yield int(kinds[start]), family.picked(slice(start, stop)), rows[start:stop]


def source(stored: Side, rows: Addresses, dtype: torch.dtype) -> Side:
    """The same elements as the writer has them, before any cast."""
    size, wide = stored.dtype.itemsize, dtype.itemsize
    starts = rows[:, ADDRESS] + (stored.starts - rows[:, OFFSET]) // size * wide
    return Side(dtype, tuple(stride // size * wide for stride in stored.strides), starts)
