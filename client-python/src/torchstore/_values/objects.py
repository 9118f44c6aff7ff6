"""Pickles the values that are not tensors, so that plain data loads without running code."""

import functools
import io
import pickle
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import numpy.typing as npt
import torch

from torchstore._copy import raw
from torchstore._errors import InvalidInput, PickleRefused, TorchStoreError
from torchstore._layout import Form
from torchstore._values.tree import label
from torchstore._values.wrappers import RECIPE, StoredRecipe
from torchstore.v1.controller_pb2 import QueueItems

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
    return raw.tensor_of(data, Form(dtype_name, element_bytes, shape).dtype, shape)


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
        if value is _build:
            return NotImplemented
        if type(value) is torch.Tensor and (plain := raw.plain_bytes(value)) is not None:
            return _build, ("tensor", *Form.of(value.dtype, tuple(value.shape)), plain)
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


def _pickled(
    values: Iterable[object], count: int, name_of: Callable[[int], str]
) -> tuple[io.BytesIO, list[int]]:
    """End to end, after room for so many lengths. Also gives each one's size."""
    out = io.BytesIO()
    pickler, end = _Pickler(out, protocol=5), out.seek(8 * count)
    sizes: list[int] = []
    for value in values:
        try:
            pickler.dump(value)
        except Exception as error:
            raise InvalidInput(f"{name_of(len(sizes))} cannot be pickled: {error}") from error
        pickler.clear_memo()
        sizes.append(out.tell() - end)
        end += sizes[-1]
    out.seek(0)
    return out, sizes


def pack(values: Mapping[str, object]) -> npt.NDArray[np.uint8]:
    """The end of a piece: each object's length, then each one's pickle."""
    out, sizes = _pickled(values.values(), len(values), lambda n: label(list(values)[n]))
    out.write(struct.pack(f"<{len(sizes)}Q", *sizes))
    return np.frombuffer(out.getbuffer(), np.uint8)


class Packed(NamedTuple):
    """A value that is one object, as its piece has it."""

    data: npt.NDArray[np.uint8]
    items: QueueItems | None = None


def pack_items(items: Iterable[object], limits: QueueItems) -> Packed:
    """A batch of a queue."""
    out, sizes = _pickled(items, 1, "item {}".format)
    out.write(struct.pack("<Q", sum(sizes)))
    described = QueueItems(sizes=sizes, max_items=limits.max_items, max_bytes=limits.max_bytes)
    return Packed(np.frombuffer(out.getbuffer(), np.uint8), described)


def split(packed: npt.NDArray[np.uint8], count: int) -> Sequence[npt.NDArray[np.uint8]]:
    lengths = packed[: 8 * count].view("<u8").astype(np.int64)
    return np.split(packed[8 * count :], lengths.cumsum()[:-1])


def load(name: str, pickled: npt.NDArray[np.uint8], trusted: bool) -> object:
    value = unpickled(label(name), pickled.data, trusted)
    if name.rpartition(".")[2] != RECIPE:
        return value
    description, recipe = value
    return StoredRecipe(description, functools.partial(unpickled, label(name), recipe, trusted))


def unpickled(what: str, pickled: bytes | memoryview, trusted: bool) -> Any:
    try:
        return (pickle.Unpickler if trusted else _PlainUnpickler)(io.BytesIO(pickled)).load()
    except PickleRefused as refusal:
        raise PickleRefused(f"{what}: {refusal}") from None
    except Exception as error:
        raise TorchStoreError(f"{what} cannot be unpickled here: {error!r}") from error
