"""A checksum that is the same for equal objects, as their pickles are not.

A pickle also tells the order of a set, which strings are one object, and who defined a class.
"""

import copyreg
import hashlib
import types
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from torchstore._errors import InvalidInput
from torchstore._values import objects
from torchstore._values.tree import label

_SPELT = {type(None), bool, int, float, complex, str, torch.dtype}
_NAMED = (type, types.FunctionType, types.ModuleType)


def checksum(name: str, value: object) -> int:
    try:
        return int.from_bytes(_digest(value, {}), "little")
    except RecursionError:
        raise InvalidInput(f"{label(name)} is nested too deeply to compare among ranks") from None


def _hash(kind: str, parts: Iterable[bytes | bytearray | memoryview]) -> bytes:
    hashed = hashlib.blake2b(kind.encode() + b"\0", digest_size=8)
    for part in parts:
        hashed.update(part)
    return hashed.digest()


def _digest(value: Any, within: dict[int, int]) -> bytes:
    """`within` has the depth of each object that this one lies in."""
    kind = type(value)
    if kind in _SPELT:
        return _hash("", [(hex(value) if kind is int else ascii(value)).encode()])
    if kind in (bytes, bytearray):
        return _hash("bytes", [value])
    if isinstance(value, _NAMED):
        return _hash("name", [getattr(value, "__qualname__", value.__name__).encode()])
    if id(value) in within:
        return _hash("cycle", [b"%d" % within[id(value)]])
    within[id(value)] = len(within)
    try:
        return _of_compound(value, within)
    finally:
        del within[id(value)]


def _of_compound(value: Any, within: dict[int, int]) -> bytes:
    if isinstance(value, dict):
        return _hash("dict", sorted(_digest(item, within) for item in value.items()))
    if isinstance(value, set | frozenset):
        return _hash("set", sorted(_digest(each, within) for each in value))
    if type(value) in (list, tuple):
        return _hash("list", (_digest(each, within) for each in value))
    is_array = isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject
    reducers: Mapping[type, Any] = copyreg.dispatch_table
    if not (is_array or isinstance(value, torch.Tensor)):
        try:
            reduced = reducers.get(type(value), lambda it: it.__reduce_ex__(4))(value)
        except TypeError:  # Only cloudpickle knows how.
            pass
        else:
            if isinstance(reduced, str):
                return _hash("name", [reduced.encode()])
            items = [None if each is None else list(each) for each in reduced[3:5]]
            return _digest([*reduced[:3], *items], within)
    return _hash("pickle", [objects.pack({"": value}).data])
