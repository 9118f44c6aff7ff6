"""Staging buffers that UCX has registered."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from torchstore._call import Call
from torchstore._copy.mapping import Mapping
from torchstore._process import PerProcess
from torchstore._transports.ucx.wire import Registration
from torchstore._transports.ucx.worker import Worker

BUFFER_BYTES = 8 << 20
_MOST_BUFFERS = 16
_CANCEL_CHECK_SECONDS = 0.1


class _Buffer:
    def __init__(self) -> None:
        self.mapping = Mapping([(-1, 0, BUFFER_BYTES)], shared=True)
        self.registrations: dict[Worker, Registration] = {}


class _Pool:
    def __init__(self) -> None:
        self.tickets = threading.Semaphore(_MOST_BUFFERS)
        self.idle: list[_Buffer] = []


_own = PerProcess(_Pool)
serving = PerProcess(_Pool)
"""For answering readers, who may be in this process and hold all the others."""


@contextmanager
def buffer(
    worker: Worker, call: Call, source: PerProcess[_Pool] = _own
) -> Iterator[tuple[Mapping, Registration]]:
    """Lends one. If that ends in an error a peer may yet write to it, so it is not lent again."""
    pool = source.value
    while not pool.tickets.acquire(timeout=_CANCEL_CHECK_SECONDS):
        call.check_cancelled()
        if not call.remaining():
            raise call.expired()
    try:
        try:
            lent = pool.idle.pop()
        except IndexError:
            lent = _Buffer()
        try:
            if worker not in lent.registrations:
                address = lent.mapping.address
                lent.registrations[worker] = worker.register(address, BUFFER_BYTES, False)
            yield lent.mapping, lent.registrations[worker]
        except BaseException:
            for registration in lent.registrations.values():
                registration.close()
            raise
        pool.idle.append(lent)
    finally:
        pool.tickets.release()
