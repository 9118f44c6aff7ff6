"""Threads that work for no one call. What goes wrong in one is raised to a caller."""

import logging
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

from torchstore._errors import TorchStoreError
from torchstore._process import PerProcess

T = TypeVar("T")
Failed = Callable[[Exception], object]

_log = logging.getLogger("torchstore")
# The latest only, so that a loop which keeps failing fails one call at a time.
_unraised: PerProcess[deque[tuple[str, Exception]]] = PerProcess(lambda: deque(maxlen=1))


@contextmanager
def reporting(failed: Failed | None = None) -> Iterator[None]:
    """Hands an exception to `failed`, or else to this process's next call of a store."""
    try:
        yield
    except Exception as error:
        name = threading.current_thread().name
        _log.exception("The thread %s failed.", name)
        if failed:
            failed(error)
        else:
            _unraised.value.append((name, error))


def start(
    name: str, task: Callable[[], object], failed: Failed | None = None, daemon: bool = True
) -> threading.Thread:
    target = reporting(failed)(task)
    thread = threading.Thread(target=target, name=f"torchstore-{name}", daemon=daemon)
    thread.start()
    return thread


class Rounds(Generic[T]):
    """Visits each of some objects now and then, until that returns True or the object is gone.

    It owns a thread, which runs while there is one.
    """

    def __init__(self, name: str, seconds: float, visit: Callable[[T], bool]) -> None:
        self._name = name
        self._seconds = seconds
        self._visit = visit
        self._lock = threading.Lock()
        self._all: list[weakref.ref[T]] = []

    def add(self, visited: T) -> None:
        with self._lock:
            if not self._all:
                start(self._name, self._work)
            self._all.append(weakref.ref(visited))

    def _work(self) -> None:
        while True:
            time.sleep(self._seconds)
            with self._lock:
                some = list(self._all)
            left = [each for each in some if not self._is_done(each())]
            with self._lock:
                self._all[: len(some)] = left
                if not self._all:
                    return

    def _is_done(self, visited: T | None) -> bool:
        with reporting():
            return visited is None or self._visit(visited)
        return True


def raise_failure() -> None:
    if _unraised.value:
        with suppress(IndexError):
            name, error = _unraised.value.pop()
            raise TorchStoreError(f"the thread {name} had failed: {error!r}") from error
