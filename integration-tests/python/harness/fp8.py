"""Block FP8 on a whole matrix, block by block. with_vllm compares it with vLLM's function."""

import itertools

import torch


def reference(matrix):
    matrix = matrix.cpu().float()
    stored = torch.empty(matrix.shape, dtype=torch.float8_e4m3fn)
    scales = torch.empty([-(-size // 128) for size in matrix.shape])
    for row, column in itertools.product(*map(range, scales.shape)):
        where = slice(128 * row, 128 * row + 128), slice(128 * column, 128 * column + 128)
        scales[row, column] = scale = matrix[where].abs().max().clamp(min=1e-4) / 448
        stored[where] = (matrix[where] * (1 / scale)).to(stored.dtype)
    return stored, scales


def awkward(shape, dtype=torch.bfloat16, seed=0):
    """Its rows' sizes differ widely, and its first block is zero."""
    random = torch.Generator().manual_seed(seed)
    sizes = torch.randn(shape[0], 1, generator=random).mul(2).exp()
    matrix = (torch.randn(shape, generator=random) * sizes).to(dtype)
    matrix[:128, :128] *= shape[1] <= 128
    return matrix


def assert_quantized(loaded, name, matrix):
    stored, scales = reference(matrix)
    assert loaded[name].dtype == stored.dtype
    assert torch.equal(loaded[f"{name}_scale_inv"].cpu(), scales), name
    assert torch.equal(loaded[name].cpu().view(torch.uint8), stored.view(torch.uint8)), name
