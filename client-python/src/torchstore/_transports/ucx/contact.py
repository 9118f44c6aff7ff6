"""Two hosts may each have RDMA, and no fabric in common. Such a holder still answers calls."""

import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from torchstore._call import Call
from torchstore._copy.families import PieceCopies
from torchstore._errors import TransportUnavailable, Unavailable
from torchstore._net.session import HolderSession
from torchstore._transports.base import Access

_PROBE_SECONDS = 2.0
_UNREACHED_SECONDS = 600.0

_unreached: weakref.WeakKeyDictionary[HolderSession, tuple[float, str]] = (
    weakref.WeakKeyDictionary()
)
"""Until when UCX is not tried again with a holder, and why."""
_reached_by: weakref.WeakSet[HolderSession] = weakref.WeakSet()


def obstacle(session: HolderSession) -> str:
    until, cause = _unreached.get(session, (0.0, ""))
    return cause if time.monotonic() < until else ""


@contextmanager
def first(access: Access, call: Call) -> Iterator[None]:
    """Around the first move in one direction."""
    session = access.lease.session
    try:
        yield
    except (Unavailable, TransportUnavailable) as error:
        access._replace(copies=PieceCopies([]), patience=_PROBE_SECONDS).confirm("ucx", call)
        cause = f"UCX does not connect with {session.name}, which answers otherwise: {error}"
        _unreached[session] = time.monotonic() + _UNREACHED_SECONDS, cause
        raise TransportUnavailable(cause) from None


@contextmanager
def by_holder(access: Access, call: Call) -> Iterator[None]:
    """Around each move that the holder makes."""
    session = access.lease.session
    with nullcontext() if session in _reached_by else first(access, call):
        yield
    _reached_by.add(session)
