"""Schemas and layouts, parsed. layout.proto describes them and the order of a piece's bytes."""

import hashlib
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import torch

from torchstore._errors import Unsupported
from torchstore.v1 import layout_pb2

OBJECT = "object"
CASTABLE = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
BOX_ALIGNMENT_BYTES = 64
# About what a name, a form or a box takes once it is parsed.
_PARSED_BYTES = 300


class Box(NamedTuple):
    offsets: tuple[int, ...]
    sizes: tuple[int, ...]

    @staticmethod
    def whole(shape: Sequence[int]) -> "Box":
        return Box((0,) * len(shape), tuple(shape))

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.offsets, map(operator.add, *self)))

    def overlap(self, other: "Box") -> "Box | None":
        corner = tuple(map(max, self.offsets, other.offsets))
        ends = map(min, *(map(operator.add, *box) for box in (self, other)))
        sizes = tuple(map(operator.sub, ends, corner))
        return Box(corner, sizes) if min(sizes, default=1) > 0 else None

    def bytes_to(self, inner: "Box", strides: Sequence[int]) -> int:
        """From its first element to that of a box within it."""
        return sum(map(operator.mul, map(operator.sub, inner.offsets, self.offsets), strides))


class Form(NamedTuple):
    dtype_name: str
    element_bytes: int
    shape: tuple[int, ...]

    @staticmethod
    def of(dtype: torch.dtype, shape: tuple[int, ...]) -> "Form":
        return Form(str(dtype).removeprefix("torch."), dtype.itemsize, shape)

    @property
    def is_object(self) -> bool:
        return self.dtype_name == OBJECT

    @property
    def dtype(self) -> torch.dtype:
        dtype = vars(torch).get(self.dtype_name)
        if not isinstance(dtype, torch.dtype) or dtype.itemsize != self.element_bytes:
            raise Unsupported(f"this PyTorch has no dtype {self.dtype_name}")
        return dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.element_bytes


class Entry(NamedTuple):
    form: int
    slot: int
    """Its place among the entries of its form that have bytes. Tied entries share one."""


class Place(NamedTuple):
    """Where a piece has one box: the entry in slot n starts at `offset + n * stride`."""

    box: Box
    offset: int
    stride: int


class Placement(NamedTuple):
    by_form: list[list[Place]]
    objects_offset: int | None


class Schema:
    def __init__(self, blob: bytes) -> None:
        self.blob = blob
        self.hash = hashlib.sha256(blob).digest()
        wire = layout_pb2.Schema.FromString(blob)
        self.nodes = wire.nodes
        self.attachment = wire.attachment
        self.forms = [
            Form(form.dtype, form.element_bytes, tuple(form.shape)) for form in wire.forms
        ]
        self.names: list[str] = []
        self.entries: dict[str, Entry] = {}
        self.slots = [0] * len(self.forms)
        for node in wire.nodes:
            self._add(node)

    def _add(self, node: layout_pb2.Node) -> None:
        key = str(key_of(node))
        name = f"{self.names[node.parent]}.{key}" if node.parent else key
        self.names.append(name)
        if node.HasField("same_as"):
            self.entries[name] = self.entries[self.names[node.same_as]]
        elif not node.container:
            self.entries[name] = Entry(node.form, self.slots[node.form])
            self.slots[node.form] += 1

    @property
    def memory_bytes(self) -> int:
        return 3 * len(self.blob) + _PARSED_BYTES * (len(self.names) + len(self.forms))

    @property
    def is_state_dict(self) -> bool:
        return bool(self.nodes[0].container)


def key_of(node: layout_pb2.Node) -> str | int:
    return node.number if node.HasField("number") else node.text


class Layout:
    def __init__(self, blob: bytes, schema: Schema) -> None:
        self.blob = blob
        self.hash = hashlib.sha256(blob).digest()
        self.schema = schema
        self.boxes = [
            [Box(tuple(box.offsets), tuple(box.sizes)) for box in form.boxes]
            for form in layout_pb2.Layout.FromString(blob).forms
        ]
        self.memory_bytes = len(blob) + _PARSED_BYTES * sum(map(len, self.boxes))
        """Without its schema's."""

    def placement(self, skipped: Sequence[int]) -> Placement:
        left_out = set(skipped)
        by_form: list[list[Place]] = [[] for _ in self.boxes]
        offset = 0
        has_objects = False
        in_order = ((form, box) for form, boxes in enumerate(self.boxes) for box in boxes)
        for number, (index, box) in enumerate(in_order):
            if number not in left_out:
                form = self.schema.forms[index]
                size = math.prod(box.sizes) * form.element_bytes
                stride = size + -size % BOX_ALIGNMENT_BYTES
                by_form[index].append(Place(box, offset, stride))
                offset += stride * self.schema.slots[index]
                has_objects |= form.is_object
        return Placement(by_form, offset if has_objects else None)
