"""Keeps one writer's puts of a key in the order of its calls, whichever threads run them."""

import threading
from collections.abc import Hashable
from concurrent.futures import Future

from torchstore._call import Call
from torchstore._process import PerProcess


class _Queues:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.last: dict[Hashable, Future[None]] = {}


_queues = PerProcess(_Queues)


class Turn:
    """Taken on the caller's thread. It must be passed, whatever happens."""

    def __init__(self, queue: Hashable) -> None:
        self._queue = queue
        self._mine: Future[None] = Future()
        self._passed = False
        with _queues.value.lock:
            self._before = _queues.value.last.get(queue)
            _queues.value.last[queue] = self._mine

    def wait(self, call: Call) -> None:
        try:
            if self._before:
                self._before.result(call.remaining())
        except TimeoutError:
            raise call.expired() from None

    def pass_on(self) -> None:
        if not self._passed:
            self._passed = True
            if self._before:
                self._before.add_done_callback(lambda _: self._finish())
            else:
                self._finish()

    def _finish(self) -> None:
        with _queues.value.lock:
            if _queues.value.last.get(self._queue) is self._mine:
                del _queues.value.last[self._queue]
        self._mine.set_result(None)
