"""How long a store has left this client without a sign of life."""

import time

from torchstore._errors import Unavailable

PATIENCE_SECONDS = 20.0
# What a peer still gets when others have used the patience up.
_LEAST_SECONDS = 2.0


class Silence:
    """That of one peer. A store's peers freeze together if they are one process or on one host.

    So a peer takes on the silence of the others, and a call that turns from one to the next waits
    out the patience once. An answer from another does not end its own.
    """

    def __init__(self, beside: "Silence | None" = None) -> None:
        self._own = _Span()
        self._of_any: _Span = beside._of_any if beside else _Span()

    @property
    def seconds(self) -> float:
        """0 if it has answered since, or nobody has asked for a long time."""
        if self._own.ends is None and self._of_any.ends is None:
            return 0.0
        return max(self._own.seconds(), self._of_any.seconds())

    @property
    def is_too_long(self) -> bool:
        return self.seconds >= PATIENCE_SECONDS

    def note(self, seconds: float) -> None:
        """A request has gone unanswered for so long."""
        now = time.monotonic()
        self._own.ends = self._of_any.ends = now - max(seconds, self.seconds), now

    def end(self) -> None:
        self._own.ends = self._of_any.ends = None

    def patience(self) -> float:
        return max(PATIENCE_SECONDS - self.seconds, _LEAST_SECONDS)

    def of(self, peer: str, seconds: float) -> Unavailable:
        self.note(seconds)
        return Unavailable(f"{peer} has been silent for {self.seconds:.0f} s")


class _Span:
    ends: tuple[float, float] | None = None
    """Its start, and when it was last noted."""

    def seconds(self) -> float:
        ends = self.ends
        if ends is None or (now := time.monotonic()) - ends[1] > PATIENCE_SECONDS:
            return 0.0
        return now - ends[0]
