"""Two hosts may each have RDMA, and no fabric in common. Such a holder still answers calls."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from torchstore import _stats
from torchstore._call import Call
from torchstore._copy.families import HOST, PieceCopies
from torchstore._errors import TransportUnavailable, Unavailable
from torchstore._net.session import HolderSession
from torchstore._transports.base import Access
from torchstore._transports.ucx.worker import Worker, worker_for

_PROBE_SECONDS = 2.0
_ALL_PORTS, _NEAREST_PORT = "ucx", "ucx by a GPU's port"
"""The setbacks."""

_reached_by: weakref.WeakKeyDictionary[HolderSession, set[Worker]] = weakref.WeakKeyDictionary()


def obstacle(session: HolderSession) -> str:
    return session.setbacks.cause(_ALL_PORTS)


def worker_toward(session: HolderSession, device: int) -> Worker:
    """Where rails do not meet, a GPU's own NIC may not reach the holder's, and another may."""
    usable = HOST if session.setbacks.cause(_NEAREST_PORT) else device
    return worker_for(session.host, usable, session.info.has_rdma)


@contextmanager
def first(access: Access, worker: Worker, call: Call) -> Iterator[None]:
    """Around a worker's first move in one direction."""
    session = access.lease.session
    try:
        yield
    except (Unavailable, TransportUnavailable) as error:
        access._replace(copies=PieceCopies([]), patience=_PROBE_SECONDS).confirm("ucx", call)
        cause = f"UCX does not connect with {session.name}, which answers otherwise: {error}"
        if worker is worker_toward(session, HOST):
            session.setbacks.note(_ALL_PORTS, cause)
        else:
            session.setbacks.note(_NEAREST_PORT, cause)
            _stats.fell_back("staging", f"by the GPU's own port, {worker.port}, {cause}")
        raise TransportUnavailable(cause) from None


@contextmanager
def by_holder(access: Access, worker: Worker, call: Call) -> Iterator[None]:
    """Around each move that the holder makes."""
    reached = _reached_by.setdefault(access.lease.session, set())
    with nullcontext() if worker in reached else first(access, worker, call):
        yield
    reached.add(worker)
