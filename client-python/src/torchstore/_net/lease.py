"""A hold on a volume's memory."""

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from torchstore._call import Call
from torchstore._errors import TorchStoreError, VersionEvicted
from torchstore._net.link import Link
from torchstore._process import PerProcess, when_collected
from torchstore.v1.common_pb2 import Done

_RELEASE_SECONDS = 60.0


class _Releaser:
    """Sends releases off the caller's clock. Its queue is safe to use from a finalizer."""

    def __init__(self) -> None:
        self.queue: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._unstarted = threading.Lock()

    def start(self) -> None:
        if self._unstarted.acquire(blocking=False):
            threading.Thread(target=self._work, name="torchstore-release", daemon=True).start()

    def _work(self) -> None:
        while True:
            # Without an answer, the lease ends with the client's session.
            with suppress(TorchStoreError):
                self.queue.get()()


_releaser = PerProcess(_Releaser)


class Lease:
    """Ends at `release()`, or when it is collected."""

    def __init__(self, link: Link, before_release: Callable[[], object] | None = None) -> None:
        self.link = link
        self.ref = ref = link.new_lease_ref()
        self.id = ref.id
        self.rescued: set[int] = set()
        """The pieces whose views no longer need the volume's memory."""
        self._ended = ended = threading.Event()
        link.keep_alive(self)
        releaser = _releaser.value
        releaser.start()

        def send() -> None:
            if before_release:
                before_release()
            link.ask("Release", ref, Done, Call(_RELEASE_SECONDS), background=True)

        self._finalizer = when_collected(
            self, lambda: None if ended.is_set() else releaser.queue.put(send)
        )

    def check(self) -> None:
        """Follows each read. A local volume takes no part in it, and so cannot refuse it."""
        if self.link.recalls.is_taken(self.id):
            raise VersionEvicted(
                f"its lease on {self.link.name} was ended, by an admin or with its token"
            )

    def check_view(self, piece: int) -> None:
        if piece not in self.rescued:
            self.check()

    def release(self) -> None:
        self._finalizer()

    def ended_by_volume(self) -> None:
        self._ended.set()
