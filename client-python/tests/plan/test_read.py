"""What a list of items can say, with no store and no transport."""

import pytest
import torch

from torchstore import InvalidInput
from torchstore._copy.families import HOST, Span, placed
from torchstore._copy.host import HostProgram
from torchstore._layout import Box
from torchstore._plan.casting import Casting
from torchstore._plan.contents import Contents
from torchstore._plan.read import ReadItem, ReadPlan
from torchstore._plan.write import WritePlan
from torchstore._values.holdings import Holdings
from torchstore._values.tree import Tree


def item(entry, destination, offsets=(0, 0)):
    strides = tuple(step * destination.itemsize for step in destination.stride())
    box = Box(offsets, tuple(destination.shape))
    return ReadItem(entry, box, destination.dtype, strides, HOST, destination.data_ptr())


def read(entries, *items):
    """Stores the entries as one piece, runs the items against it, and gives the bytes moved."""
    tree, memory = Tree(entries, is_state_dict=True), torch.zeros(1 << 16, dtype=torch.uint8)
    written = WritePlan(tree, Holdings(tree.entries, writable=False).by_name, Casting())
    spans = [Span(memory.data_ptr(), len(memory))]
    HostProgram(placed(written.copies(())[0].families, spans), False)()
    copies = ReadPlan(Contents([written.layout]), items).copies(written.layout, ())
    HostProgram(placed(copies.families, spans), True)()
    return copies.nbytes


def test_slices_of_three_entries_are_fused_and_cast_under_another_name():
    stored = {"q": torch.randn(8, 6), "k": torch.randn(4, 6), "v": torch.randn(4, 6)}
    fused = torch.zeros(8, 6, dtype=torch.bfloat16)
    q, k, v = fused.split([4, 2, 2])
    read(stored, item("q", q, (4, 0)), item("k", k, (2, 0)), item("v", v, (2, 0)))
    assert fused.equal(torch.cat([each.chunk(2)[1] for each in stored.values()]).bfloat16())


def test_padding_is_left_alone():
    stored, padded = {"vocabulary": torch.randn(5, 3)}, torch.full((8, 3), 7.0)
    read(stored, item("vocabulary", padded[:5]))
    assert padded.equal(torch.cat([stored["vocabulary"], torch.full((3, 3), 7.0)]))


def test_a_delta_moves_only_its_boxes():
    old = torch.randn(16, 16)
    new = old.clone()
    new[3, 4:8] = new[9:11, 15] = 0
    changed = item("w", old[3:4, 4:8], (3, 4)), item("w", old[9:11, 15:], (9, 15))
    assert read({"w": new}, *changed) == 6 * 4
    assert old.equal(new)


def test_float8_is_resharded_with_its_scales():
    stored = {"w": torch.randn(256, 128).to(torch.float8_e4m3fn), "w_scale": torch.rand(2, 1)}
    weight, scale = torch.empty(128, 128, dtype=torch.float8_e4m3fn), torch.empty(1, 1)
    read(stored, item("w", weight, (128, 0)), item("w_scale", scale, (1, 0)))
    assert (weight.float() * scale).equal(stored["w"][128:].float() * stored["w_scale"][1])


@pytest.mark.parametrize(
    ("entry", "dtype", "offsets", "words"),
    [
        ("other", torch.float32, (0, 0), "lacks"),
        ("w", torch.int32, (0, 0), "Only floats"),
        ("w", torch.float8_e4m3fn, (0, 0), "scale"),
        ("w", torch.float32, (3, 0), r"\[4, 4\]"),
    ],
)
def test_an_item_that_does_not_fit_is_refused(entry, dtype, offsets, words):
    destination = torch.empty(2, 2, dtype=dtype)
    with pytest.raises(InvalidInput, match=words):
        read({"w": torch.ones(4, 4)}, item(entry, destination, offsets))
