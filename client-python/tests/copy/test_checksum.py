"""The checksum of a box, against the words of docs/formats.md."""

import numpy as np
import pytest
import torch

from torchstore._copy import checksum
from torchstore._copy.families import CopyFamily, Side, dense_strides

MASK = (1 << 64) - 1


def by_the_book(data):
    total = 0
    for n, at in enumerate(range(0, len(data), 8), start=1):
        x = int.from_bytes(data[at : at + 8], "little") + n * 0x9E3779B97F4A7C15 & MASK
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
        x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
        total += x ^ x >> 31
    return total & MASK


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    for name, nbytes in {
        "RUN": 4096,
        "TASK": 9000,
        "HOST_STAGING": 8192,
        "GPU_STAGING": 8192,
    }.items():
        monkeypatch.setattr(checksum, f"_{name}_BYTES", nbytes)
    return request.param


def test_every_size_alignment_stride_and_cast_gives_the_sum_of_the_stored_bytes(device):
    octets = torch.randint(256, (40_000,), dtype=torch.uint8, device=device)
    floats = torch.randn(101, 67, device=device)
    boxes = [
        (octets[start : start + size], torch.uint8)
        for start in (0, 1, 8)
        for size in (1, 7, 8, 9, 63, 64, 65, 4096, 30_001)
    ]
    for view in (floats, floats.T, floats[1:, 2:5], floats[:, ::2], floats[0, 0]):
        boxes += [(view, torch.float32), (view, torch.bfloat16), (view, torch.float16)]
    sizes = np.array([tensor.numel() * dtype.itemsize for tensor, dtype in boxes])
    starts = sizes.cumsum() - sizes
    families = [
        CopyFamily.make(
            tensor.shape,
            Side(dtype, dense_strides(tensor.shape, dtype.itemsize), np.array([start])),
            Side(
                tensor.dtype,
                tuple(step * tensor.itemsize for step in tensor.stride()),
                np.array([tensor.data_ptr()]),
            ),
            tensor.get_device(),
        )
        for (tensor, dtype), start in zip(boxes, starts, strict=True)
    ]
    stored = (tensor.to("cpu", dtype).contiguous().view(-1) for tensor, dtype in boxes)
    expected = [by_the_book(each.view(torch.uint8).numpy().tobytes()) for each in stored]
    assert checksum.Checksummer(families, starts).start().by_box().tolist() == expected
