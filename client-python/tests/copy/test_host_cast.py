"""The host's own cast from float32 to bfloat16 gives what PyTorch's does."""

import numpy as np
import pytest
import torch

from torchstore._copy.families import HOST, CopyFamily, Side
from torchstore._copy.host import HostProgram


def side(tensor):
    strides = tuple(step * tensor.itemsize for step in tensor.stride())
    return Side(tensor.dtype, strides, np.array([tensor.data_ptr()]))


def cast(source, target, reading):
    stored, local = (source, target) if reading else (target, source)
    program = HostProgram([CopyFamily.make(source.shape, side(stored), side(local), HOST)], reading)
    assert not program._torch_tasks
    program()


def bits(tensor):
    return torch.where(tensor.isnan(), -1, tensor.view(torch.int16))


@pytest.mark.parametrize("reading", [False, True])
def test_every_value_rounds_alike_on_each_side_of_a_tie(reading):
    kept = np.arange(1 << 16, dtype=np.uint32) << 16
    dropped = np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)
    source = torch.from_numpy(np.add.outer(kept, dropped).ravel().view(np.float32))
    target = torch.empty(len(source), dtype=torch.bfloat16)
    cast(source, target, reading)
    assert torch.equal(bits(target), bits(source.bfloat16()))


@pytest.mark.parametrize("reading", [False, True])
@pytest.mark.parametrize("shape", [(1, 2), (1, 31), (1, 32), (1, 97), (5, 128), (5, 161)])
def test_rows_at_any_alignment_are_cast_and_nothing_beside_them_is_touched(shape, reading):
    rows, columns = shape
    source = torch.randn(rows, 300)[:, 3 : 3 + columns]
    for start in range(33):
        whole = torch.full((rows + 2, 201), 7.0, dtype=torch.bfloat16)
        expected, box = whole.clone(), (slice(1, -1), slice(start, start + columns))
        expected[box] = source
        cast(source, whole[box], reading)
        assert torch.equal(whole, expected)
