"""A small cache for values whose making needs more than their key."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Generic, TypeVar

V = TypeVar("V")


class Lru(Generic[V]):
    """Takes no lock, so it survives a fork: threads that race only make a value twice."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[Hashable, V] = OrderedDict()

    def get(self, key: Hashable) -> V | None:
        try:
            self._entries.move_to_end(key)
            return self._entries[key]
        except KeyError:
            return None

    def put(self, key: Hashable, value: V) -> V:
        self._entries[key] = value
        if len(self._entries) > self._capacity:
            with suppress(KeyError):
                self._entries.popitem(last=False)
        return value

    def make(self, key: Hashable, maker: Callable[[], V]) -> V:
        found = self.get(key)
        return self.put(key, maker()) if found is None else found
