"""Keeps one writer's puts of a key in the order of its calls, whichever threads run them."""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable

from torchstore._call import Call
from torchstore._process import PerProcess

_lock = PerProcess(threading.RLock)
_queues: PerProcess[dict[Hashable, deque["Turn"]]] = PerProcess(dict)


class Turn:
    """Taken on the caller's thread. It must be passed, whatever happens."""

    def __init__(self, name: Hashable) -> None:
        self._name = name
        self._in_order: Callable[[], object] | None = None
        with _lock.value:
            self._queue = _queues.value.setdefault(name, deque())
            self._has_come = threading.Event() if self._queue else None
            self._queue.append(self)

    @staticmethod
    def take_all(names: Iterable[Hashable]) -> "list[Turn]":
        """At one moment, so that two batches never wait for each other."""
        with _lock.value:
            return list(map(Turn, names))

    def wait(self, call: Call) -> None:
        if self._has_come and not self._has_come.wait(call.remaining()):
            raise call.expired()

    def pass_on(self, in_order: Callable[[], object] = bool) -> None:
        """`in_order` runs under a lock, once all earlier turns have been passed."""
        with _lock.value:
            if self._in_order:
                in_order()
                return
            self._in_order, queue = in_order, self._queue
            while queue and (passed := queue[0]._in_order):
                queue.popleft()
                passed()
            if not queue:
                del _queues.value[self._name]
            elif has_come := queue[0]._has_come:
                has_come.set()
