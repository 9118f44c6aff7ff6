"""Keeps one writer's puts of a key in the order of its calls, whichever threads run them."""

import threading
from collections import deque
from collections.abc import Callable, Hashable

from torchstore._call import Call
from torchstore._process import PerProcess

_lock = PerProcess(threading.Lock)
_queues: PerProcess[dict[Hashable, deque["Turn"]]] = PerProcess(dict)


class Turn:
    """Taken on the caller's thread. It must be passed, whatever happens."""

    def __init__(self, name: Hashable) -> None:
        self._name = name
        self._has_come = threading.Event()
        self._in_order: Callable[[], object] | None = None
        with _lock.value:
            self._queue = _queues.value.setdefault(name, deque())
            self._queue.append(self)
            self._queue[0]._has_come.set()

    def wait(self, call: Call) -> None:
        if not self._has_come.wait(call.remaining()):
            raise call.expired()

    def pass_on(self, in_order: Callable[[], object] = lambda: None) -> None:
        """`in_order` runs under a lock, once all earlier turns have been passed."""
        with _lock.value:
            if self._in_order:
                in_order()
                return
            self._in_order, queue = in_order, self._queue
            while queue and (passed := queue[0]._in_order):
                queue.popleft()
                passed()
            if queue:
                queue[0]._has_come.set()
            else:
                del _queues.value[self._name]
