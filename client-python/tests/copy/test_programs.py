"""A compiled copy follows its pieces to whichever pages they were given."""

import itertools

import numpy as np
import pytest
import torch

from torchstore._copy import programs
from torchstore._copy.families import HOST, CopyFamily, PieceCopies, Side, Span

# Long enough for a copy engine, between a GPU and pinned memory.
ELEMENTS = 2 << 20


@pytest.mark.parametrize("reading", [True, False], ids=["reading", "writing"])
@pytest.mark.parametrize(
    ("here", "there", "dtype", "compilations"),
    [
        ("cpu", "cpu", torch.float32, 1),
        ("cpu", "cpu", torch.float64, 6),
        pytest.param("cuda", "cuda", torch.float64, 1, marks=pytest.mark.gpu),
        pytest.param("cuda", "cpu", torch.float32, 1, marks=pytest.mark.gpu),
    ],
    ids=["rows", "a cast by PyTorch", "the kernel", "copy engines"],
)
def test_pieces_that_trade_places_are_copied_without_compiling_again(
    here, there, dtype, compilations, reading, monkeypatch
):
    local = torch.empty(3, ELEMENTS, dtype=dtype, device=here)
    pages = torch.empty(3, ELEMENTS, device=there, pin_memory=here != there)
    device = HOST if here == "cpu" else 0

    def side(tensor, start):
        return Side(tensor.dtype, (tensor.itemsize,), np.array([start]))

    plans = [
        PieceCopies([CopyFamily((ELEMENTS,), side(pages, 0), side(row, row.data_ptr()), device)])
        for row in local
    ]
    kept, compiled, compile_ = programs.Programs(), [], programs._compile
    monkeypatch.setattr(programs, "_compile", lambda *each: compiled.append(1) or compile_(*each))
    for order in map(list, [*itertools.permutations(range(3))] * 2):
        (pages if reading else local).random_(1000)
        spans = [(Span(pages[n].data_ptr(), pages[n].nbytes),) for n in order]
        kept.mapped(list(zip(plans, spans, strict=True)), device, reading, there == "cuda")()
        assert torch.equal(local.float().cpu(), pages[order].cpu())
    assert len(compiled) == compilations
