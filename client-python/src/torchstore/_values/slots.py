"""The places where a module and those within it keep their parameters and buffers.

Looking into each of a large model's dicts takes longer than a GPU's copy. Up to 3.13, CPython has a
word in each dict that changes with its contents, so only those are looked into whose word has.
"""

import functools
import gc
import operator
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch

from torchstore._copy import raw
from torchstore._values import fsdp

_TAG_OFFSET = 24
_VALUES = operator.methodcaller("values")
_SHARDED = operator.attrgetter("sharded_param")


def _tags(tables: Sequence[object]) -> raw.Words:
    return raw.Words(np.array(list(map(id, tables)), np.int64) + _TAG_OFFSET, "i8")


@functools.cache
def _tags_show_changes() -> bool:
    table: dict[str, object] = {"weight": 0}
    tags = _tags([table])
    seen = set(tags.read())
    for value in (1, 2):
        table["weight"] = value
        seen.update(tags.read())
    return len(seen) == 3


class Slots:
    """Keeps no tensor alive that the module has let go.

    Where FSDP2 puts a gathered parameter in a shard's place, it sees the shard.
    """

    def __init__(self, module: torch.nn.Module) -> None:
        modules = list(module.modules())
        self._within = modules[1:]  # So that no other module comes to have the id of one.
        holders: list[Any] = [t for each in modules for t in (each._parameters, each._buffers)]
        self._tables = holders + [each._modules for each in modules]
        self._holders = list(filter(len, holders))
        self._are_plain = set(map(type, self._holders)) <= {dict}
        self._managed = fsdp.managed(modules)
        self._shard_ids = self._look_at_shards()
        places = [(id(table), name) for table in self._holders for name, _ in table.items()]
        self._count = len(places)
        self._shard_places = [
            (index, self._managed[place])
            for index, place in enumerate(places)
            if place in self._managed
        ]
        are_tagged = _tags_show_changes() and all(isinstance(t, dict) for t in self._tables)
        self._tags = _tags(self._tables) if are_tagged else None
        self._seen_tags = self._tags.read() if self._tags else None
        self._seen = list(map(self._look_into, self._tables))

    def _look_into(self, table: Any) -> tuple[object, ...]:
        return tuple(
            name if (id(table), name) in self._managed else (name, id(value))
            for name, value in table.items()
        )

    def _look_at_shards(self) -> list[int]:
        return list(map(id, map(_SHARDED, self._managed.values())))

    def are_current(self) -> bool:
        """Whether each has what it had. A tensor that was made later may have an old one's id."""
        tags = self._tags.read() if self._tags else None
        touched = (
            range(len(self._tables))
            if tags is None
            else np.flatnonzero(tags != self._seen_tags).tolist()
        )
        if any(self._look_into(self._tables[each]) != self._seen[each] for each in touched):
            return False
        self._seen_tags = tags
        return self._look_at_shards() == self._shard_ids

    def contents(self) -> list[Any]:
        """Each one's tensor or None, in an order that holds while they are current."""
        # All that a dict with names for keys shows the collector is its values, in their order.
        found = gc.get_referents(*self._holders) if self._are_plain else []
        if len(found) != self._count:
            found = list(chain.from_iterable(map(_VALUES, self._holders)))
        for index, parameter in self._shard_places:
            found[index] = parameter.sharded_param
        return found
