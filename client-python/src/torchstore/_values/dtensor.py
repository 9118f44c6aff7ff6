"""Which boxes of a global tensor a DTensor's local tensor holds."""

import functools
import itertools
import math
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

import torch

from torchstore._errors import InvalidInput

if TYPE_CHECKING:
    from torch.distributed.tensor import DTensor

Ranges = list[range]


class Block(NamedTuple):
    offsets: tuple[int, ...]
    sizes: tuple[int, ...]
    local_offsets: tuple[int, ...]


def _dtensor_type() -> Any:
    # The module takes a second to import, and a program that has a DTensor has done so.
    return getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ())


def is_dtensor(value: object) -> "TypeGuard[DTensor]":
    return isinstance(value, _dtensor_type())


def _sharded_type() -> Any:
    return getattr(sys.modules.get("torch.distributed._shard.sharded_tensor"), "ShardedTensor", ())


def is_sharded_tensor(value: object) -> bool:
    """FSDP1's forerunner of the DTensor."""
    return isinstance(value, _sharded_type())


def find_all(value: object, depth: int) -> list[Any]:
    """The DTensors and ShardedTensors down to a depth.

    It refuses nothing: a put that fails must know its group.
    """
    kinds = tuple(filter(None, (_dtensor_type(), _sharded_type())))
    found, level, opened = [], [value], set()
    for _ in range(depth + 1 if kinds else 0):
        inner: list[object] = []
        for each in level:
            if isinstance(each, torch.Tensor):
                if isinstance(each, kinds):
                    found.append(each)
            elif isinstance(each, Mapping | list | tuple) and id(each) not in opened:
                opened.add(id(each))
                inner += each.values() if isinstance(each, Mapping) else each
        level = inner
    return found


def share_of(tensor: "DTensor") -> tuple[Block, ...]:
    mesh = tensor.device_mesh
    coordinate = mesh.get_coordinate()
    if coordinate is None:
        return ()
    local_shape = tuple(tensor._local_tensor.shape)
    return share(tuple(tensor.shape), tensor.placements, mesh.shape, tuple(coordinate), local_shape)


@functools.lru_cache(maxsize=4096)
def share(
    shape: tuple[int, ...],
    placements: tuple[Any, ...],
    mesh_shape: tuple[int, ...],
    coordinate: tuple[int, ...],
    local_shape: tuple[int, ...],
) -> tuple[Block, ...]:
    cuts: list[list[_Cut]] = [[] for _ in shape]
    for placement, count, index in zip(placements, mesh_shape, coordinate, strict=True):
        if type(placement).__name__ in ("Shard", "_StridedShard"):
            cuts[placement.dim].append(_Cut(count, index, getattr(placement, "split_factor", 1)))
        elif not placement.is_replicate():
            raise InvalidInput(
                f"the placement {placement!r} does not give each rank final values. "
                "Redistribute it to Shard or Replicate first."
            )
    for cutting in (_as_fsdp_cuts, _in_mesh_order):
        held = [cutting([range(size)], each) for size, each in zip(shape, cuts, strict=True)]
        expected = tuple(sum(map(len, ranges)) for ranges in held)
        if expected == local_shape or math.prod(expected) == math.prod(local_shape) == 0:
            return _blocks(held)
    raise InvalidInput(
        f"the local tensor has shape {list(local_shape)}, but {list(placements)} of {list(shape)} "
        f"gives this rank {list(expected)}"
    )


class _Cut(NamedTuple):
    parts: int
    part: int
    split_factor: int


def _chunk(ranges: Ranges, parts: int, part: int) -> Ranges:
    """What torch.chunk would give of the ranges laid end to end."""
    size = -(-sum(map(len, ranges)) // parts)
    start, kept = part * size, []
    for each in ranges:
        if inside := each[max(start, 0) : max(start + size, 0)]:
            kept.append(inside)
        start -= len(each)
    return kept


def _in_mesh_order(ranges: Ranges, cuts: list[_Cut]) -> Ranges:
    for parts, part, factor in cuts:
        groups = (_chunk(ranges, factor, group) for group in range(factor))
        ranges = [each for group in groups for each in _chunk(group, parts, part)]
    return ranges


def _as_fsdp_cuts(ranges: Ranges, cuts: list[_Cut]) -> Ranges:
    """FSDP2 cuts what tensor parallelism has left. With uneven sizes, mesh order can differ."""
    if cuts and cuts[0].split_factor == math.prod(cut.parts for cut in cuts[1:]):
        return _chunk(_as_fsdp_cuts(ranges, cuts[1:]), cuts[0].parts, cuts[0].part)
    return _in_mesh_order(ranges, cuts)


def _blocks(held: list[Ranges]) -> tuple[Block, ...]:
    along = [
        zip(ranges, itertools.accumulate(map(len, ranges), initial=0), strict=False)
        for ranges in held
    ]
    return tuple(
        Block(
            tuple(each.start for each, _ in corner),
            tuple(len(each) for each, _ in corner),
            tuple(local for _, local in corner),
        )
        for corner in itertools.product(*along)
    )
