"""What a rank of a group says of its boxes, so that ranks which claim the same one are compared."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch

from torchstore._copy.checksum import Checksummer
from torchstore._copy.families import Addresses, CopyFamily, Side, dense_strides
from torchstore._errors import InvalidInput
from torchstore._layout import CASTABLE, Box, Layout
from torchstore._limits import RANK_BOXES
from torchstore._lru import Lru
from torchstore._plan.casting import matching
from torchstore._values.holdings import Geometry, Held
from torchstore.v1 import common_pb2 as wire

# Up to here all are taken. Omitting some costs a put when another rank begins to claim them.
_FEW_BYTES = 16 << 20
_PROGRAMS = 2


class _Program(NamedTuple):
    tensors: Checksummer
    sources: Addresses
    """For each value to send, its box in `tensors`, or -1."""
    objects: list[tuple[int, str]]
    """The values that are of objects, with their names."""


class Checksums:
    """Holds addresses, as its `WritePlan` does."""

    def __init__(self, layout: Layout, held: Mapping[str, Held]) -> None:
        self._layout = layout
        self._held = held
        self._names: list[list[str]] = [[] for _ in layout.boxes]
        for name, entry in layout.schema.entries.items():
            self._names[entry.form].append(name)
        self._boxes = [(form, box) for form, boxes in enumerate(layout.boxes) for box in boxes]
        if (count := sum(len(self._names[form]) for form, _ in self._boxes)) > RANK_BOXES:
            raise InvalidInput(f"this rank holds {count} boxes, and the limit is {RANK_BOXES}")
        forms = layout.schema.forms
        self._are_few = (
            sum(
                math.prod(box.sizes) * forms[form].element_bytes * layout.schema.slots[form]
                for form, box in self._boxes
            )
            <= _FEW_BYTES
        )
        self._programs: Lru[_Program] = Lru(_PROGRAMS)
        self.exclusive = b""
        """The boxes that no other rank claims, as the controller last said."""

    def _dtype(self, form: int, geometry: Geometry) -> torch.dtype:
        """The stored one, but what is quantized is compared as it was."""
        stored = self._layout.schema.forms[form].dtype
        return stored if stored in CASTABLE else geometry.dtype

    def take(self, digest_of: Callable[[str], int], may_differ: tuple[str, ...]) -> wire.Checksums:
        omitted = b"" if self._are_few else self.exclusive
        program = self._programs.make(
            (omitted, may_differ), lambda: self._compile(omitted, may_differ)
        )
        taken = wire.Checksums(omitted=omitted)
        if len(program.sources):
            sums = program.tensors.start().by_box()
            values = np.append(np.maximum(sums, 1), np.uint64(0))[program.sources]
            for place, name in program.objects:
                values[place] = digest_of(name) or 1
            taken.values.extend(values.tolist())
        return taken

    def _compile(self, omitted: bytes, may_differ: tuple[str, ...]) -> _Program:
        is_exempt = matching(may_differ)
        left_out = int.from_bytes(omitted, "little")
        sources: list[int] = []
        objects = []
        starts: list[int] = []
        end = 0
        alike: dict[tuple[int, Box, Geometry], dict[tuple[int, ...], int]] = {}
        for number, (form, box) in enumerate(self._boxes):
            for name in () if left_out >> number & 1 else self._names[form]:
                is_scale = name not in self._held and not self._layout.schema.forms[form].is_object
                if is_scale or is_exempt(name):
                    sources.append(-1)
                elif name not in self._held:
                    objects.append((len(sources), name))
                    sources.append(-1)
                else:
                    geometry, addresses = self._held[name]
                    members = alike.setdefault((form, box, geometry), {})
                    if addresses not in members:
                        members[addresses] = len(starts)
                        starts.append(end)
                        end += math.prod(box.sizes) * self._dtype(form, geometry).itemsize
                    sources.append(members[addresses])
        box_starts = np.array(starts, np.int64)
        families = []
        for (form, box, geometry), members in alike.items():
            dtype = self._dtype(form, geometry)
            place = [part.box for part in geometry.parts].index(box)
            part, dense = geometry.parts[place], dense_strides(box.sizes, dtype.itemsize)
            stored = Side(dtype, dense, box_starts[list(members.values())])
            local = Side(geometry.dtype, part.strides, np.array(list(members), np.int64)[:, place])
            families.append(CopyFamily.make(box.sizes, stored, local, part.device))
        return _Program(Checksummer(families, box_starts), np.array(sources, np.int64), objects)
