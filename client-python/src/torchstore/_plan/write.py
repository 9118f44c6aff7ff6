"""What one writer sends: its schema, its layout, and the copies that fill its piece."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from torchstore import _limits
from torchstore._copy import fp8
from torchstore._copy.families import HOST, CopyFamily, PieceCopies, Side, dense_strides
from torchstore._layout import OBJECT, Box, Form, Layout, Schema
from torchstore._lru import Lru
from torchstore._plan.blocks import Scaled
from torchstore._plan.casting import Casting
from torchstore._values.holdings import Geometry, Held, Part
from torchstore._values.tree import ENTRY, Tree
from torchstore.v1 import layout_pb2 as wire

_KEPT = 4


class _Cut(NamedTuple):
    """A form with this writer's boxes."""

    form: Form
    boxes: tuple[Box, ...]


_OBJECTS = _Cut(Form(OBJECT, 0, ()), (Box((), ()),))


class WritePlan:
    """Holds addresses, and no tensor of the caller's."""

    def __init__(self, tree: Tree, held: Mapping[str, Held], casting: Casting) -> None:
        self.held = held
        self.object_names = [name for name in tree.entries if name not in held]
        names = casting.quantized(held)
        self.scaled = scaled = Scaled(tree, held, names) if names else None
        tree, self._all = (scaled.tree, scaled.held) if scaled else (tree, held)
        self._matrices = scaled.matrices if scaled else {}
        self.layout = _describe(tree, self._all, casting.rule(tree, self._all, self._matrices))
        self._copies: Lru[tuple[PieceCopies, int | None]] = Lru(_KEPT)
        sizes: dict[int, int] = {}
        for family in self.copies(())[0].families:
            sizes[family.device] = sizes.get(family.device, 0) + family.nbytes
        for each in (each for parts in self._matrices.values() for each in parts):
            sizes[each.device] = sizes.get(each.device, 0) + math.prod(each.sizes)
        self.main_device = max(sizes, key=sizes.__getitem__, default=None)

    def copies(self, skipped: Sequence[int]) -> tuple[PieceCopies, int | None]:
        """Into a piece that lacks the `skipped` boxes, and where its objects go if it has them."""
        return self._copies.make(tuple(skipped), lambda: self._plan(skipped))

    def matrices(self, skipped: Sequence[int]) -> fp8.Placed:
        """What is quantized into such a piece. The copies take their scales, and so come after."""
        places = self.layout.placement(skipped).by_form
        found: dict[int, fp8.Matrix] = {}
        for name, parts in self._matrices.items():
            form, slot = self.layout.schema.entries[name]
            by_box = {(each.corner, each.sizes): each for each in parts}
            found |= {offset + slot * stride: by_box[box] for box, offset, stride in places[form]}
        return [(each, offset) for offset, each in found.items()]

    def _plan(self, skipped: Sequence[int]) -> tuple[PieceCopies, int | None]:
        schema = self.layout.schema
        placement = self.layout.placement(skipped)
        alike: dict[tuple[int, Geometry], dict[int, tuple[int, ...]]] = {}
        for name, (geometry, addresses) in self._all.items():
            form, slot = schema.entries[name]
            if name not in self._matrices:
                alike.setdefault((form, geometry), {})[slot] = addresses
        families = []
        for (form, geometry), by_slot in alike.items():
            dtype = schema.forms[form].dtype
            slots = np.fromiter(by_slot, np.int64)
            starts = np.array(list(by_slot.values()), np.int64)
            numbers = {part.box: number for number, part in enumerate(geometry.parts)}
            for box, offset, stride in placement.by_form[form]:
                part = geometry.parts[numbers[box]]
                stored = Side(
                    dtype, dense_strides(box.sizes, dtype.itemsize), offset + slots * stride
                )
                local = Side(geometry.dtype, part.strides, starts[:, numbers[box]])
                families.append(CopyFamily.make(box.sizes, stored, local, part.device))
        return PieceCopies(families), placement.objects_offset


@functools.lru_cache(maxsize=4096)
def _cut_of(geometry: Geometry, dtype: torch.dtype) -> _Cut:
    return _Cut(Form.of(dtype, geometry.shape), tuple(part.box for part in geometry.parts))


@functools.lru_cache(maxsize=4096)
def layout_of_one(dtype: torch.dtype | None, shape: tuple[int, ...]) -> Layout:
    """That of a whole tensor, or with no dtype that of an object."""
    held: dict[str, Held] = {}
    if dtype is not None:
        held[""] = Geometry(dtype, tuple(shape), (Part(Box.whole(shape), (), HOST),)), ()
    return _describe(Tree(None, is_state_dict=False), held, lambda name: held[name][0].dtype)


def _describe(
    tree: Tree, held: Mapping[str, Held], stored_dtype: Callable[[str], torch.dtype]
) -> Layout:
    forms: dict[_Cut, int] = {}
    first_with: dict[tuple[int, Held], int] = {}
    schema = wire.Schema(attachment=tree.attachment)
    names = iter(tree.entries)
    for index, (parent, key, kind) in enumerate(tree.nodes):
        node = schema.nodes.add(parent=parent)
        if isinstance(key, str):
            node.text = _limits.text(f"the key {key!a}", key) if not key.isascii() else key
        else:
            node.number = key
        if kind != ENTRY:
            node.container = kind
            continue
        its = held.get(name := next(names))
        cut = _OBJECTS if its is None else _cut_of(its[0], stored_dtype(name))
        node.form = form = forms.setdefault(cut, len(forms))
        if its and its[1] and (first := first_with.setdefault((form, its), index)) != index:
            node.same_as = first
    layout = wire.Layout()
    for (dtype_name, element_bytes, shape), boxes in forms:
        schema.forms.add(dtype=dtype_name, element_bytes=element_bytes, shape=shape)
        layout.forms.add(boxes=[wire.Box(offsets=box.offsets, sizes=box.sizes) for box in boxes])
    parsed = Schema(schema.SerializeToString())
    layout.schema = parsed.hash
    return Layout(layout.SerializeToString(), parsed)
