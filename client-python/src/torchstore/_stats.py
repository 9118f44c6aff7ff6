"""What this process has moved, by transport."""

import logging
import threading
import weakref
from collections import defaultdict
from typing import Any

from torchstore._process import PerProcess

names: list[str] = []
"""Of what is counted, as the transports' registry gives them."""

_log = logging.getLogger("torchstore")


class _Counters:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.logged: set[tuple[str, str]] = set()
        self.counts: defaultdict[str, dict[str, int]] = defaultdict(
            lambda: {"bytes_read": 0, "bytes_written": 0, "fallbacks": 0}
        )


_counters = PerProcess(_Counters)
sources: weakref.WeakSet[Any] = weakref.WeakSet()
"""Those that add up for themselves, and pass that on when their `count` is called."""


def moved(transport: str, reading: bool, nbytes: int) -> None:
    counters = _counters.value
    with counters.lock:
        counters.counts[transport]["bytes_read" if reading else "bytes_written"] += nbytes


def fell_back(transport: str, cause: str) -> None:
    """Counts a use of this transport in place of a better one, and logs each cause once."""
    counters = _counters.value
    with counters.lock:
        counters.counts[transport]["fallbacks"] += 1
        is_new = (transport, cause) not in counters.logged
        counters.logged.add((transport, cause))
    if is_new:
        _log.warning("Falling back to %s: %s", transport, cause)


def staged(nbytes: int, cause: str) -> None:
    """Counts a copy of tensors that were to be used in place."""
    moved("staging", False, nbytes)
    fell_back("staging", cause)


def stats() -> dict[str, dict[str, int]]:
    """This process's `bytes_read`, `bytes_written` and `fallbacks` to each transport."""
    for source in list(sources):
        source.count()
    counters = _counters.value
    with counters.lock:
        return {name: dict(counters.counts[name]) for name in names}
