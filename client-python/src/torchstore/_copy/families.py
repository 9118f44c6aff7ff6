"""Strided copies between a piece and tensors, and the ways to cut them. No memory is touched."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import torch

from torchstore._errors import TorchStoreError

Addresses = npt.NDArray[np.int64]

Move = Callable[[Addresses], Addresses]
"""Says where some stored bytes lie now. It keeps their alignment."""

HOST = -1
"""The device of memory that is not on a GPU."""

_MOST_MEMBERS = 1 << 18


class Side(NamedTuple):
    """One end of a family of copies."""

    dtype: torch.dtype
    strides: tuple[int, ...]
    """In bytes."""
    starts: Addresses
    """One for each member."""

    def shifted(self, nbytes: int | Addresses) -> "Side":
        return Side(self.dtype, self.strides, self.starts + nbytes)

    def picked(self, members: slice | npt.NDArray[np.bool_]) -> "Side":
        return Side(self.dtype, self.strides, self.starts[members])


def dense_strides(shape: Sequence[int], element_bytes: int) -> tuple[int, ...]:
    return tuple(math.prod(shape[d + 1 :]) * element_bytes for d in range(len(shape)))


def _repeated(starts: Addresses, count: int, stride: int) -> Addresses:
    return np.add.outer(starts, np.arange(count) * stride).ravel()


@dataclass(frozen=True, slots=True, eq=False)
class CopyFamily:
    """A family of copies of one shape, such as the same shard of a thousand experts.

    `stored` starts at offsets in a piece until the family is placed, and then at addresses. Its
    elements rise in row-major order. `local` is in this process, on `device`.
    """

    shape: tuple[int, ...]
    stored: Side
    local: Side
    device: int

    @staticmethod
    def make(shape: Sequence[int], stored: Side, local: Side, device: int) -> "CopyFamily":
        """Leaves the fewest dimensions that say the same, and at least one."""
        dims: list[tuple[int, int, int]] = []
        for size, there, here in zip(shape, stored.strides, local.strides, strict=True):
            if size == 1:
                continue
            if dims and dims[-1][1:] == (size * there, size * here):
                dims[-1] = (dims[-1][0] * size, there, here)
            else:
                dims.append((size, there, here))
        sizes, theres, heres = zip(
            *dims or [(1, stored.dtype.itemsize, local.dtype.itemsize)], strict=True
        )
        return CopyFamily(
            sizes, stored._replace(strides=theres), local._replace(strides=heres), device
        )

    @property
    def members(self) -> int:
        return len(self.stored.starts)

    @property
    def member_bytes(self) -> int:
        return math.prod(self.shape) * self.stored.dtype.itemsize

    @property
    def row_bytes(self) -> int:
        return self.shape[-1] * self.stored.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.members * self.member_bytes

    @property
    def casts(self) -> bool:
        return self.stored.dtype != self.local.dtype

    @property
    def has_dense_rows(self) -> bool:
        """Whether the innermost dimension is contiguous on both sides."""
        return all(side.strides[-1] == side.dtype.itemsize for side in (self.stored, self.local))

    @property
    def is_one_host_run(self) -> bool:
        is_one_row = self.members == len(self.shape) == 1
        return is_one_row and self.device == HOST and self.has_dense_rows and not self.casts

    def stored_run(self) -> tuple[int, int]:
        """How many of the inner dimensions are dense on the stored side, and their bytes."""
        rank, nbytes = 0, self.stored.dtype.itemsize
        while rank < len(self.shape) and self.stored.strides[-1 - rank] == nbytes:
            rank, nbytes = rank + 1, nbytes * self.shape[-1 - rank]
        return rank, nbytes

    def reach(self, side: Side) -> int:
        """The bytes from a member's first element to the end of its last."""
        steps = ((size - 1) * stride for size, stride in zip(self.shape, side.strides, strict=True))
        return sum(steps) + side.dtype.itemsize

    def ends(self, reading: bool) -> tuple[Side, Side]:
        """The source and the target."""
        return (self.stored, self.local) if reading else (self.local, self.stored)

    def dense_at(self, starts: Addresses) -> Side:
        """A side that holds each member's stored elements with no gaps."""
        dtype = self.stored.dtype
        return Side(dtype, dense_strides(self.shape, dtype.itemsize), starts)

    def picked(self, members: slice | npt.NDArray[np.bool_]) -> "CopyFamily":
        return CopyFamily(
            self.shape, self.stored.picked(members), self.local.picked(members), self.device
        )

    def rows(self, start: int, stop: int) -> "CopyFamily":
        """A range of the outermost dimension."""
        stored, local = (
            side.shifted(start * side.strides[0]) for side in (self.stored, self.local)
        )
        return CopyFamily.make((stop - start, *self.shape[1:]), stored, local, self.device)

    def with_rank(self, most: int) -> "CopyFamily":
        """The same copies, with a member for each index of the surplus outer dimensions."""
        if len(self.shape) <= most:
            return self
        stored, local = (
            Side(
                side.dtype, side.strides[1:], _repeated(side.starts, self.shape[0], side.strides[0])
            )
            for side in (self.stored, self.local)
        )
        return CopyFamily(self.shape[1:], stored, local, self.device).with_rank(most)

    def cut_members(self, most_bytes: int) -> Iterator["CopyFamily"]:
        """The same copies, with no member above a size."""
        if self.member_bytes <= most_bytes:
            yield self
            return
        count = self.shape[0]
        step = max(1, most_bytes // (self.member_bytes // count))
        whole = count // step
        first = self.rows(0, step)
        stored, local = (
            cut._replace(starts=_repeated(cut.starts, whole, step * side.strides[0]))
            for cut, side in ((first.stored, self.stored), (first.local, self.local))
        )
        yield from replace(first, stored=stored, local=local).cut_members(most_bytes)
        if whole * step < count:
            yield from self.rows(whole * step, count).cut_members(most_bytes)


def batches(families: Iterable[CopyFamily], most_bytes: int) -> Iterator[list[CopyFamily]]:
    """The same copies, in order, in lists that each store at most so many bytes."""
    batch: list[CopyFamily] = []
    room = most_bytes
    for family in (cut for whole in families for cut in whole.cut_members(most_bytes)):
        # A floor on each member's cost bounds the size of a batch's description too.
        cost = min(max(family.member_bytes, 64, most_bytes // _MOST_MEMBERS), most_bytes)
        done = 0
        while done < family.members:
            if room < cost:
                yield batch
                batch, room = [], most_bytes
            taken = min(room // cost, family.members - done)
            batch.append(family.picked(slice(done, done + taken)))
            room -= taken * cost
            done += taken
    if batch:
        yield batch


class Span(NamedTuple):
    """Where the next bytes of a piece are mapped."""

    address: int
    nbytes: int


def placed(families: Iterable[CopyFamily], spans: Sequence[Span]) -> Iterator[CopyFamily]:
    """Turns offsets in a piece into addresses, cutting each member that crosses between spans."""
    sizes = np.array([span.nbytes for span in spans], np.int64)
    ends = sizes.cumsum()
    shifts = np.array([span.address for span in spans], np.int64) - (ends - sizes)
    pending = list(families)[::-1]
    while pending:
        family = pending.pop()
        starts = family.stored.starts
        reach = family.reach(family.stored)
        if not spans or starts.max() + reach > ends[-1]:
            raise TorchStoreError("a piece is smaller than its layout says")
        span = ends.searchsorted(starts, side="right")
        inside = starts + reach <= ends[span]
        if inside.any():
            stored = family.stored.shifted(shifts[span]).picked(inside)
            yield CopyFamily(family.shape, stored, family.local.picked(inside), family.device)
        for member in np.flatnonzero(~inside):
            crossing = family.picked(slice(member, member + 1))
            pending += _halves(crossing, int(ends[span[member]] - starts[member]))


def moving(before: Sequence[Span], after: Sequence[Span]) -> Move:
    """From each span to its counterpart, which has its size."""
    pairs = sorted((old.address, new.address) for old, new in zip(before, after, strict=True))
    olds, news = np.array(pairs, np.int64).T
    return lambda addresses: addresses + (news - olds)[olds.searchsorted(addresses, "right") - 1]


def _halves(crossing: CopyFamily, boundary: int) -> list[CopyFamily]:
    """Cuts before the row that crosses the boundary, or after it if it is the first."""
    row_reach = (
        crossing.reach(crossing.stored) - (crossing.shape[0] - 1) * crossing.stored.strides[0]
    )
    before = max(1, (boundary - row_reach) // crossing.stored.strides[0] + 1)
    return [crossing.rows(before, crossing.shape[0]), crossing.rows(0, before)]


def packed(batch: Iterable[CopyFamily], address: int) -> list[CopyFamily]:
    """The same copies with their stored side laid end to end at an address."""
    moved = []
    for family in batch:
        stored = family.dense_at(address + np.arange(family.members) * family.member_bytes)
        moved.append(CopyFamily.make(family.shape, stored, family.local, family.device))
        address += family.nbytes
    return moved


class PieceCopies:
    """All that a call copies to or from one piece. Programs are cached by its identity."""

    def __init__(self, families: Iterable[CopyFamily]) -> None:
        # Widest elements first: packed end to end, each then starts on its own alignment.
        self.families = sorted(families, key=lambda family: -family.stored.dtype.itemsize)
        self.nbytes = sum(family.nbytes for family in self.families)
        self.devices = sorted({family.device for family in self.families})

    @staticmethod
    def of_bytes(offset: int, buffer: npt.NDArray[np.uint8]) -> "PieceCopies":
        """Copies a buffer, which the caller keeps alive."""
        stored, local = (
            Side(torch.uint8, (1,), np.array([start], np.int64))
            for start in (offset, buffer.ctypes.data)
        )
        return PieceCopies([CopyFamily.make((buffer.size,), stored, local, HOST)])

    def on(self, device: int) -> list[CopyFamily]:
        return [family for family in self.families if family.device == device]
