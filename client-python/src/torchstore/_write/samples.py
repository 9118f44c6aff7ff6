"""Checksums of a few elements of LocalShards, by which ranks that claim one box are compared."""

import ctypes
import heapq
import math
import zlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from torchstore._call import Call
from torchstore._copy import staging
from torchstore._copy.plan import Copies, Side, Span, dense_strides, placed
from torchstore._layout import Schema
from torchstore._limits import SAMPLES
from torchstore._lru import Lru
from torchstore._values.holdings import Claim, Held
from torchstore.v1.common_pb2 import Sample

_ELEMENTS = 64
_SLOT_BYTES = _ELEMENTS * 16
_BUFFERS = 8


def _grid(sizes: Sequence[int]) -> list[int]:
    """How many indices to take along each dimension."""
    counts = [1] * len(sizes)
    for _ in range(_ELEMENTS.bit_length()):
        for d, size in enumerate(sizes):
            more = min(2 * counts[d], size)
            if math.prod(counts) // counts[d] * more <= _ELEMENTS:
                counts[d] = more
    return counts


class Sampler:
    """Of a large state dict it takes the boxes whose names hash lowest, as other ranks do."""

    def __init__(self, schema: Schema, held: Mapping[str, Held]) -> None:
        boxes = (
            (zlib.crc32(name.encode()), node, number)
            for node, name in enumerate(schema.names)
            if name in held
            and held[name][0].claim is Claim.ASSERTED
            and not schema.nodes[node].container
            for number in range(len(held[name][1]))
        )
        self._boxes = [(node, number) for _, node, number in heapq.nsmallest(SAMPLES, boxes)]
        self._families: list[Copies] = []
        self._programs: Lru[list[Callable[[], None]]] = Lru(_BUFFERS)
        for slot, (node, number) in enumerate(self._boxes):
            geometry, addresses = held[schema.names[node]]
            part = geometry.parts[number]
            dtype = schema.forms[schema.nodes[node].form].dtype
            counts = _grid(part.box.sizes)
            strides = tuple(
                (size - 1) // max(count - 1, 1) * stride
                for size, count, stride in zip(part.box.sizes, counts, part.strides, strict=True)
            )
            stored = Side(
                dtype, dense_strides(counts, dtype.itemsize), np.array([slot * _SLOT_BYTES])
            )
            local = Side(geometry.dtype, strides, np.array([addresses[number]]))
            self._families.append(Copies.make(counts, stored, local, part.device))

    def take(self, call: Call) -> Callable[[], list[Sample]]:
        """Reads the elements now. What it returns works out their checksums."""
        if not self._boxes:
            return list
        with staging.buffer() as buffer, call.touching():
            slots = Span(buffer.address, len(self._boxes) * _SLOT_BYTES)

            def compile_() -> list[Callable[[], None]]:
                return list(staging.programs(list(placed(self._families, [slots])), False, buffer))

            ctypes.memset(slots.address, 0, slots.nbytes)
            for program in self._programs.make(buffer, compile_):
                program()
            data = ctypes.string_at(*slots)
        return lambda: [
            Sample(node=node, box=number, checksum=zlib.crc32(data[at : at + _SLOT_BYTES]))
            for at, (node, number) in zip(
                range(0, len(data), _SLOT_BYTES), self._boxes, strict=True
            )
        ]
