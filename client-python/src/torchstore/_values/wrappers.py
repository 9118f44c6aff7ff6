"""Tensor subclasses that have no memory of their own, and the plain tensors inside them.

One that only dresses a tensor of its own shape and dtype, as float8 training's weights do, stands
for that tensor. Any other, such as a quantized weight, is stored as its parts and a recipe.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import cloudpickle
import torch

from torchstore._errors import InvalidInput
from torchstore._values import dtensor
from torchstore._values.shards import LocalShard, LocalShards

RECIPE = "__subclass__"
"""The key of the recipe among a wrapper's parts."""
PLAIN = frozenset({torch.Tensor, torch.nn.Parameter})
# What torchao works out from a weight, and does again when that is None.
_DERIVED = "_precomputed_scale"


def is_wrapper(value: object) -> bool:
    return (
        type(value) not in PLAIN
        and isinstance(value, torch.Tensor)
        and hasattr(value, "__tensor_flatten__")
        and not (dtensor.is_dtensor(value) or value.is_nested)
    )


def _inner(wrapper: Any) -> dict[str, Any]:
    return {n: getattr(wrapper, n) for n in wrapper.__tensor_flatten__()[0] if n != _DERIVED}


def undressed(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that it stands for, which may be itself."""
    if type(tensor).__name__ == "AsyncCollectiveTensor":
        return undressed(tensor.wait())  # type: ignore[attr-defined]
    inner = list(_inner(tensor).values()) if is_wrapper(tensor) else []
    if len(inner) == 1 and (inner[0].shape, inner[0].dtype) == (tensor.shape, tensor.dtype):
        return undressed(inner[0])
    return tensor


def has_parts(value: Any) -> bool:
    return is_wrapper(value) and is_wrapper(undressed(value))


def leaves(tensor: Any) -> list[torch.Tensor]:
    """The tensors that have its memory."""
    if type(tensor) in PLAIN:
        return [tensor]
    if dtensor.is_dtensor(tensor):
        return leaves(tensor._local_tensor)
    if dtensor.is_sharded_tensor(tensor):
        return [shard.tensor for shard in tensor.local_shards()]
    if is_wrapper(tensor):
        return [leaf for each in _inner(tensor).values() for leaf in leaves(each)]
    return [tensor]


def all_leaves(value: object) -> list[torch.Tensor]:
    """Those of any entry that have elements in plain memory."""
    if isinstance(value, LocalShard | LocalShards):
        shards = [value] if isinstance(value, LocalShard) else value.shards
        return [leaf for shard in shards for leaf in all_leaves(getattr(shard, "tensor", None))]
    if not isinstance(value, torch.Tensor) or torch.nn.parameter.is_lazy(value):
        return []
    return [
        leaf
        for leaf in leaves(value)
        if leaf.layout is torch.strided and not leaf.is_nested and leaf.numel()
    ]


def drop_derived(tensor: torch.Tensor) -> None:
    """For a tensor that gets new values."""
    if getattr(tensor, _DERIVED, None) is not None:
        setattr(tensor, _DERIVED, None)


class Recipe(NamedTuple):
    """What the parts mean. It is stored as a plain tuple, which loads without running code."""

    description: str
    pickled: bytes

    @staticmethod
    def of(wrapper: Any) -> "Recipe":
        kind, context = type(wrapper), wrapper.__tensor_flatten__()[1]
        settings = re.sub(r" at 0x[0-9a-f]+", "", repr(context))
        try:
            pickled = cloudpickle.dumps((kind, context, tuple(wrapper.shape), wrapper.stride()))
        except Exception as error:
            raise InvalidInput(f"the {kind.__name__} cannot be pickled: {error}") from error
        return Recipe(f"{kind.__name__} of {list(wrapper.shape)} with {settings}", pickled)


class StoredRecipe(NamedTuple):
    description: str
    load: Callable[[], Any]

    def made_of(self, parts: Mapping[Any, Any]) -> Any:
        kind, context, shape, strides = self.load()
        return kind.__tensor_unflatten__(parts, context, torch.Size(shape), strides)


class Parts(Mapping[str, object]):
    """A wrapper's inner tensors as they are now, and its recipe."""

    def __init__(self, wrapper: torch.Tensor) -> None:
        self._wrapper = undressed(wrapper)
        self._names = [*_inner(self._wrapper), RECIPE]
        self._recipe = tuple(Recipe.of(self._wrapper))

    def __getitem__(self, name: str) -> object:
        return self._recipe if name == RECIPE else getattr(self._wrapper, name, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
