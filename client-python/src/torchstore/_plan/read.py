"""A read is a list of items, each of which maps a box of a stored entry to a box of a destination.

    renaming   an item names another entry than its destination's
    fusing     several items lead into one tensor
    padding    an item's box is smaller than its destination, whose rest is left alone
    scales     are entries, with items of their own

The plan turns items into the strided copies for each piece, which is all that a transport sees.
"""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from torchstore._copy.families import Addresses, CopyFamily, PieceCopies, Side, dense_strides
from torchstore._copy.programs import Programs
from torchstore._errors import InvalidInput
from torchstore._layout import CASTABLE, Box, Form, Layout, Place, Schema
from torchstore._lru import Lru
from torchstore._plan import blocks
from torchstore._plan.casting import matching
from torchstore._plan.contents import Contents
from torchstore._values.holdings import Held, checked_box
from torchstore._values.tree import label


class ReadItem(NamedTuple):
    entry: str
    box: Box
    """Of the stored entry."""
    dtype: torch.dtype
    """This and the rest are the destination's."""
    strides: tuple[int, ...]
    """In bytes."""
    device: int
    address: int
    """Where the box's first element goes."""

    @staticmethod
    def into(tensor: torch.Tensor, entry: str, box: Box) -> "ReadItem":
        """For a plain tensor of the box's shape."""
        strides = tuple(step * tensor.itemsize for step in tensor.stride())
        return ReadItem(entry, box, tensor.dtype, strides, tensor.get_device(), tensor.data_ptr())


class _Alike(NamedTuple):
    """Items that differ only in their entries and addresses, as a thousand experts' do."""

    form: int
    item: ReadItem
    shadowed: frozenset[Box]
    slots: Addresses
    addresses: Addresses


class ReadPlan:
    """Checks items against a version's entries. It holds addresses, and no tensor."""

    def __init__(self, contents: Contents, items: Sequence[ReadItem]) -> None:
        self.contents = contents
        self.programs = Programs()
        self._copies: Lru[PieceCopies] = Lru(4 * len(contents.layouts))
        if unknown := [item.entry for item in items if item.entry not in contents.forms]:
            raise InvalidInput(f"the version lacks {label(unknown[0])}")
        by_schema: dict[bytes, list[ReadItem]] = {each.hash: [] for each in contents.schemas}
        for item in items:
            for schema in contents.holders(item.entry):
                by_schema[schema.hash].append(item)
        self._alike = {
            each.hash: list(self._group(each, by_schema[each.hash])) for each in contents.schemas
        }

    def _group(self, schema: Schema, items: Iterable[ReadItem]) -> Iterator[_Alike]:
        groups: dict[
            tuple[int, frozenset[Box], object], tuple[ReadItem, list[tuple[int, int]]]
        ] = {}
        for item in items:
            entry = schema.entries[item.entry]
            key = entry.form, self.contents.shadowed(schema, item.entry), item[1:-1]
            groups.setdefault(key, (item, []))[1].append((entry.slot, item.address))
        for (form, shadowed, _), (item, rows) in groups.items():
            stored = schema.forms[form]
            check_dtype(item.entry, stored, item.dtype)
            checked_box(*item.box, stored.shape, stored.dtype)
            yield _Alike(form, item, shadowed, *np.array(rows, np.int64).T)

    def copies(self, layout: Layout, skipped: Sequence[int]) -> PieceCopies:
        """Those from a piece with that layout, which lacks the `skipped` boxes."""
        return self._copies.make(
            (layout.hash, *skipped), lambda: PieceCopies(self._families(layout, skipped))
        )

    def _families(self, layout: Layout, skipped: Sequence[int]) -> Iterator[CopyFamily]:
        places = layout.placement(skipped).by_form
        for alike in self._alike[layout.schema.hash]:
            dtype = layout.schema.forms[alike.form].dtype
            for place in places[alike.form]:
                if place.box not in alike.shadowed and (family := _overlap(alike, place, dtype)):
                    yield family


