"""The casts and the resharding that a store of plain bytes leaves to its user."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import torch

from contenders.base import Side
from workloads import Box, Workload, sizes_of

Tensors = Sequence[torch.Tensor]


def writers_boxes(workload: Workload) -> list[list[Box]]:
    return [
        [workload.box(shape, True, rank) for shape in workload.shapes.values()]
        for rank in range(workload.writers)
    ]


def narrowed(
    side: Side, empty: Callable[..., torch.Tensor]
) -> tuple[Tensors, Callable[[], object]]:
    """The writer's tensors in bfloat16, and what brings them up to date."""
    wide = list(side.tensors.values())
    if wide[0].dtype == torch.bfloat16:
        return wide, bool
    narrow = [empty(each.shape, dtype=torch.bfloat16, device=each.device) for each in wide]
    return narrow, lambda: torch._foreach_copy_(narrow, wide)


class Flat:
    """Tensors of some shapes, end to end in one buffer."""

    def __init__(self, boxes: Iterable[Box]) -> None:
        self._shapes = list(map(sizes_of, boxes))
        self._counts = list(map(math.prod, self._shapes))
        self.nbytes = 2 * sum(self._counts)

    def views(self, buffer: torch.Tensor) -> list[torch.Tensor]:
        return list(map(torch.Tensor.view, buffer.split(self._counts), self._shapes))


class Loader:
    """Copies what a reader needs of each writer's tensors, with one call for each writer."""

    def __init__(self, workload: Workload, side: Side) -> None:
        self._reshards, self._views = workload.reshards, workload.views
        self._held: list[Tensors] = []
        self._targets: list[list[torch.Tensor]] = []
        self._cuts: list[list[Box]] = []
        for theirs in writers_boxes(workload):
            pairs = list(zip(side.boxes.values(), theirs, strict=True))
            here = itertools.starmap(_shared_part, pairs)
            self._targets.append(list(map(torch.Tensor.__getitem__, side.tensors.values(), here)))
            self._cuts.append([_shared_part(their, own) for own, their in pairs])

    def load(self, by_writer: Iterable[Tensors]) -> None:
        for targets, cuts, sources in zip(self._targets, self._cuts, by_writer, strict=True):
            if self._reshards:
                sources = list(map(torch.Tensor.__getitem__, sources, cuts))
            torch._foreach_copy_(targets, list(sources))

    def take(self, by_writer: list[Tensors]) -> None:
        """Tensors over a store's own memory, of which a view needs no copy."""
        self._held = by_writer
        if not self._views:
            self.load(by_writer)

    def before_check(self) -> None:
        """Off the clock, it copies a view for the check, and lets the store's memory go."""
        if self._views:
            self.load(self._held)
        self._held = []


def _shared_part(box: Box, other: Box) -> Box:
    """Counted from the corner of `box`. It may be empty."""
    return tuple(
        slice(max(cut.start - own.start, 0), max(cut.stop - own.start, 0))
        for own, cut in zip(box, other, strict=True)
    )
