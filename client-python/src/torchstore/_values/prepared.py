"""Keeps a plan's addresses honest between the calls of a publisher or a subscriber."""

import operator
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch

from torchstore._values.holdings import Holdings
from torchstore._values.tree import Tree

_LOCAL_TENSOR = operator.attrgetter("_local_tensor")
# One pass of each over thousands of tensors costs a tenth of checking them one by one.
_FACTS: tuple[Callable[[torch.Tensor], object], ...] = (
    torch.Tensor.data_ptr,
    torch.Tensor.stride,
    operator.attrgetter("nbytes"),
    operator.attrgetter("dtype"),
)


class Prepared:
    """A state dict as it was last seen, and how to tell that it still is."""

    def __init__(self, state_dict: object, writable: bool) -> None:
        self.tree = Tree(state_dict, is_state_dict=True)
        self.holdings = Holdings(self.tree.entries, writable)
        tensors = self.holdings.tensors
        self._facts = [list(map(fact, tensors)) for fact in _FACTS]
        self._locals = list(map(_LOCAL_TENSOR, self.holdings.dtensors))
        # Held weakly, so that a tensor which moves, as to the CPU, does free its memory. A storage
        # can shrink and come back at the same address, which no fact of the tensor shows.
        storages = {id(each): each for each in map(torch.Tensor.untyped_storage, tensors)}.values()
        self._storages: list[Any] = list(map(weakref.ref, storages))
        self._storage_bytes = list(map(torch.UntypedStorage.nbytes, storages))

    def is_current(self) -> bool:
        tensors = self.holdings.tensors
        try:
            return (
                not self.holdings.has_copies
                and self.tree.is_current()
                and all(map(operator.is_, map(_LOCAL_TENSOR, self.holdings.dtensors), self._locals))
                and all(
                    _same(map(fact, tensors), seen)
                    for fact, seen in zip(_FACTS, self._facts, strict=True)
                )
                and _same(
                    map(torch.UntypedStorage.nbytes, map(operator.call, self._storages)),
                    self._storage_bytes,
                )
            )
        except (TypeError, RuntimeError):  # A storage is gone, or a tensor no longer has one.
            return False


def _same(now: Iterable[Any], seen: list[Any]) -> bool:
    return not any(map(operator.ne, now, seen))
