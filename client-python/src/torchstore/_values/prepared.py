"""Keeps a plan's addresses honest between the calls of a publisher or a subscriber."""

import operator

from torchstore._values.holdings import Holdings
from torchstore._values.tree import Tree

_LOCAL_TENSOR = operator.attrgetter("_local_tensor")


class Prepared:
    """A state dict as it was last seen, and how to tell that it still is."""

    def __init__(self, state_dict: object, writable: bool, recurs: bool = False) -> None:
        self.tree = Tree(state_dict, is_state_dict=True)
        self.holdings = Holdings(self.tree.entries, writable, recurs)
        self._locals = list(map(_LOCAL_TENSOR, self.holdings.dtensors))
        self._fingerprint = self.holdings.fingerprint if self.holdings.is_watchable else None

    def is_current(self) -> bool:
        return self._fingerprint is not None and self._fingerprint.matches(
            also=self._has_the_same_tensors
        )

    def _has_the_same_tensors(self) -> bool:
        locals_ = map(_LOCAL_TENSOR, self.holdings.dtensors)
        return self.tree.is_current() and all(map(operator.is_, locals_, self._locals))
