"""All that decides where some entries lie, read in bulk.

A plain call usually gets the tensors of the last one again, as new objects. Checking each takes
3 µs, or 10 for a shard. Reading one property of all at a time, into flat lists, takes about one,
and leaves the garbage collector nothing to walk.
"""

import operator
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple

import torch

from torchstore._values import dtensor, wrappers
from torchstore._values.shards import LocalShard, LocalShards
from torchstore._values.tree import TENSOR_TYPES

_PROPERTIES: tuple[Callable[[torch.Tensor], object], ...] = (
    operator.attrgetter("dtype"),
    torch.Tensor.dim,
    torch.Tensor.get_device,
    torch.Tensor.is_conj,
    torch.Tensor.is_neg,
    torch.Tensor.storage_offset,
)


class Signature(NamedTuple):
    addresses: tuple[int, ...]
    marks: list[list[Any]]
    """With the addresses, equal only for entries that are held alike. They keep no tensor alive."""
    tensors: list[torch.Tensor]
    dtensors: list[Any]


def _each(name: str, values: Iterable[object]) -> list[Any]:
    return list(map(operator.attrgetter(name), values))


def signature_of(entries: Mapping[str, object]) -> Signature | None:
    """None if any is unusual or wrong, which a check of each then explains."""
    try:
        return _signature(entries)
    except (AttributeError, RuntimeError, TypeError):
        return None


def _signature(entries: Mapping[str, object]) -> Signature | None:
    kinds = list(map(type, entries.values()))
    marks: list[list[Any]] = [list(entries), kinds]
    tensors: list[Any] = []
    dtensors: list[Any] = []
    for kind in dict.fromkeys(kinds):
        if not issubclass(kind, TENSOR_TYPES):
            continue
        alike: list[Any] = [value for value in entries.values() if type(value) is kind]
        if kind is LocalShards:
            marks.append(list(map(len, groups := _each("shards", alike))))
            alike = list(chain.from_iterable(groups))
            marks.append(list(map(type, alike)))
        if kind in (LocalShard, LocalShards):
            for rows in (_each("offsets", alike), _each("global_shape", alike)):
                marks += list(map(len, rows)), list(map(operator.index, chain.from_iterable(rows)))
            alike = _each("tensor", alike)
        elif dtensor.is_dtensor(alike[0]):
            dtensors += alike
            marks += _shares(_each("_spec", alike))
            alike = _each("_local_tensor", alike)
        tensors += alike
    if not set(map(type, tensors)) <= wrappers.PLAIN:
        return None
    marks += (list(map(read, tensors)) for read in _PROPERTIES)
    marks += (
        list(chain.from_iterable(map(read, tensors)))
        for read in (operator.attrgetter("shape"), torch.Tensor.stride)
    )
    marks.append(list(map(torch.UntypedStorage.nbytes, map(torch.Tensor.untyped_storage, tensors))))
    return Signature(tuple(map(torch.Tensor.data_ptr, tensors)), marks, tensors, dtensors)


def _shares(specs: list[Any]) -> list[list[Any]]:
    meshes = _each("mesh", specs)
    places = {
        number: (mesh.shape, mesh.get_coordinate())
        for number, mesh in dict(zip(map(id, meshes), meshes, strict=True)).items()
    }
    return [
        list(map(places.__getitem__, map(id, meshes))),
        _each("placements", specs),
        _each("tensor_meta", specs),
    ]
