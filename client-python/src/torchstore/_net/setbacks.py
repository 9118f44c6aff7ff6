"""What has failed with one holder, and is not tried again for a while."""

import time
from collections.abc import Hashable

_LASTS_SECONDS = 600.0


class Setbacks:
    def __init__(self) -> None:
        self._causes: dict[Hashable, tuple[float, str]] = {}
        self.count = 0
        """Of all that were ever noted. After a further one, the choice of a way may differ."""

    def note(self, what: Hashable, cause: str) -> None:
        self._causes[what] = time.monotonic() + _LASTS_SECONDS, cause
        self.count += 1

    def cause(self, what: Hashable) -> str:
        """Nothing if it may be tried."""
        until, cause = self._causes.get(what, (0.0, ""))
        return cause if cause and time.monotonic() < until else ""
