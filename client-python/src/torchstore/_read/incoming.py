"""The planner: which bytes of which pieces fill a reader's tensors."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from torchstore._copy.plan import Addresses, Copies, Plan, Side, dense_strides
from torchstore._copy.programs import Programs
from torchstore._errors import InvalidInput
from torchstore._layout import CASTABLE, Box, Form, Layout, Place, Schema
from torchstore._lru import Lru
from torchstore._read.contents import Contents
from torchstore._values.holdings import Geometry, Held
from torchstore._values.tree import label


class _Alike(NamedTuple):
    """Entries of one stored form that the reader holds in the same way."""

    form: int
    geometry: Geometry
    shadowed: frozenset[Box]
    slots: Addresses
    starts: Addresses
    """By entry and by part."""


class Incoming:
    """Checks tensors against a version's entries. It holds their addresses, not them."""

    def __init__(self, contents: Contents, held: Mapping[str, Held]) -> None:
        self.contents = contents
        self.held = held
        self.programs = Programs()
        self._plans: Lru[Plan] = Lru(4 * len(contents.layouts))
        checked = set()
        # A name that the version lacks is tied to one that it has, or the get was refused.
        stored = {name: each for name, each in held.items() if name in contents.forms}
        for name, (geometry, _) in stored.items():
            if (pair := (contents.forms[name], geometry)) not in checked:
                _check(name, *pair)
                checked.add(pair)
        # Of names on one tensor the last is loaded, which is where loading each in turn would end.
        names = {each: name for name, each in stored.items()}.values()
        self._alike = {schema.hash: self._group(schema, list(names)) for schema in contents.schemas}

    def _group(self, schema: Schema, names: Sequence[str]) -> list[_Alike]:
        groups: dict[tuple[int, Geometry, frozenset[Box]], list[tuple[int, ...]]] = {}
        for name in names:
            if entry := schema.entries.get(name):
                geometry, addresses = self.held[name]
                key = entry.form, geometry, self.contents.shadowed(schema, name)
                groups.setdefault(key, []).append((entry.slot, *addresses))
        tables = {key: np.array(rows, np.int64) for key, rows in groups.items()}
        return [_Alike(*key, table[:, 0], table[:, 1:]) for key, table in tables.items()]

    def plan(self, layout: Layout, skipped: Sequence[int]) -> Plan:
        return self._plans.make(
            (layout.hash, *skipped), lambda: Plan(self._copies(layout, skipped))
        )

    def _copies(self, layout: Layout, skipped: Sequence[int]) -> Iterator[Copies]:
        places = layout.placement(skipped).by_form
        for alike in self._alike[layout.schema.hash]:
            dtype = layout.schema.forms[alike.form].dtype
            for place in places[alike.form]:
                if place.box not in alike.shadowed:
                    yield from _overlaps(alike, place, dtype)


def _overlaps(alike: _Alike, place: Place, dtype: torch.dtype) -> Iterator[Copies]:
    stored_strides = dense_strides(place.box.sizes, dtype.itemsize)
    for number, part in enumerate(alike.geometry.parts):
        corner = tuple(map(max, place.box.offsets, part.box.offsets))
        ends = map(min, *(map(operator.add, *box) for box in (place.box, part.box)))
        sizes = tuple(map(operator.sub, ends, corner))
        if min(sizes, default=1) > 0:
            stored = Side(dtype, stored_strides, place.offset + alike.slots * place.stride)
            local = Side(alike.geometry.dtype, part.strides, alike.starts[:, number])
            stored, local = (
                side.shifted(
                    sum(map(operator.mul, map(operator.sub, corner, box.offsets), side.strides))
                )
                for side, box in ((stored, place.box), (local, part.box))
            )
            yield Copies.make(sizes, stored, local, part.device)


def _check(name: str, form: Form, geometry: Geometry) -> None:
    if form.is_object:
        raise InvalidInput(f"{label(name)} is stored as an object, and its destination is a tensor")
    if form.shape != geometry.shape:
        raise InvalidInput(
            f"{label(name)} has shape {list(form.shape)}, and its destination has "
            f"{list(geometry.shape)}"
        )
    dtypes = {form.dtype, geometry.dtype}
    if len(dtypes) > 1 and not dtypes.issubset(CASTABLE):
        is_scaled = any(each.is_floating_point and each not in CASTABLE for each in dtypes)
        raise InvalidInput(
            f"{label(name)} is {form.dtype}, and its destination is {geometry.dtype}. "
            + (
                "Floats of 8 bits or fewer need their scale, so load both in their stored dtypes."
                if is_scaled
                else "Only floats are cast."
            )
        )
