"""Keeps a plan's addresses honest between the calls of a publisher or a subscriber."""

import operator
import weakref
from collections.abc import Callable
from typing import Any

import torch

from torchstore._values.holdings import Holdings
from torchstore._values.tree import Tree

_LOCAL_TENSOR = operator.attrgetter("_local_tensor")
_FACTS: tuple[Callable[[torch.Tensor], object], ...] = (
    torch.Tensor.data_ptr,
    torch.Tensor.stride,
    operator.attrgetter("nbytes"),
    operator.attrgetter("dtype"),
)
# Each fact is read in one pass that runs no bytecode, over as many tensors as stay in the cache.
_BLOCK_TENSORS = 256


class _Block:
    def __init__(self, tensors: list[torch.Tensor]) -> None:
        self._tensors = tensors
        # Held weakly, so that a tensor which moves, as to the CPU, does free its memory. A storage
        # can shrink and come back at the same address, which no fact of the tensor shows.
        storages = map(torch.Tensor.untyped_storage, tensors)
        self._storages: list[Any] = list(
            {id(each): weakref.ref(each) for each in storages}.values()
        )
        self._seen = self._look()

    def _look(self) -> list[list[object]]:
        facts = [list(map(fact, self._tensors)) for fact in _FACTS]
        return [*facts, list(map(torch.UntypedStorage.nbytes, map(operator.call, self._storages)))]

    def is_current(self) -> bool:
        try:
            return self._look() == self._seen
        except (TypeError, RuntimeError):  # A storage is gone, or a tensor no longer has one.
            return False


class Prepared:
    """A state dict as it was last seen, and how to tell that it still is."""

    def __init__(self, state_dict: object, writable: bool) -> None:
        self.tree = Tree(state_dict, is_state_dict=True)
        self.holdings = Holdings(self.tree.entries, writable)
        self._locals = list(map(_LOCAL_TENSOR, self.holdings.dtensors))
        tensors = self.holdings.tensors
        starts = range(0, len(tensors), _BLOCK_TENSORS)
        self._blocks = [_Block(tensors[start : start + _BLOCK_TENSORS]) for start in starts]

    def is_current(self) -> bool:
        return (
            not self.holdings.has_copies
            and self.tree.is_current()
            and all(map(operator.is_, map(_LOCAL_TENSOR, self.holdings.dtensors), self._locals))
            and all(map(_Block.is_current, self._blocks))
        )
