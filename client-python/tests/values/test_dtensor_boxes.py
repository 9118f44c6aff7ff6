"""The boxes of a DTensor, against PyTorch's own splitting."""

import itertools
import random

import pytest
import torch
from torch.distributed.tensor import Partial, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from torchstore import InvalidInput
from torchstore._values.dtensor import share


def split(tensor, placement, parts, part):
    if placement.is_replicate():
        return tensor
    return placement._split_tensor(tensor, parts, with_padding=False)[0][part]


def assert_describes(local, whole, placements, mesh, coordinate):
    blocks = share(tuple(whole.shape), placements, mesh, coordinate, tuple(local.shape))
    rebuilt = torch.full_like(local, -1)
    for offsets, sizes, local_offsets in blocks:
        here, there = (
            tuple(slice(at, at + size) for at, size in zip(corner, sizes, strict=True))
            for corner in (local_offsets, offsets)
        )
        rebuilt[here] = whole[there]
    assert torch.equal(rebuilt, local), (whole.shape, placements, mesh, coordinate)


def test_any_mesh_matches_pytorchs_splitting():
    for seed in range(400):
        rng = random.Random(seed)
        mesh = tuple(rng.randint(1, 3) for _ in range(rng.randint(1, 3)))
        whole = torch.randperm(13 * 11).view(13, 11)[: rng.randint(1, 13), : rng.randint(1, 11)]
        kinds = [Replicate(), Shard(0), Shard(1), _StridedShard(0, split_factor=5)]
        placements = tuple(rng.choice(kinds) for _ in mesh)
        for coordinate in itertools.product(*map(range, mesh)):
            local = whole
            for step in zip(placements, mesh, coordinate, strict=True):
                local = split(local, *step)
            assert_describes(local, whole, placements, mesh, coordinate)


@pytest.mark.parametrize(("data", "tensor"), [(2, 2), (4, 2), (3, 4)])
def test_fsdp_cuts_what_tensor_parallelism_left_even_when_uneven(data, tensor):
    placements = (_StridedShard(0, split_factor=tensor), Shard(0))
    for rows in range(1, 30):
        whole = torch.arange(rows)
        for d, t in itertools.product(range(data), range(tensor)):
            local = split(split(whole, Shard(0), tensor, t), Shard(0), data, d)
            assert_describes(local, whole, placements, (data, tensor), (d, t))


def test_partial_is_refused_by_name():
    with pytest.raises(InvalidInput, match="Partial"):
        share((4,), (Partial(),), (2,), (0,), (4,))


def test_a_local_tensor_that_its_placement_does_not_give_is_refused():
    with pytest.raises(InvalidInput, match=r"shape \[3\].*gives this rank \[2\]"):
        share((4,), (Shard(0),), (2,), (0,), (3,))