def _overlap(alike: _Alike, place: Place, dtype: torch.dtype) -> CopyFamily | None:
    item = alike.item
    if (shared := place.box.overlap(item.box)) is None:
        return None

    def at_corner(side: Side, box: Box) -> Side:
        return side.shifted(box.bytes_to(shared, side.strides))

    strides = dense_strides(place.box.sizes, dtype.itemsize)
    stored = at_corner(Side(dtype, strides, place.offset + alike.slots * place.stride), place.box)
    local = at_corner(Side(item.dtype, item.strides, alike.addresses), item.box)
    return CopyFamily.make(shared.sizes, stored, local, item.device)


class PlanByName(ReadPlan):
    """Fills each tensor, or shard of one, from the entry with its name and global shape.

    One whose name matches a pattern in `padded` may have a larger shape.
    """

    def __init__(
        self, contents: Contents, held: Mapping[str, Held], padded: tuple[str, ...] = ()
    ) -> None:
        self._held = held
        self._padded = padded
        # A name that the version lacks is tied to one that it has, or the get was refused.
        stored = {name: each for name, each in held.items() if name in contents.forms}
        for name in filter(matching(padded), stored) if padded else ():
            stored[name] = _unpadded(stored[name], contents.forms[name].shape)
        pairs = {(contents.forms[name], each[0]): name for name, each in reversed(stored.items())}
        for (form, geometry), name in pairs.items():
            _check_shape(name, form, geometry.shape)
            check_dtype(name, form, geometry.dtype)
        if any(map(blocks.is_quantized, contents.schemas)):
            blocks.check_shards(
                {
                    n: it
                    for n, it in stored.items()
                    if n.removesuffix(blocks.SCALE) + blocks.SCALE in contents.forms
                }
            )
        # Of names on one tensor the last is loaded, which is where loading each in turn would end.
        names = {each: name for name, each in stored.items()}
        items = [
            ReadItem(name, box, geometry.dtype, strides, device, address)
            for (geometry, addresses), name in names.items()
            for (box, strides, device), address in zip(geometry.parts, addresses, strict=True)
        ]
        super().__init__(contents, items)

    def fits(self, contents: Contents, held: Mapping[str, Held], padded: tuple[str, ...]) -> bool:
        """Whether it was made for the same layouts, boxes and addresses."""
        own = self._held
        is_alike = self.contents is contents and self._padded == padded
        return is_alike and (own is held or (list(own), own) == (list(held), held))


def _unpadded(held: Held, shape: tuple[int, ...]) -> Held:
    """What lies within the stored shape, which begins at the same corner."""
    geometry, addresses = held
    if len(shape) != len(geometry.shape) or any(map(operator.gt, shape, geometry.shape)):
        return held
    kept = [
        (part._replace(box=box), address)
        for part, address in zip(geometry.parts, addresses, strict=True)
        if (box := part.box.overlap(Box.whole(shape)))
    ]
    parts = tuple(part for part, _ in kept)
    return geometry._replace(shape=shape, parts=parts), tuple(address for _, address in kept)


def _check_shape(name: str, form: Form, shape: tuple[int, ...]) -> None:
    if form.shape != shape and not form.is_object:
        is_larger = len(shape) == len(form.shape) and all(map(operator.ge, shape, form.shape))
        raise InvalidInput(
            f"{label(name)} has shape {list(form.shape)}, and its destination has {list(shape)}"
            + (". If the rest is padding, say so with padded=." if is_larger else "")
        )


def check_dtype(name: str, form: Form, dtype: torch.dtype) -> None:
    if form.is_object:
        raise InvalidInput(f"{label(name)} is stored as an object, and its destination is a tensor")
    dtypes = {form.dtype, dtype}
    if len(dtypes) > 1 and not dtypes.issubset(CASTABLE):
        is_scaled = any(each.is_floating_point and each not in CASTABLE for each in dtypes)
        raise InvalidInput(
            f"{label(name)} is {form.dtype}, and its destination is {dtype}. "
            + (
                "Floats of 8 bits or fewer need their scale, so load both in their stored dtypes."
                if is_scaled
                else "Only floats are cast."
            )
        )
