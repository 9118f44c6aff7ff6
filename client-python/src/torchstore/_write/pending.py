"""A put that goes on beside its caller."""

import asyncio
import logging
from collections.abc import Callable, Generator
from concurrent import futures
from typing import Any

from torchstore import _background, _limits
from torchstore._call import LONGEST_SECONDS, Call
from torchstore._errors import DeadlineExceeded
from torchstore._process import PerProcess

_log = logging.getLogger("torchstore")
_running: PerProcess[dict["futures.Future[int]", str]] = PerProcess(dict)


class Pending:
    """A publish that has begun. Made by `Publisher.start()`. Awaiting it gives `result()`."""

    def __init__(self, store_name: str, publish: Callable[[], int]) -> None:
        future = self._future = futures.Future[int]()
        future.set_running_or_notify_cancel()
        self._was_asked = False
        _running.value[future] = store_name

        def work() -> None:
            try:
                future.set_result(publish())
            except BaseException as error:
                _log.warning("A background publish has failed: %s", error)
                future.set_exception(error)
            finally:
                del _running.value[future]

        _background.start("publish", work, daemon=False)  # A program's last version counts too.

    def done(self) -> bool:
        """Whether `result` would not wait."""
        return self._future.done()

    def result(self, timeout: _limits.Seconds | None = None) -> int:
        """Waits for the version's number, or raises why there is none."""
        seconds = LONGEST_SECONDS if timeout is None else Call(timeout).timeout
        if not futures.wait([self._future], seconds).done:
            raise DeadlineExceeded(f"the publish has not ended within {seconds:g} s, and goes on")
        self._was_asked = True
        return self._future.result()

    def __await__(self) -> Generator[Any, None, int]:
        async def ended() -> int:
            waiting = asyncio.wrap_future(self._future)
            await asyncio.wait([waiting])
            waiting.exception()
            return self.result()

        return ended().__await__()


def raise_unseen(begun: list[Pending]) -> None:
    """Forgets those that have ended, up to one that failed with nobody asking."""
    for each in list(filter(Pending.done, begun)):
        begun.remove(each)
        if not each._was_asked:
            each.result()


def await_each(begun: list[Pending], call: Call) -> None:
    """Or until the call's time is up."""
    if begun:
        futures.wait([each._future for each in begun], call.remaining())


def await_all(store_name: str, call: Call) -> None:
    """Waits for this process's background puts to that store."""
    running = [future for future, name in _running.value.copy().items() if name == store_name]
    if futures.wait(running, call.remaining()).not_done:
        raise call.expired()
