"""All that decides where some entries lie, read in bulk.

A plain call usually gets the tensors of the last one again, as new objects. Checking each takes
3 µs, or 10 for a shard. Reading the objects behind them as bytes, and any other property of all at
a time, takes a fraction of that, and leaves the garbage collector nothing to walk.
"""

import operator
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple

import torch

from torchstore._values import dtensor, wrappers
from torchstore._values.places import places_of
from torchstore._values.shards import LocalShard, LocalShards
from torchstore._values.tree import TENSOR_TYPES


class Signature(NamedTuple):
    places: bytes
    marks: list[list[Any]]
    """With the places, equal only for entries that are held alike. They keep no tensor alive."""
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
    for kind in (distinct := dict.fromkeys(kinds)):
        if not issubclass(kind, TENSOR_TYPES):
            continue
        alike: list[Any] = list(entries.values())
        if len(distinct) > 1:
            alike = [value for value in alike if type(value) is kind]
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
    if (places := places_of(tensors)) is None:
        return None
    return Signature(places, marks, tensors, dtensors)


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
