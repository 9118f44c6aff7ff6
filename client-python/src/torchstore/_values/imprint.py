"""Tells whether any of many tensors has moved, without asking each one.

Asking costs about 1 µs a tensor, which for a model of many experts is more than the GPU's copy. So
the objects behind the tensors are compared with how they were, as bytes:

    Python object   16 the TensorImpl's address
    TensorImpl      16 the StorageImpl's address ... sizes, strides, offset, dtype, device 176
    StorageImpl     16 the memory's address, its deleter and device, its size 56

PyTorch does not promise that layout, so `is_reliable` tries it on every kind of move first.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import SimpleNamespace

import numpy as np
import torch

_SKIPPED_BYTES = 16
_TENSOR_BYTES = 160
_STORAGE_BYTES = 40
# Beyond this rank, sizes and strides lie outside the TensorImpl.
_INLINE_RANK = 5
# Larger temporaries would leave the cache, and come from the kernel each time.
_BLOCK_BYTES = 64 << 10


class _Objects:
    def __init__(self, addresses: Iterable[int], nbytes: int) -> None:
        # Element n of this array is the bytes that follow the header of an object at address 8n.
        interface = {
            "data": (_SKIPPED_BYTES, True),
            "shape": (1 << 54,),
            "strides": (8,),
            "typestr": f"|V{nbytes}",
            "version": 3,
        }
        self._memory = np.asarray(SimpleNamespace(__array_interface__=interface))
        indices = np.sort(np.fromiter(addresses, np.int64)) // 8
        self._blocks = np.array_split(indices, 1 + len(indices) * nbytes // _BLOCK_BYTES)
        self.seen = list(self._look())

    def _look(self) -> Iterator[bytes]:
        return (self._memory[block].tobytes() for block in self._blocks)

    def match(self) -> bool:
        return all(map(operator.eq, self._look(), self.seen))


class Imprint:
    """Keeps the tensors alive, and not their storages: one that moves does free its memory."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._tensors = tensors
        self._deep = [tensor for tensor in tensors if tensor.dim() > _INLINE_RANK]
        self._deep_seen = self._look_deep()
        # While one level is unchanged, it keeps the objects of the next alive.
        self._levels = [
            _Objects(map(id, tensors), 8),
            _Objects((tensor._cdata for tensor in tensors), _TENSOR_BYTES),
            _Objects((tensor.untyped_storage()._cdata for tensor in tensors), _STORAGE_BYTES),
        ]

    def _look_deep(self) -> list[object]:
        return [(tensor.shape, tensor.stride()) for tensor in self._deep]

    def matches(self) -> bool:
        return all(map(_Objects.match, self._levels)) and self._look_deep() == self._deep_seen


_MOVES: tuple[Callable[[torch.Tensor], object], ...] = (
    lambda tensor: torch.utils.swap_tensors(tensor, tensor.detach()),
    lambda tensor: setattr(tensor, "data", tensor.clone()),
    lambda tensor: setattr(tensor, "data", tensor.view(torch.int32)),
    lambda tensor: tensor.transpose_(-1, -2),
    lambda tensor: tensor.as_strided_(tensor.shape, tensor.stride(), 1),
    lambda tensor: tensor.as_strided_((1, *tensor.shape[1:]), tensor.stride()),
    lambda tensor: tensor.untyped_storage().resize_(0),
)


@functools.cache
def is_reliable() -> bool:
    """Whether this PyTorch shows every move. If not, each call looks at its tensors afresh."""

    def shows(move: Callable[[torch.Tensor], object]) -> bool:
        tensor = torch.empty(64, dtype=torch.float32, device="cpu").resize_([2] * _INLINE_RANK)
        imprint = Imprint([tensor])
        handle, impl, storage = (
            memoryview(level.seen[0]).cast("q").tolist() for level in imprint._levels
        )
        if not (
            handle == [tensor._cdata]
            and tensor.untyped_storage()._cdata in impl
            and {tensor.data_ptr(), tensor.untyped_storage().nbytes()} <= set(storage)
            and imprint.matches()
        ):
            return False
        move(tensor)
        return not imprint.matches()

    with torch.inference_mode(False):
        return all(map(shows, _MOVES))
