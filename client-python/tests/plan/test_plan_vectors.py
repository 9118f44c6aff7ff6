"""The vectors that the Java planner passes too. Run this file to write them again."""

import itertools
import math
import random
from pathlib import Path

import numpy as np
import pytest
import torch

from torchstore import LocalShard
from torchstore._layout import Layout, Schema
from torchstore._plan.contents import Contents
from torchstore._plan.read import PlanByName
from torchstore._values.holdings import Holdings
from torchstore.v1 import layout_pb2 as wire

VECTORS = Path(__file__).parents[3] / "protocol/src/test/resources/plan-vectors.txt"
HEADER = """\
# Written by client-python/tests/plan/test_plan_vectors.py, by plain indexing. The fields are:
#   dtype and element size | shape | entries of that form, of which the last is read
#   | each piece's boxes, as offsets+sizes, with ! before one that it skips
#   | the box that is read | its strides, in elements
#   | for each of its elements in row-major order, piece:offset
"""


def numbers(text):
    return tuple(int(each) for each in text.split(",") if each)


def box_of(text):
    return tuple(map(numbers, text.lstrip("!").split("+")))


def spelled(*rows):
    return "+".join(",".join(map(str, row)) for row in rows)


def indexed(box):
    return tuple(slice(start, start + size) for start, size in zip(*box, strict=True))


def vector(rng):
    dtype = rng.choice([torch.uint8, torch.bfloat16, torch.float32, torch.complex128])
    shape = [rng.randint(2, 5) for _ in range(rng.choice([0, 1, 2, 2, 2, 3, 3]))]
    entries = rng.randint(1, 3)
    edges = [sorted({0, size, rng.randint(1, size)}) for size in shape]
    boxes = [
        ([start for start, _ in cell], [stop - start for start, stop in cell])
        for cell in itertools.product(*map(itertools.pairwise, edges))
    ]
    pieces = [[] for _ in range(rng.randint(1, 3))]
    ends = [0] * len(pieces)
    where = np.empty(shape, object)
    for box in rng.sample(boxes, len(boxes)):
        piece, count = rng.randrange(len(pieces)), math.prod(box[1])
        pieces[piece].append(spelled(*box))
        if piece + 1 < len(pieces) and rng.random() < 0.3:
            pieces[piece + 1].append("!" + spelled(*box))
        padded = math.ceil(count * dtype.itemsize / 64) * 64
        start = ends[piece] + (entries - 1) * padded
        places = [f"{piece}:{start + i * dtype.itemsize}" for i in range(count)]
        where[(*indexed(box), ...)] = np.array(places, object).reshape(box[1])
        ends[piece] += entries * padded
    offsets = [rng.randint(0, 1) for _ in shape]
    sizes = [rng.randint(1, size - start) for size, start in zip(shape, offsets, strict=True)]
    strides, stride = [0] * len(shape), rng.randint(1, 2)
    for d in rng.choice([rng.sample(range(len(shape)), len(shape)), range(len(shape))[::-1]]):
        strides[d], stride = stride, stride * sizes[d] + rng.randint(0, 1)
    fields = [
        f"{str(dtype).removeprefix('torch.')} {dtype.itemsize}",
        spelled(shape),
        entries,
        " / ".join(map(" ".join, pieces)),
        spelled(offsets, sizes),
        spelled(strides),
        " ".join(where[(*indexed((offsets, sizes)), ...)].flat),
    ]
    return " | ".join(map(str, fields))


def layouts_of(form, entries, pieces):
    nodes = [wire.Node(text=str(i), form=0) for i in range(entries)]
    root = wire.Node(container=wire.Node.DICT)
    schema = Schema(wire.Schema(forms=[form], nodes=[root, *nodes]).SerializeToString())
    for piece in pieces:
        boxes = [wire.Box(offsets=offsets, sizes=sizes) for offsets, sizes in map(box_of, piece)]
        layout = wire.Layout(schema=schema.hash, forms=[wire.Boxes(boxes=boxes)])
        yield Layout(layout.SerializeToString(), schema)


@pytest.mark.parametrize("number", range(40))
def test_the_planner_finds_each_element_where_plain_indexing_does(number):
    line = VECTORS.read_text().removeprefix(HEADER).splitlines()[number]
    kind, shape, entries, pieces, wanted, strides, expected = map(str.strip, line.split("|"))
    name, itemsize = kind.split()
    form = wire.Form(dtype=name, element_bytes=int(itemsize), shape=numbers(shape))
    pieces = [piece.split() for piece in pieces.split("/")]
    layouts = list(layouts_of(form, int(entries), pieces))
    offsets, sizes = box_of(wanted)
    tensor = torch.empty_strided(sizes, numbers(strides), dtype=getattr(torch, name))
    destination = {str(int(entries) - 1): LocalShard(tensor, offsets, numbers(shape))}
    incoming = PlanByName(Contents(layouts), Holdings(destination, writable=True).by_name)

    found = []
    for piece, (layout, boxes) in enumerate(zip(layouts, pieces, strict=True)):
        skipped = [i for i, box in enumerate(boxes) if box.startswith("!")]
        for family in incoming.copies(layout, skipped).families:
            for index in np.ndindex(family.shape):
                here, there = (
                    side.starts.item() + np.dot(index, side.strides)
                    for side in (family.local, family.stored)
                )
                found.append(((here - tensor.data_ptr()) // form.element_bytes, f"{piece}:{there}"))
    elements = (np.dot(index, numbers(strides)) for index in np.ndindex(sizes))
    assert sorted(found) == sorted(zip(elements, expected.split(), strict=True))


if __name__ == "__main__":
    VECTORS.write_text(HEADER + "".join(vector(random.Random(seed)) + "\n" for seed in range(40)))
