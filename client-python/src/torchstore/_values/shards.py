"""How callers describe a part of a global tensor without DTensor."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch


@dataclass(frozen=True, eq=False)
class LocalShard:
    """A tensor that is the box at `offsets` of a tensor of `global_shape`."""

    tensor: torch.Tensor
    offsets: Sequence[int]
    global_shape: Sequence[int]


class LocalShards:
    """Several boxes of one entry, such as the parts of an interleaved QKV weight."""

    def __init__(self, shards: Iterable[LocalShard]) -> None:
        self._shards = tuple(shards)

    @property
    def shards(self) -> tuple[LocalShard, ...]:
        """The boxes, in the order given."""
        return self._shards

    def __iter__(self) -> Iterator[LocalShard]:
        return iter(self._shards)

    def __len__(self) -> int:
        return len(self._shards)

    def __getitem__(self, index: int) -> LocalShard:
        return self._shards[index]

    def __repr__(self) -> str:
        return f"LocalShards({list(self._shards)})"
