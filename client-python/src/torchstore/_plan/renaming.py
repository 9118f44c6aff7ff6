"""Cuts a state dict's memory into a checkpoint's entries, which may fuse, split or transpose it."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torchstore._errors import InvalidInput
from torchstore._layout import Box
from torchstore._values.holdings import Geometry, Held, Holdings, Part
from torchstore._values.tree import Tree, label


class View(NamedTuple):
    """A box of a tensor that is also a box of an entry."""

    box: Box
    """Of the tensor."""
    shape: tuple[int, ...]
    """This and the rest are the entry's."""
    offsets: tuple[int, ...]
    dimensions: tuple[int | None, ...]
    """For each, the tensor's. None for one along which the box has a single element."""

    def parts_of(self, held: Held) -> Iterator[tuple[Part, int]]:
        for part, address in zip(held[0].parts, held[1], strict=True):
            if shared := part.box.overlap(self.box):
                steps = self._along(list(map(operator.sub, shared.offsets, self.box.offsets)), 0)
                box = Box(
                    tuple(map(operator.add, self.offsets, steps)), self._along(shared.sizes, 1)
                )
                strides = self._along(part.strides, held[0].dtype.itemsize)
                yield (
                    Part(box, strides, part.device),
                    address + part.box.bytes_to(shared, part.strides),
                )

    def _along(self, values: Sequence[int], otherwise: int) -> tuple[int, ...]:
        return tuple(otherwise if each is None else values[each] for each in self.dimensions)


class Use(NamedTuple):
    entry: str
    view: View | None = None
    """None for all of the value, as it is."""


class Renaming(NamedTuple):
    uses: Mapping[str, Sequence[Use]]
    """By the key of a flat state dict. One with none is left out, and any other key stays."""
    attachment: bytes = b""
    lists_absent: bool = False
    """Whether to keep an entry of which only other ranks hold parts."""

    def apply(self, tree: Tree, holdings: Holdings, is_part: bool = False) -> tuple[Tree, Holdings]:
        """Only the first piece of a writer needs the attachment, and any other `is_part`."""
        attachment = b"" if is_part else self.attachment
        if not (self.uses or attachment):
            return tree, holdings
        root: dict[str, Any] = {}
        held: dict[str, Held] = {}
        for key, value in tree.root.items():
            for entry, view in self.uses.get(key, [Use(key)]):
                if view is None:
                    if entry in root:
                        raise InvalidInput(f"two values would both be {label(entry)}")
                    root[entry] = value
                    held |= {
                        entry + rest: each for rest, each in _within(key, value, tree, holdings)
                    }
                elif cut := self._cut(view, holdings.by_name[key], held.get(entry)):
                    root[entry], held[entry] = None, cut
        return Tree(root, is_state_dict=True, attachment=attachment), holdings.named(held)

    def _cut(self, view: View, source: Held, so_far: Held | None) -> Held | None:
        geometry, addresses = so_far or (Geometry(source[0].dtype, view.shape, ()), ())
        for part, address in view.parts_of(source):
            geometry, addresses = (
                geometry._replace(parts=(*geometry.parts, part)),
                (*addresses, address),
            )
        return (geometry, addresses) if addresses or self.lists_absent else None


def _within(key: str, value: object, tree: Tree, holdings: Holdings) -> Iterator[tuple[str, Held]]:
    """A value's tensors, each with what follows the key in its name."""
    if key in tree.entries:
        names = [""]
    else:
        names = [name[1:] for name in Tree({"_": value}, is_state_dict=True).entries]
    return (
        (rest, holdings.by_name[key + rest]) for rest in names if key + rest in holdings.by_name
    )
