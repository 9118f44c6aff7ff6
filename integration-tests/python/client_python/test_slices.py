"""An engine's rank, with the shapes of vLLM's loaders, on each transport and device."""

import pytest
import torch

import torchstore as ts
from harness.steps import step
from torchstore._call import Call
from torchstore._layout import Box
from torchstore._net import directory
from torchstore._read.slices import Slice, Slices
from torchstore._read.snapshot import reading

SHAPES = {
    "q": (512, 256),
    "k": (128, 256),
    "o": (256, 512),
    "vocabulary": (250, 256),
    "e": (64, 256),
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_second_of_two_ranks_fills_its_fused_parameters_only_when_told(
    store, device, dtype, monkeypatch
):
    qk, o, vocabulary = (
        torch.zeros(shape, device=device, dtype=dtype)
        for shape in [(320, 256), (256, 256), (128, 256)]
    )
    boxes = {
        "q": (Box((256, 0), (256, 256)), qk[:256]),
        "k": (Box((64, 0), (64, 256)), qk[256:]),
        "o": (Box((0, 256), (256, 256)), o),
        "vocabulary": (Box((128, 0), (122, 256)), vocabulary[:122]),
    }
    placed = [(Slice(name, box), place) for name, (box, place) in boxes.items()]
    loose, made = Slice("e", Box((32, 0), (32, 256))), []

    def begin(snapshot):
        made[:] = made or [Slices(snapshot.contents, placed, [loose], qk.device)]
        made[0].fetch(snapshot, call, compares=True)
        return made[0]

    monkeypatch.setenv("TORCHSTORE_DELTAS", "always")
    weights = {name: torch.randn(it, device=device).bfloat16() for name, it in SHAPES.items()}
    for _ in range(3):
        step(weights)
        ts.sync.put_state_dict(weights, "k")
        connection, call, before = directory.connection("torchstore"), Call(60), qk.clone()
        found = "k", connection.locate("k", None, call)
        snapshot, slices = reading(connection, lambda it=found: it, begin, call, True)
        assert torch.equal(qk, before)

        slices.fill_in_place(call)
        ((_, expert),) = slices.loose(call)
        snapshot.release()

        for name, (box, place) in boxes.items():
            assert torch.equal(place, weights[name][box.slices].to(dtype))
        assert torch.equal(expert[32:], weights["e"][32:])
        assert not vocabulary[122:].any()
