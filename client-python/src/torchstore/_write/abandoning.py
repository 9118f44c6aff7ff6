"""Tells the controller of puts that failed, so that their groups do not wait for them."""

from contextlib import suppress
from typing import NamedTuple

from torchstore._call import Call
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

    def message(self, connection: Connection, call: Call) -> wire.Put:
        put = wire.Put(id=self.put_id, key=connection.key(self.key), step=self.step)
        groups.identify(put, self.group, connection, call)
        return put


# By store name and key.
_unreported: PerProcess[dict[tuple[str, str], list[Identity]]] = PerProcess(dict)


def abandon(store_name: str, put: Identity) -> None:
    _unreported.value.setdefault((directory.checked_name(store_name), put.key), []).append(put)
    report_earlier(directory.connection(store_name), put.key, Call(_ATTEMPT_SECONDS))


def report_earlier(connection: Connection, key: str, call: Call) -> None:
    """The controller must hear of each before the rank's next put of the key."""
    failures = _unreported.value.get((connection.name, key), [])
    for failure in list(failures):
        request = wire.AbandonRequest(put=failure.message(connection, call))
        connection.controller.ask(Controller.Abandon, request, call)
        with suppress(ValueError):
            failures.remove(failure)
    if not failures:
        _unreported.value.pop((connection.name, key), None)
