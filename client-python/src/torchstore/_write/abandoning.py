"""Tells the controller of puts that failed, so that their groups do not wait for them."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import torch.distributed as dist

from torchstore._call import Call
from torchstore._errors import TorchStoreError
from torchstore._net import directory, groups
from torchstore._net.connection import Connection
from torchstore._net.groups import Group
from torchstore._net.stubs import Controller
from torchstore._process import PerProcess
from torchstore.v1 import controller_pb2 as wire

_ATTEMPT_SECONDS = 1.0


class Identity(NamedTuple):
    """Whose put it is."""

    key: str
    put_id: str
    group: Group | None
    step: int | None
    follows: str
    more: bool

    def message(self, connection: Connection, call: Call) -> wire.Put:
        put = wire.Put(id=self.put_id, key=connection.key(self.key), step=self.step)
        put.follows, put.more = self.follows, self.more
        groups.identify(put, self.group, connection, call)
        return put


class _Failure(NamedTuple):
    put: Identity
    store_id: str
    """Empty if no store had answered."""
    job: object

    def is_obsolete(self, connection: Connection, call: Call) -> bool:
        """Whether its store or its process group has ended, so that no rank waits for it."""
        if self.job is not _job_of(self.put):
            return True
        return self.store_id not in ("", connection.store_id or connection.describe(call).store_id)


_lock = PerProcess(threading.Lock)
# By store name and key.
_unreported: PerProcess[dict[tuple[str, str], tuple[_Failure, ...]]] = PerProcess(dict)


def _job_of(put: Identity) -> object:
    return dist.group.WORLD if put.group and put.group.is_of_job else None


def noting(store_name: str, put: Identity) -> Callable[[], None]:
    """Gives what adds the put to those that `report` tells of."""
    name, store_id = (directory.checked_name(store_name), put.key), ""
    with suppress(TorchStoreError):
        store_id = directory.reach(store_name).store_id
    failure = _Failure(put, store_id, _job_of(put))

    def note() -> None:
        with _lock.value:
            _unreported.value[name] = (*_unreported.value.get(name, ()), failure)

    return note


def report(connection: Connection, key: str, call: Call) -> None:
    """The controller must hear of each before the rank's next put of the key."""
    connection.sequences.settle(call)
    name = connection.name, key
    for failure in _unreported.value.get(name, ()):
        if not failure.is_obsolete(connection, call):
            request = wire.AbandonRequest(put=failure.put.message(connection, call))
            connection.controller.ask(Controller.Abandon, request, call)
        with _lock.value:
            if rest := [each for each in _unreported.value.pop(name, ()) if each is not failure]:
                _unreported.value[name] = tuple(rest)


def try_to_report(store_name: str, key: str) -> None:
    # Not a lookup: a put that failed on bad input may have a key that cannot be hashed.
    if any(name == (store_name, key) for name in list(_unreported.value)):
        with suppress(TorchStoreError):
            report(directory.reach(store_name), key, Call(_ATTEMPT_SECONDS))
