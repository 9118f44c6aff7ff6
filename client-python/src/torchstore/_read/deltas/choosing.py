"""When a delta is worth trying."""

import os
from collections import deque

from torchstore._copy import host
from torchstore._errors import InvalidInput, quoted

# What a thread is sure to decode, with a tenth of the values changed.
_THREAD_BYTES_PER_SECOND = 0.35e9
_LEAST_SECONDS = 0.05
_SYNCS_FOR_A_MEASURE = 64
_MOST_SKIPPED = 63


def mode() -> str:
    given = os.environ.get("TORCHSTORE_DELTAS", "")
    if (name := given.strip().lower() or "auto") not in ("always", "never", "auto"):
        raise InvalidInput(f"TORCHSTORE_DELTAS is {quoted(given)}, not always, never or auto")
    return name


class Backoff:
    """After each failure in a row, twice as many tries are left out."""

    def __init__(self) -> None:
        self._left = self._last = 0

    def skips(self) -> bool:
        self._left -= 1
        return self._left >= 0

    def note(self, has_paid: bool) -> None:
        self._left = self._last = 0 if has_paid else min(2 * self._last + 1, _MOST_SKIPPED)


class LinkSpeed:
    """That of whole syncs, as a share of the speed below which deltas pay."""

    def __init__(self) -> None:
        self._shares: deque[float] = deque(maxlen=2)
        self._syncs = 0

    def note(self, nbytes: int, seconds: float) -> None:
        pays_below = _THREAD_BYTES_PER_SECOND * host.threads()
        self._shares.append(nbytes / seconds / pays_below if seconds > _LEAST_SECONDS else 2)

    @property
    def is_fast(self) -> bool:
        return max(self._shares, default=0) > 1

    def should_go_whole(self) -> bool:
        """A fast link may have seemed a little slow on a cold or busy host, and is timed again."""
        is_in_doubt = max(self._shares, default=0) > 1 / 4
        self._syncs += is_in_doubt
        return self.is_fast or (is_in_doubt and self._syncs % _SYNCS_FOR_A_MEASURE == 1)
