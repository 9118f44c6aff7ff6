"""A small cache for values whose making needs more than their key."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Generic, TypeVar

V = TypeVar("V")

# Two keys that are used in turn, as an actor's and a critic's, stay planned however large.
_FEWEST_KEPT = 2


class Lru(Generic[V]):
    """Takes no lock, so it survives a fork: threads that race only make a value twice.

    With `size_of`, which estimates a value's bytes, the values take at most `most_bytes` together.
    """

    def __init__(
        self, capacity: int, size_of: Callable[[V], int] | None = None, most_bytes: int = 32 << 20
    ) -> None:
        self._capacity = capacity
        self._size_of = size_of
        self._most_bytes = most_bytes
        self._largest_bytes = 0
        self._entries: OrderedDict[Hashable, V] = OrderedDict()

    def get(self, key: Hashable) -> V | None:
        try:
            self._entries.move_to_end(key)
            return self._entries[key]
        except KeyError:
            return None

    def put(self, key: Hashable, value: V) -> V:
        is_new = self._entries.get(key) is not value
        self._entries[key] = value
        if is_new and self._size_of:
            self._largest_bytes = max(self._largest_bytes, self._size_of(value))
        with suppress(KeyError):
            while is_new and self._is_overfull():
                self._entries.popitem(last=False)
        return value

    def _is_overfull(self) -> bool:
        count = len(self._entries)
        if self._size_of is None or not _FEWEST_KEPT < count <= self._capacity:
            return count > self._capacity
        if count * self._largest_bytes <= self._most_bytes:
            return False
        return sum(map(self._size_of, list(dict.values(self._entries)))) > self._most_bytes

    def make(self, key: Hashable, maker: Callable[[], V]) -> V:
        found = self.get(key)
        return self.put(key, maker()) if found is None else found
