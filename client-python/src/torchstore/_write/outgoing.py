"""What one writer sends: its schema, its layout, and the copies that fill its piece."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from torchstore import _limits
from torchstore._copy.plan import Copies, Plan, Side, dense_strides
from torchstore._copy.programs import Programs
from torchstore._layout import OBJECT, Box, Form, Layout, Schema
from torchstore._lru import Lru
from torchstore._values.holdings import Geometry, Held, Holdings
from torchstore._values.tree import ENTRY, Tree
from torchstore._write.checksums import Checksums
from torchstore._write.options import Casting
from torchstore._write.probes import Probes, small_runs
from torchstore.v1 import layout_pb2 as wire

_PLANS = 4


class _Cut(NamedTuple):
    """A form with this writer's boxes."""

    form: Form
    boxes: tuple[Box, ...]


_OBJECTS = _Cut(Form(OBJECT, 0, ()), (Box((), ()),))


class Outgoing:
    """Holds addresses, not tensors, so it fits only while `fits` says so."""

    def __init__(self, tree: Tree, holdings: Holdings, casting: Casting) -> None:
        self._made_from = tree.nodes, holdings.by_name, casting
        self._held = holdings.by_name
        self.layout = _describe(tree, holdings, casting)
        self.object_names = [name for name in tree.entries if name not in self._held]
        self.programs = Programs()
        self._plans: Lru[tuple[Plan, int | None]] = Lru(_PLANS)
        self.small_runs = small_runs(self._held)
        self._probes: tuple[list[int], Probes] | None = None
        sizes: dict[int, int] = {}
        for family in self.plan(())[0].families:
            sizes[family.device] = sizes.get(family.device, 0) + family.nbytes
        self.main_device = max(sizes, key=sizes.__getitem__, default=None)

    def fits(self, tree: Tree, holdings: Holdings, casting: Casting) -> bool:
        given = tree.nodes, holdings.by_name, casting
        if fits := self._made_from == given:
            self._made_from = given  # The same objects compare at once.
        return fits

    def plan(self, skipped: Sequence[int]) -> tuple[Plan, int | None]:
        """The copies of the tensors, and where the objects go if this piece has them."""
        return self._plans.make(tuple(skipped), lambda: self._plan(skipped))

    def _plan(self, skipped: Sequence[int]) -> tuple[Plan, int | None]:
        schema = self.layout.schema
        placement = self.layout.placement(skipped)
        alike: dict[tuple[int, Geometry], dict[int, tuple[int, ...]]] = {}
        for name, (geometry, addresses) in self._held.items():
            form, slot = schema.entries[name]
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
                families.append(Copies.make(box.sizes, stored, local, part.device))
        return Plan(families), placement.objects_offset

    @functools.cached_property
    def checksums(self) -> Checksums:
        return Checksums(self.layout, self._held)

    def probes(self, tensors: Sequence[torch.Tensor], uncounted: Sequence[torch.Tensor]) -> Probes:
        key, known = list(map(torch.Tensor.data_ptr, uncounted)), self._probes
        if known is None or known[0] != key:
            self._probes = known = key, Probes(self._held, tensors, uncounted)
        return known[1]


@functools.lru_cache(maxsize=4096)
def _cut_of(geometry: Geometry, dtype: torch.dtype) -> _Cut:
    return _Cut(Form.of(dtype, geometry.shape), tuple(part.box for part in geometry.parts))


def _describe(tree: Tree, holdings: Holdings, casting: Casting) -> Layout:
    stored_dtype = casting.rule(tree, holdings.by_name)

    forms: dict[_Cut, int] = {}
    first_with: dict[tuple[int, Held], int] = {}
    schema = wire.Schema()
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
        held = holdings.by_name.get(name := next(names))
        cut = _OBJECTS if held is None else _cut_of(held[0], stored_dtype(name))
        node.form = form = forms.setdefault(cut, len(forms))
        if held and held[1] and (first := first_with.setdefault((form, held), index)) != index:
            node.same_as = first
    layout = wire.Layout()
    for (dtype_name, element_bytes, shape), boxes in forms:
        schema.forms.add(dtype=dtype_name, element_bytes=element_bytes, shape=shape)
        layout.forms.add(boxes=[wire.Box(offsets=box.offsets, sizes=box.sizes) for box in boxes])
    parsed = Schema(schema.SerializeToString())
    layout.schema = parsed.hash
    return Layout(layout.SerializeToString(), parsed)
