"""Threads that work for no one call. What goes wrong in one is raised to a caller."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from torchstore._errors import TorchStoreError
from torchstore._process import PerProcess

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


def raise_failure() -> None:
    if _unraised.value:
        with suppress(IndexError):
            name, error = _unraised.value.pop()
            raise TorchStoreError(f"the thread {name} had failed: {error!r}") from error
