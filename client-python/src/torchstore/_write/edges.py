"""Ranks whose shards cut through a block of FP8 agree on its largest magnitude."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from torchstore._call import Call
from torchstore._copy import fp8
from torchstore._copy.families import Addresses
from torchstore._errors import InvalidInput, PutAborted, quoted
from torchstore._layout import Box
from torchstore._plan.blocks import Scaled, cut_edges
from torchstore._values.tree import label

_Strip = tuple[fp8.Matrix, tuple[slice, ...]]


def nothing_to_quantize() -> InvalidInput:
    return InvalidInput("none of the names to quantize is that of a 2-D float entry")


class Exchange:
    """One put's collective. A rank that fails first takes part too, or it would lag by one put."""

    def __init__(self, ranks: dist.ProcessGroup, put: object, call: Call) -> None:
        self._ranks, self._put, self._call = ranks, put, call
        self._is_due = True

    def _gather(self, failure: str, word: object) -> list[Any]:
        self._is_due = False
        words: list[Any] = [None] * self._ranks.size()
        mine = self._put, failure, word
        self._call.on_its_device(lambda: dist.all_gather_object(words, mine, self._ranks))
        return words

    def share(self, word: object) -> list[Any]:
        words = self._gather("", word)
        for rank, (put, failure, _) in enumerate(words):
            if failure:
                raise PutAborted(f"rank {rank} has failed: {failure}")
            if put != self._put:
                raise InvalidInput(
                    f"ranks that quantize must put together, and rank {rank} puts {quoted(put)}"
                )
        return [word for _, _, word in words]

    def fail(self, error: Exception) -> None:
        if self._is_due:
            with suppress(Exception):  # The first error is the one to tell.
                self._gather(repr(error), None)


class Edges:
    """The rows and columns of blocks that this rank's shards share with others."""

    def __init__(self, scaled: Scaled | None) -> None:
        self._strips: list[_Strip] = []
        self._has_matrices = scaled is not None
        self._lacking = ""
        """An entry that has some of such a block elsewhere."""
        ids = [np.empty(0, np.int64)]
        for name, parts in scaled.matrices.items() if scaled else ():
            assert scaled
            shape = scaled.held[name][0].shape
            strips = [strip for each in parts for strip in _strips(each, shape)]
            self._strips += strips
            ids += (_ids(name, shape, *strip) for strip in strips)
            if strips and sum(each.sizes[0] * each.sizes[1] for each in parts) < np.prod(shape):
                self._lacking = name
        self.exist = bool(self._strips)
        self._ids, self._places = np.unique(np.concatenate(ids), return_inverse=True)

    def agree(self, exchange: Exchange | None) -> list[torch.Tensor]:
        """For `set_floors`. All ranks take part, whether or not they cut a block."""
        if self._lacking and exchange is None:
            raise InvalidInput(
                f"its shard of {label(self._lacking)} cuts through a block of {fp8.SIDE} x "
                f"{fp8.SIDE}, whose ranks must agree on the scale. That needs a process group as "
                "writers=, and cannot be done in a stream."
            )
        found = [fp8.magnitudes(matrix.blocks(*where)[0]) for matrix, where in self._strips]
        # As integers, magnitudes keep their order, and NaN is the largest.
        most = np.zeros(len(self._ids), np.int32)
        if found:
            flat = torch.cat([each.flatten().to(found[0].device) for each in found]).abs()
            np.maximum.at(most, self._places, flat.view(torch.int32).cpu().numpy())
        others = exchange.share((self._has_matrices, self._ids, most)) if exchange else []
        if exchange and not any(has_matrices for has_matrices, _, _ in others):
            raise nothing_to_quantize()
        if not found:
            return []
        for _, ids, theirs in others:
            places = self._ids.searchsorted(ids).clip(max=len(most) - 1)
            shared = self._ids[places] == ids
            most[places[shared]] = np.maximum(most[places[shared]], theirs[shared])
        agreed = torch.from_numpy(most[self._places]).view(torch.float32).to(found[0].device)
        return [
            it.view_as(each)
            for it, each in zip(agreed.split([each.numel() for each in found]), found, strict=True)
        ]

    def set_floors(self, agreed: list[torch.Tensor]) -> None:
        for (matrix, where), each in zip(self._strips, agreed, strict=True):
            matrix.floors[where] = each


def _strips(matrix: fp8.Matrix, shape: tuple[int, ...]) -> Iterator[_Strip]:
    edges = cut_edges(Box(matrix.corner, matrix.sizes), shape)
    for dimension, index in {(d, end % matrix.scales.size(d)) for d, end in edges}:
        yield (
            matrix,
            tuple(slice(index, index + 1) if d == dimension else slice(None) for d in (0, 1)),
        )


def _ids(
    name: str, shape: tuple[int, ...], matrix: fp8.Matrix, where: tuple[slice, ...]
) -> Addresses:
    """The same on every rank for one block of one entry."""
    down, across = (
        np.arange(count)[some] + corner // fp8.SIDE
        for count, some, corner in zip(matrix.scales.shape, where, matrix.corner, strict=True)
    )
    first = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) >> 2
    return np.add.outer(first + down * shape[1], across).ravel()
