"""Keeps a view of host memory from showing another version once its lease has been ended.

A process that runs copies the view's pages in the few seconds that the volume leaves it, and goes
on with the right values. One that was stopped meanwhile finds them taken, and spoils the view.
"""

import threading
import time
import weakref

from torchstore import _background
from torchstore._copy.mapping import Mapping
from torchstore._net.lease import Lease
from torchstore._process import PerProcess

_LOOK_SECONDS = 0.05


class Viewed:
    """One piece's private mapping, and its lease. It is watched for as long as it exists."""

    def __init__(self, mapping: Mapping, lease: Lease, piece: int) -> None:
        self._mapping = mapping
        self._lease = lease
        self._piece = piece
        _watcher.value.add(self)

    def settle(self) -> bool:
        """Returns whether it no longer shows the volume's memory."""
        lease, recalls = self._lease, self._lease.session.recalls
        if not recalls.is_recalled(lease.id):
            return False
        is_copied = not recalls.is_taken(lease.id) and self._mapping.copy_pages()
        if is_copied and not recalls.is_taken(lease.id):
            lease.rescued.add(self._piece)
        elif recalls.is_taken(lease.id):
            self._mapping.spoil()
        else:
            return False
        return True


class _Watcher:
    """Owns a thread, which runs while there is a view."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._views: list[weakref.ref[Viewed]] = []

    def add(self, viewed: Viewed) -> None:
        with self._lock:
            if not self._views:
                _background.start("views", self._watch)
            self._views.append(weakref.ref(viewed))

    def _watch(self) -> None:
        while True:
            time.sleep(_LOOK_SECONDS)
            with self._lock:
                views = list(self._views)
            left = [each for each in views if not _is_done(each())]
            with self._lock:
                self._views[: len(views)] = left
                if not self._views:
                    return


def _is_done(viewed: Viewed | None) -> bool:
    with _background.reporting():
        return viewed is None or viewed.settle()
    return True


_watcher = PerProcess(_Watcher)
