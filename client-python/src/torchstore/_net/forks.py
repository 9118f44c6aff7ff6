"""Decides whether a forked child may use gRPC.

gRPC resets itself in a child only if no thread was inside a call at the fork. Otherwise parent and
child share one poller, and a call in the child would break the parent's connections.
"""

import os
import socket
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from torchstore._errors import Unsupported

_BRIEF_WAIT_SECONDS = 1.0


class _Gate:
    def __init__(self, usable: bool) -> None:
        self.changed = threading.Condition(threading.Lock())
        self.usable = usable
        self.calls = 0
        self.brief_calls = 0


_gate = _Gate(usable=True)
_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


@contextmanager
def calling(brief: bool) -> Iterator[None]:
    """Surrounds a use of gRPC. A fork lets a brief one end, since it could lose its reply."""
    gate = _gate
    if not gate.usable:
        raise Unsupported(
            "this process was forked while a call to the store was under way, and gRPC cannot "
            'recover from that. Start it with the "spawn" method, or fork between calls.'
        )
    with gate.changed:
        gate.calls += 1
        gate.brief_calls += brief
    try:
        yield
    finally:
        with gate.changed:
            gate.calls -= 1
            gate.brief_calls -= brief
            gate.changed.notify_all()


def keep_from_children(sock: socket.socket) -> None:
    """Its peer must see it close when this process dies, whatever children live on."""
    _sockets.add(sock)


def _before() -> None:
    _gate.changed.acquire()
    _gate.changed.wait_for(lambda: not _gate.brief_calls, _BRIEF_WAIT_SECONDS)


def _in_child() -> None:
    global _gate
    _gate = _Gate(usable=_gate.usable and not _gate.calls)
    for sock in list(_sockets):
        sock.close()


os.register_at_fork(
    before=_before, after_in_parent=lambda: _gate.changed.release(), after_in_child=_in_child
)
