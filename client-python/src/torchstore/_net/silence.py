"""How long a store has left this client without a sign of life."""

import time

from torchstore._errors import Unavailable

PATIENCE_SECONDS = 20.0
# What a peer still gets when others have used the patience up.
_LEAST_SECONDS = 2.0


class Silence:
    """Shared by a store's peers, which freeze together if they are one process or on one host.

    So a call that turns from one to the next waits out the patience once.
    """

    def __init__(self) -> None:
        self._span: tuple[float, float] | None = None
        """Its start, and when it was last noted."""

    @property
    def seconds(self) -> float:
        """0 if somebody has answered since, or nobody has asked for a long time."""
        span = self._span
        if span is None or (now := time.monotonic()) - span[1] > PATIENCE_SECONDS:
            return 0.0
        return now - span[0]

    @property
    def is_too_long(self) -> bool:
        return self.seconds >= PATIENCE_SECONDS

    def note(self, seconds: float) -> None:
        """A request has gone unanswered for so long."""
        now = time.monotonic()
        self._span = now - max(seconds, self.seconds), now

    def end(self) -> None:
        self._span = None

    def patience(self) -> float:
        return max(PATIENCE_SECONDS - self.seconds, _LEAST_SECONDS)

    def of(self, peer: str, seconds: float) -> Unavailable:
        self.note(seconds)
        return Unavailable(f"{peer} has been silent for {self.seconds:.0f} s")
