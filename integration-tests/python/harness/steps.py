"""Weights that change as a training step changes them, and what reading them has cost."""

import torch

import torchstore as ts

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32}


def bits(tensor):
    return tensor.view(_INTEGERS[tensor.itemsize])


def step(weights, share=0.01):
    for each in weights.values():
        flat = bits(each).view(-1)
        places = torch.randint(len(flat), (int(share * len(flat)) + 1,), device=each.device)
        flat[places] += torch.randint_like(places, -2, 3).to(flat.dtype)


def assert_bits(actual, expected):
    assert actual.keys() == expected.keys()
    for name, each in actual.items():
        assert torch.equal(bits(each).cpu(), bits(expected[name]).cpu()), name


def bytes_read(action):
    def so_far():
        return sum(each["bytes_read"] for each in ts.stats().values())

    before = so_far()
    action()
    return so_far() - before
