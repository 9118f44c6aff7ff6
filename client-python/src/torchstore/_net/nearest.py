"""Which volume a client gives its small values to, and asks for them."""

import zlib

from torchstore import _strategy
from torchstore._call import Call
from torchstore._net.connection import Connection, Surroundings
from torchstore._net.session import HolderSession

FORMAT = 3
"""That of the first catalogs which have those calls."""


def _one_of(sessions: list[HolderSession], key: str) -> HolderSession | None:
    """The same for a key's writer and its readers, where they have the same choice."""
    chosen = sessions[zlib.crc32(key.encode()) % len(sessions)] if sessions else None
    return chosen if chosen and chosen.takes_values and not chosen.is_gone else None


def to_put(connection: Connection, key: str, call: Call) -> HolderSession | None:
    local, store = connection.local_sessions(call), connection.surroundings(call)
    if store.format < FORMAT or store.replication > 1:
        return None
    only = connection.strategy.get_client_id()
    if only is None and store.has_one_volume:
        return _one_of(store.sessions, key)
    hints = _strategy.hints(connection.strategy, [each.info.ref.id for each in local])
    if wanted := hints.only_volume or hints.preferred_volume:
        return _one_of([each for each in store.sessions if each.info.ref.id == wanted], key)
    return _one_of(local or store.sessions, key)


def to_get(store: Surroundings, key: str) -> HolderSession | None:
    """Never one of several on other nodes, which may be silent and hold nothing of the key."""
    sessions = store.sessions
    return _one_of(
        sessions if store.has_one_volume else [it for it in sessions if it.is_local], key
    )
