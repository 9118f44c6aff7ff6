"""Runs changes.cu: what differs between a GPU's tensors and the values in its window."""

from collections.abc import Sequence

import numpy as np
import torch

from torchstore._copy import cuda
from torchstore._copy.families import HOST, Addresses, CopyFamily

CHANGE_BYTES = 4
_VECTOR_BYTES = 16
_TILE_VECTORS = 4096
_THREADS = 256
_USED, _MISMATCHES = range(2)


def local_bytes(family: CopyFamily) -> int:
    """Of one member."""
    return family.member_bytes // family.stored.dtype.itemsize * family.local.dtype.itemsize


def suits(family: CopyFamily) -> bool:
    """Whether its tensors' side has rows of whole vectors."""
    local, size = family.local, family.local.dtype.itemsize
    bits = np.bitwise_or.reduce([*local.strides[:-1], family.shape[-1] * size, *local.starts])
    return family.device != HOST and local.strides[-1] == size and not bits % _VECTOR_BYTES


def _tiles(family: CopyFamily, next_values: Addresses) -> Addresses:
    """Each row is a `struct Tile`. The family has at most two dimensions."""
    vectors = local_bytes(family) // _VECTOR_BYTES
    firsts = np.arange(0, vectors, _TILE_VECTORS)
    row_vectors = family.shape[-1] * family.local.dtype.itemsize // _VECTOR_BYTES
    columns = (
        family.local.starts[:, None],
        row_vectors,
        family.local.strides[0] // _VECTOR_BYTES,
        firsts,
        np.minimum(vectors - firsts, _TILE_VECTORS),
        next_values[:, None] + _VECTOR_BYTES * firsts,
        0,
    )
    return np.stack(np.broadcast_arrays(*columns), axis=2).reshape(-1, len(columns))


class Tiles:
    """Of batches of families. Each family comes with where its members' next values will lie."""

    def __init__(
        self, batches: Sequence[Sequence[tuple[CopyFamily, Addresses]]], device: int
    ) -> None:
        tables = [np.concatenate([_tiles(*each) for each in batch]) for batch in batches]
        self.starts = np.cumsum([0, *map(len, tables)]).tolist()
        table = np.concatenate(tables)
        table[:, -1] = np.arange(len(table))
        self.table = torch.from_numpy(table).to(torch.device("cuda", device))


class Changes:
    """Owns GPU memory for so many. Its calls use the current stream, and wait for it."""

    def __init__(self, tiles: Tiles, capacity: int) -> None:
        self._tiles, self._capacity, device = tiles, capacity, tiles.table.device
        self._changes = torch.empty(capacity, dtype=torch.int32, device=device)
        self._found = torch.empty(len(tiles.table), 3, dtype=torch.int64, device=device)
        words = [0, 0, capacity, self._changes.data_ptr(), self._found.data_ptr()]
        self._patch = torch.tensor(words, device=device)
        self.batches = self.count = 0
        """How many have been compared, and the changes in those."""

    def _run(self, kernel: str, first_batch: int, end_batch: int, result: int) -> int:
        table = self._tiles.table[self._tiles.starts[first_batch] : self._tiles.starts[end_batch]]
        stream = torch.cuda.current_stream(table.device).cuda_stream
        with cuda.context(table.get_device()):
            cuda.launch(
                f"changes.{kernel}", table, self._patch.data_ptr(), len(table), _THREADS, stream
            )
        return int(self._patch[result])

    def add_next_batch(self) -> bool:
        """Returns whether there was room."""
        used = self._run("find", self.batches, self.batches + 1, _USED)
        if has_room := used <= self._capacity:
            self.batches, self.count = self.batches + 1, used
        return has_room

    def apply(self) -> bool:
        """Returns whether the tensors of those batches then have their next values."""
        return not self._run("apply", 0, self.batches, _MISMATCHES)
