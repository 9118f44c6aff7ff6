"""Tells whether any of many tensors has moved, without asking each one.

Asking costs about 1 µs a tensor, which for a model of many experts is more than the GPU's copy. So
the objects behind the tensors are compared with how they were, as bytes:

    Python object   16 the TensorImpl's address
    TensorImpl      16 the StorageImpl's address ... 40 the VersionCounter's address ... sizes,
                    strides, offset, dtype, device 176
    VersionCounter  16 how often the tensor has been changed in place 20
    StorageImpl     16 the memory's address, its deleter and device, its size 56

PyTorch does not promise that layout, so `is_reliable` tries it on every kind of move first.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence

import numpy as np
import torch

from torchstore import _native
from torchstore._copy import host, raw
from torchstore._copy.families import HOST, Addresses, CopyFamily, Side
from torchstore._workers import run_all

SKIPPED_BYTES = 16
_HANDLE_BYTES = 8
_TENSOR_BYTES = 160
_STORAGE_BYTES = 40
_COUNTER_AT = 40
# Beyond this rank, sizes and strides lie outside the TensorImpl.
INLINE_RANK = 5
# Fewer would not pay for waking a thread.
_TENSORS_A_THREAD = 8192


_same_bytes = _native.function("ts_same_bytes", 3)


class _Objects:
    """Those of some tensors, level by level. While one is unchanged, it keeps the next alive."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        levels = (
            (map(id, tensors), _HANDLE_BYTES),
            ((tensor._cdata for tensor in tensors), _TENSOR_BYTES),
            ((tensor.untyped_storage()._cdata for tensor in tensors), _STORAGE_BYTES),
        )
        sizes = np.repeat([nbytes for _, nbytes in levels], len(tensors))
        starts = np.array([sorted(addresses) for addresses, _ in levels]) + SKIPPED_BYTES
        self._table = np.stack([starts.ravel(), sizes], axis=1)
        self.seen = np.empty(sizes.sum() // 8, np.int64)
        places = (self.seen.ctypes.data + sizes.cumsum() - sizes).reshape(starts.shape)
        copies = [
            CopyFamily((nbytes,), Side(torch.uint8, (1,), to), Side(torch.uint8, (1,), of), HOST)
            for (_, nbytes), to, of in zip(levels, places, starts, strict=True)
        ]
        host.HostProgram(copies, reading=False)()
        self._arguments = self._table.ctypes.data, len(sizes), self.seen.ctypes.data

    def match(self) -> bool:
        return bool(_same_bytes(*self._arguments))


_MINUS_ONE = ctypes.c_int32(-1)
_UNCOUNTED = ctypes.addressof(_MINUS_ONE)


class Fingerprint:
    """Whoever asks it keeps the tensors alive. One that moves does free its memory."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self.ids = list(map(id, tensors))
        counters = raw.Words(
            np.array([each._cdata for each in tensors], np.int64) + _COUNTER_AT, "i8"
        )
        addresses = counters.read()
        self.are_counted = bool(addresses.all())
        self._versions = raw.Words(np.where(addresses, addresses + SKIPPED_BYTES, _UNCOUNTED), "i4")
        self._deep = [tensor for tensor in tensors if tensor.dim() > INLINE_RANK]
        self._deep_seen = self._look_deep()
        self._shares = [
            _Objects(tensors[first : first + _TENSORS_A_THREAD])
            for first in range(0, len(tensors), _TENSORS_A_THREAD)
        ]

    def _look_deep(self) -> list[object]:
        return [(tensor.shape, tensor.stride()) for tensor in self._deep]

    def versions(self) -> Addresses:
        """Each one's `_version`, or -1 for an inference tensor. Only a swap parts it from them."""
        return self._versions.read()

    def matches(self, also: Callable[[], bool] = lambda: True) -> bool:
        """`also` is a check in Python, which runs while other threads compare without its lock."""
        if len(self._shares) <= 1:
            same = all(share.match() for share in self._shares) and also()
            return same and (not self._deep or self._look_deep() == self._deep_seen)
        checks = [*(share.match for share in self._shares), also]
        held: list[bool] = []

        def run(check: Callable[[], bool]) -> None:
            held.append(check())

        tasks = [functools.partial(run, check) for check in checks]
        run_all(tasks, host.threads())
        return all(held) and self._look_deep() == self._deep_seen


MOVES: tuple[Callable[[torch.Tensor], object], ...] = (
    lambda tensor: setattr(tensor, "data", tensor.clone()),
    lambda tensor: setattr(tensor, "data", tensor.view(torch.int32)),
    lambda tensor: tensor.transpose_(-1, -2),
    lambda tensor: tensor.as_strided_(tensor.shape, tensor.stride(), 1),
    lambda tensor: tensor.as_strided_((1, *tensor.shape[1:]), tensor.stride()),
    lambda tensor: tensor.untyped_storage().resize_(0),
)


def _is_counter(tensor: torch.Tensor, word: int) -> bool:
    """An alias shares the counter, and its storage, and no other object."""
    alias, other = tensor.detach(), tensor.data
    theirs = (
        ctypes.c_int64.from_address(each._cdata + _COUNTER_AT).value for each in (alias, other)
    )
    return [each == word for each in theirs] == [True, False]


@functools.cache
def is_reliable() -> bool:
    """Whether this PyTorch shows every move. If not, each call looks at its tensors afresh."""

    def shows(move: Callable[[torch.Tensor], object]) -> bool:
        tensor = torch.empty(64, dtype=torch.float32, device="cpu").resize_([2] * INLINE_RANK)
        tensor.zero_()
        ends = np.cumsum([_HANDLE_BYTES, _TENSOR_BYTES]) // 8
        handle, impl, storage = (each.tolist() for each in np.split(_Objects([tensor]).seen, ends))
        if not (
            handle == [tensor._cdata]
            and tensor.untyped_storage()._cdata in impl
            and {tensor.data_ptr(), tensor.untyped_storage().nbytes()} <= set(storage)
            and _is_counter(tensor, impl[(_COUNTER_AT - SKIPPED_BYTES) // 8])
            and (fingerprint := Fingerprint([tensor])).matches()
            and fingerprint.versions().tolist() == [tensor._version]
        ):
            return False
        move(tensor)
        return not fingerprint.matches()

    with torch.inference_mode(False):
        return all(map(shows, (lambda it: torch.utils.swap_tensors(it, it.detach()), *MOVES)))
