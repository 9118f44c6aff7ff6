"""A hold on a volume's memory."""

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from torchstore import _background
from torchstore._call import Call
from torchstore._errors import TorchStoreError, VersionEvicted
from torchstore._net.session import HolderSession
from torchstore._net.stubs import Volume
from torchstore._process import PerProcess, when_collected

_RELEASE_SECONDS = 60.0


class _Releaser:
    """Sends releases off the caller's clock. Its queue is safe to use from a finalizer."""

    def __init__(self) -> None:
        self.queue: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._unstarted = threading.Lock()

    def start(self) -> None:
        if self._unstarted.acquire(blocking=False):
            _background.start("release", self._work)

    def _work(self) -> None:
        while True:
            # Without an answer, the lease ends with the client's session.
            with _background.reporting(), suppress(TorchStoreError):
                self.queue.get()()


_releaser = PerProcess(_Releaser)


class Lease:
    """Ends at `release()`, or when it is collected."""

    def __init__(
        self, session: HolderSession, before_release: Callable[[], object] | None = None
    ) -> None:
        self.session = session
        self.ref = ref = session.new_lease_ref()
        self.id = ref.id
        self.rescued: set[int] = set()
        """The pieces whose views no longer need the volume's memory."""
        self.mapped: list[Any] = []
        """Arenas that stay mapped with it, even if the volume goes."""
        self._ended = ended = threading.Event()
        session.keep_alive(self)
        releaser = _releaser.value
        releaser.start()

        def send() -> None:
            if before_release:
                before_release()
            session.ask(Volume.Release, ref, Call(_RELEASE_SECONDS), background=True)

        self._finalizer = when_collected(
            self, lambda: None if ended.is_set() else releaser.queue.put(send)
        )

    def check(self) -> None:
        """Follows each read. A local volume takes no part in it, and so cannot refuse it."""
        if self.session.recalls.is_taken(self.id):
            raise VersionEvicted(
                f"its lease on {self.session.name} was ended, by an admin or with its token"
            )

    def check_view(self, piece: int) -> None:
        if piece not in self.rescued:
            self.check()

    def release(self) -> None:
        self._finalizer()

    def ended_by_volume(self) -> None:
        self._ended.set()
