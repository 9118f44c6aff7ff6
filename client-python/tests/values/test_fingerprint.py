"""A prepared call sees every way in which a tensor can give up its memory."""

import pytest
import torch

from torchstore._values import fingerprint
from torchstore._values.prepared import Prepared

MOVES = {
    "new data": lambda t: setattr(t, "data", t.detach().clone()),
    "same memory, other dtype": lambda t: setattr(t, "data", t.detach().view(torch.int32)),
    "transposed": lambda t: t.transpose_(0, -1),
    "fewer rows": lambda t: t.resize_(1, *t.shape[1:]),
    "other offset": lambda t: t.as_strided_(t.shape, t.stride(), 4),
    "set": lambda t: t.set_(torch.ones_like(t)),
    "swapped": lambda t: torch.utils.swap_tensors(t, torch.ones_like(t)),
    "storage freed": lambda t: t.untyped_storage().resize_(0),
    "storage grown": lambda t: t.untyped_storage().resize_(1 << 20),
    "shared": lambda t: t.share_memory_(),
}


def state_dict(rank):
    return {str(n): torch.ones(512).resize_([2] * rank) for n in range(50)}


@pytest.mark.parametrize("rank", [2, 5, 8])
@pytest.mark.parametrize("move", MOVES)
def test_a_move_of_one_tensor_shows(move, rank):
    tensors = state_dict(rank)
    prepared = Prepared(tensors, writable=True)
    assert prepared.is_current()
    MOVES[move](tensors["17"])
    assert not prepared.is_current()


@pytest.mark.parametrize("name", ["0", "8191", "8192", "9999"])
def test_a_move_or_a_replacement_shows_among_so_many_that_threads_share_them(name):
    tensors = {str(n): torch.ones(2, 3) for n in range(10_000)}
    prepared, original = Prepared(tensors, writable=True), tensors[name]
    tensors[name] = original.detach()
    assert not prepared.is_current()
    tensors[name] = original
    assert prepared.is_current()
    original.untyped_storage().resize_(0)
    assert not prepared.is_current()


def test_training_is_no_move():
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.AdamW(model.parameters())
    prepared = Prepared(dict(model.named_parameters()), writable=False)
    loss = model(torch.ones(4)).sum()
    assert prepared.is_current()
    loss.backward()
    optimizer.step()
    assert prepared.is_current()


def test_a_pytorch_with_another_layout_is_noticed(monkeypatch):
    monkeypatch.setattr(fingerprint, "_TENSOR_BYTES", 96)
    assert not fingerprint.is_reliable.__wrapped__()
