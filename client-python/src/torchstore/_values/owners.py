"""Finds the models that a plain dict's tensors came from, to tell when one leaves them behind.

`state_dict()` gives aliases that do not lead back to their module, and a count of references cannot
tell a model that has moved from one that is gone. So the models are looked for in the heap, once.
"""

import gc
import sys
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, compress
from typing import Any

import torch

from torchstore._errors import InvalidInput
from torchstore._values import wrappers
from torchstore._values.fingerprint import Fingerprint, is_reliable
from torchstore._values.slots import Slots
from torchstore._values.tree import label

# Python itself freezes a few hundred objects, and a program that calls gc.freeze() has PyTorch's.
_MOST_FROZEN = 10_000

Storages = dict[int, torch.UntypedStorage]
"""By id."""


def _reachable() -> Iterator[object]:
    frames: list[Any] = list(sys._current_frames().values())
    for frame in frames:
        frames += filter(None, [frame.f_back])
    level: list[object] = [sys.modules, *(each for f in frames for each in f.f_locals.values())]
    seen: set[int] = set()
    while level:
        found = {id(each): each for each in filter(gc.is_tracked, level) if id(each) not in seen}
        seen.update(found)
        yield from found.values()
        level = gc.get_referents(*found.values())


def _models() -> list[torch.nn.Module]:
    """The modules that are not within another."""
    heap: list[Any] = []
    is_frozen = gc.get_freeze_count() > _MOST_FROZEN
    # The heap is listed, searched and let go in one call, in which no other thread runs. One that
    # is building a tuple would fail if the tuple had another reference.
    steps: Iterable[Any] = chain(
        map(heap.extend, [_reachable()] if is_frozen else map(gc.get_objects, [None])),
        compress(heap, map(torch.nn.Module.__subclasscheck__, map(type, heap))),
        map(list.clear, [heap]),
    )
    found = list(steps)[1:-1]
    modules = [each for each in found if "_modules" in vars(each)]
    within = {id(child) for each in modules for _, child in each._modules.items()}
    return [each for each in modules if id(each) not in within]


def _storages(values: Iterable[object]) -> Storages:
    found = (leaf.untyped_storage() for value in values for leaf in wrappers.all_leaves(value))
    return {id(each): each for each in found}


class _Owner:
    """A model, and how many of its tensors lie in each of the dict's storages."""

    def __init__(self, model: torch.nn.Module, storages: Storages) -> None:
        self.model = weakref.ref(model)
        self.slots = Slots(model)
        self.uses: Counter[int] = Counter()
        self._wrapped: list[torch.Tensor] = []
        self._leaves: list[torch.Tensor] = []
        for tensor in self.slots.contents():
            leaves = wrappers.all_leaves(tensor)
            shared = [leaf for leaf in leaves if id(leaf.untyped_storage()) in storages]
            self.uses.update(id(leaf.untyped_storage()) for leaf in shared)
            self._leaves += shared
            if shared and type(tensor) not in wrappers.PLAIN:
                self._wrapped.append(tensor)
        self._inner_ids = self._look_inside()
        self._fingerprint = Fingerprint(self._leaves) if self._leaves and is_reliable() else None

    def _look_inside(self) -> list[int]:
        return list(map(id, chain.from_iterable(map(wrappers.leaves, self._wrapped))))

    def is_unchanged(self) -> bool:
        return (
            self.model() is not None
            and self._fingerprint is not None
            and self._fingerprint.matches(also=self.slots.are_current)
            and self._look_inside() == self._inner_ids
        )


class Owners:
    """Those of one dict. A tensor that no living model has had is the caller's own."""

    def __init__(self) -> None:
        self._owners: list[_Owner] = []
        self._storages: Storages = {}
        self._names: set[str] = set()

    def are_unchanged(self) -> bool:
        return all(owner.is_unchanged() for owner in self._owners)

    def check(self, entries: Mapping[str, object]) -> None:
        """Raises if every model that had an entry's memory has given it up."""
        living = [(owner, model) for owner in self._owners if (model := owner.model()) is not None]
        is_known = len(living) == len(self._owners) and entries.keys() <= self._names
        models = [] if is_known else _models()
        if not (living or models):
            self._owners, self._storages, self._names = [], {}, set(entries)
            return
        storages = _storages(entries.values())
        owners = [_Owner(model, storages) for _, model in living]
        left: set[int] = set()
        kept: set[int] = set()
        for (before, _), now in zip(living, owners, strict=True):
            for storage, uses in before.uses.items():
                (left if now.uses[storage] < uses else kept).add(storage)
        if stale := (left - kept) & storages.keys():
            names = [name for name, value in entries.items() if _storages([value]).keys() & stale]
            more = f" and {len(names) - 1} more" if len(names) > 1 else ""
            raise InvalidInput(
                f"its model has left {label(names[0])}{more} behind, as .to(), `.data =` and "
                "assign=True do. A publisher or a subscriber follows the module if given that."
            )
        if not is_known:
            owners = [each for model in models if (each := _Owner(model, storages)).uses]
        self._owners, self._names = owners, set(entries)
        self._storages = storages if owners else {}  # So that no other comes to have the id of one.
