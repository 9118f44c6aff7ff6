"""Tensors over bare addresses, and the copies that only PyTorch can do."""

import ctypes
import functools
from collections.abc import Callable

import numpy as np
import numpy.typing as npt
import torch

from torchstore._copy.families import HOST, Addresses, CopyFamily, Side

# Copying as integers keeps every bit, and works for dtypes that have no copy of their own.
_BY_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}
_CPU = torch.device("cpu")
# ctypes takes the size as a C int.
_MOST_PLAIN_BYTES = 1 << 31


class _Memory:
    def __init__(self, address: int, nbytes: int, owner: object) -> None:
        self.owner = owner
        description = {"shape": (nbytes,), "typestr": "|u1", "data": (address, False), "version": 3}
        self.__array_interface__ = description


def torch_device(device: int) -> torch.device:
    return torch.device("cpu") if device == HOST else torch.device("cuda", device)


def address_of(data: bytes) -> int:
    return ctypes.cast(data, ctypes.c_void_p).value or 0  # type: ignore[arg-type]


def bytes_at(address: int, nbytes: int, device: int, owner: object = None) -> torch.Tensor:
    """A uint8 tensor over that memory. It and its views keep the owner alive."""
    if device == HOST:
        return torch.from_numpy(array_at(address, nbytes, owner))
    # `as_tensor` would give a peer's memory the peer's device, and run its copies there.
    storage = torch._C._construct_storage_from_data_pointer(address, torch_device(device), nbytes)
    vars(storage)["owner"] = owner
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def plain_bytes(tensor: torch.Tensor) -> bytes | None:
    """Its elements, if they lie in order in host memory and mean what their bits say."""
    try:
        if (
            tensor.is_cpu
            and tensor.layout is torch.strided
            and not (tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg())
            and tensor.is_contiguous()
            and (address := tensor.data_ptr())
            and (nbytes := tensor.nbytes) < _MOST_PLAIN_BYTES
            and nbytes + tensor.storage_offset() * tensor.itemsize
            <= tensor.untyped_storage().nbytes()
        ):
            return ctypes.string_at(address, nbytes)
    except RuntimeError:  # It has no memory, as within vmap.
        pass
    return None


def tensor_of(data: bytes, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    """A new one, from the first of those bytes."""
    tensor = torch.empty(shape, dtype=dtype, device=_CPU)
    if (nbytes := tensor.nbytes) > len(data):
        raise ValueError(f"{len(data)} bytes are too few for {dtype} of shape {list(shape)}")
    ctypes.memmove(tensor.data_ptr(), data, nbytes)
    return tensor


def array_at(address: int, nbytes: int, owner: object = None) -> npt.NDArray[np.uint8]:
    return np.asarray(_Memory(address, nbytes, owner))


class Words:
    """Integers at scattered addresses, which one call reads. The caller keeps them alive."""

    def __init__(self, addresses: Addresses, dtype: str) -> None:
        size = np.dtype(dtype).itemsize
        first, last = (int(addresses.min()), int(addresses.max())) if len(addresses) else (8, 0)
        self._span = array_at(first, max(last - first, 0) + size).view(dtype)
        self._places = (addresses - first) // size

    def read(self) -> Addresses:
        words: Addresses = self._span.take(self._places)
        return words


def torch_copies(
    family: CopyFamily, reading: bool, stored_device: int
) -> list[Callable[[], object]]:
    """One `copy_` for each member of a placed family."""

    def views(side: Side, device: int) -> list[torch.Tensor]:
        dtype = side.dtype if family.casts else _BY_SIZE[side.dtype.itemsize]
        strides = [stride // dtype.itemsize for stride in side.strides]
        reach = family.reach(side)
        # An inference tensor could not be written later, outside inference mode.
        with torch.inference_mode(False):
            return [
                bytes_at(start, reach, device).view(dtype).as_strided(family.shape, strides)
                for start in side.starts.tolist()
            ]

    stored = views(family.stored, stored_device)
    local = views(family.local, family.device)
    pairs = zip(local, stored, strict=True) if reading else zip(stored, local, strict=True)
    return [functools.partial(target.copy_, source) for target, source in pairs]
