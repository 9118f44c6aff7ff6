"""Pickles the values that are not tensors, so that plain data loads without running code."""

import functools
import io
import pickle
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import cloudpickle
import numpy as np
import numpy.typing as npt
import torch

from torchstore._errors import InvalidInput, PickleRefused, TorchStoreError
from torchstore._layout import Form
from torchstore._values.tree import label
from torchstore._values.wrappers import RECIPE, StoredRecipe

# Calling any of these with any arguments only makes data.
_PLAIN = {
    "_io": "BytesIO",
    "builtins": "bool bytearray bytes complex dict float frozenset int list range set slice str"
    " tuple",
    "collections": "Counter OrderedDict defaultdict deque",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "torch": "Size device",
    "torch.nn.parameter": "Parameter",
    __name__: "_build",
}


def _tensor(
    dtype_name: str, element_bytes: int, shape: tuple[int, ...], data: bytes
) -> torch.Tensor:
    dtype = Form(dtype_name, element_bytes, shape).dtype
    flat = torch.empty(len(data), dtype=torch.uint8, device="cpu")
    flat.numpy()[:] = np.frombuffer(data, np.uint8)
    return flat.view(dtype).reshape(shape)


def _numpy(data: bytes, is_scalar: bool) -> Any:
    array = np.load(io.BytesIO(data), allow_pickle=False)
    return array[()] if is_scalar else array


_BUILDERS: dict[str, Any] = {
    "tensor": _tensor,
    "numpy": _numpy,
    "dtype": lambda *form: Form(*form).dtype,
}


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Gives tensors and arrays a form of their own: their usual pickles can run code."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.dtype):
            return _build, ("dtype", *Form.of(value, ()))
        if type(value) is torch.nn.Parameter:
            return torch.nn.Parameter, (value.data, value.requires_grad)
        if type(value) is torch.Tensor and _is_dense(value):
            flat = value.detach().cpu().resolve_conj().resolve_neg().reshape(-1)
            data = torch.empty_like(flat, memory_format=torch.contiguous_format).copy_(flat)
            form = Form.of(value.dtype, tuple(value.shape))
            return _build, ("tensor", *form, data.view(torch.uint8).numpy().tobytes())
        if (
            type(value) is np.ndarray or isinstance(value, np.generic)
        ) and not value.dtype.hasobject:
            saved = io.BytesIO()
            np.save(saved, value, allow_pickle=False)
            return _build, ("numpy", saved.getvalue(), isinstance(value, np.generic))
        return super().reducer_override(value)


def _is_dense(tensor: torch.Tensor) -> bool:
    unusual = tensor.is_meta or tensor.is_nested or tensor.is_quantized
    return tensor.layout is torch.strided and not unusual


def _build(kind: str, *arguments: Any) -> Any:
    """Stored pickles name this function, so it keeps its name and its module."""
    return _BUILDERS[kind](*arguments)


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name in _PLAIN.get(module, "").split():
            return super().find_class(module, name)
        raise PickleRefused(
            f"loading it would call {module}.{name}. If you trust this store's writers, pass "
            "allow_pickle=True to connect() or set TORCHSTORE_ALLOW_PICKLE=1."
        )


def pack(values: Mapping[str, object]) -> npt.NDArray[np.uint8]:
    """The end of a piece: each object's length, then each one's pickle."""
    out = io.BytesIO()
    out.seek(8 * len(values))
    lengths = []
    for name, value in values.items():
        start = out.tell()
        try:
            _Pickler(out, protocol=5).dump(value)
        except Exception as error:
            raise InvalidInput(f"{label(name)} cannot be pickled: {error}") from error
        lengths.append(out.tell() - start)
    out.seek(0)
    out.write(struct.pack(f"<{len(lengths)}Q", *lengths))
    return np.frombuffer(out.getbuffer(), np.uint8)


def split(packed: npt.NDArray[np.uint8], count: int) -> Sequence[npt.NDArray[np.uint8]]:
    lengths = packed[: 8 * count].view("<u8").astype(np.int64)
    return np.split(packed[8 * count :], lengths.cumsum()[:-1])


def load(name: str, pickled: npt.NDArray[np.uint8], trusted: bool) -> object:
    value = _load(name, pickled.data, trusted)
    if name.rpartition(".")[2] != RECIPE:
        return value
    description, recipe = value
    return StoredRecipe(description, functools.partial(_load, name, recipe, trusted))


def _load(name: str, pickled: bytes | memoryview, trusted: bool) -> Any:
    try:
        return (pickle.Unpickler if trusted else _PlainUnpickler)(io.BytesIO(pickled)).load()
    except PickleRefused as refusal:
        raise PickleRefused(f"{label(name)}: {refusal}") from None
    except Exception as error:
        raise TorchStoreError(f"{label(name)} cannot be unpickled here: {error!r}") from error
