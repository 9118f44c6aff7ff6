"""Guesses the memory that a publisher's first versions will take on this node."""

from torchstore import _strategy
from torchstore._call import Call
from torchstore._copy import cuda
from torchstore._copy.families import HOST
from torchstore._net.connection import Connection
from torchstore._net.groups import Group
from torchstore._transports.choice import Choice
from torchstore._transports.warming import Need
from torchstore._write.piece import series_of
from torchstore._write.prepared import PreparedPut
from torchstore.v1.controller_pb2 import Member, Put

# For the padding of each box, and for shards that are not all of one size.
_SLACK = 1.002


def need_of(
    connection: Connection, key: str, prepared: PreparedPut, group: Group | None, call: Call
) -> Need | None:
    """It also has the first put prefer that volume."""
    rank, size = (group.rank, group.size) if group else (0, 1)
    schema = prepared.plan.layout.schema
    whole = sum(form.nbytes * count for form, count in zip(schema.forms, schema.slots, strict=True))
    # What ranks have in common is stored once.
    nbytes = int(_SLACK * min(prepared.nbytes, whole / size))
    local = connection.local_sessions(call)
    hints = _strategy.hints(connection.strategy, [each.info.ref.id for each in local])
    wanted = hints.only_volume or hints.preferred_volume
    volumes = [each for each in local if wanted in ("", each.info.ref.id)]
    device = prepared.plan.main_device
    is_on_gpu = (
        device is not None and device != HOST and Choice.of(connection.strategy).must_map != "host"
    )
    for gpu in [cuda.uuids()[device], ""] if device is not None and is_on_gpu else [""]:
        roomy = [
            (volume, pool.capacity_bytes)
            for volume in volumes
            for pool in volume.info.pools
            if pool.gpu == gpu and pool.capacity_bytes * _SLACK >= nbytes
        ]
        if roomy:
            volume, capacity = roomy[rank % len(roomy)]
            stored = len(connection.versions(key, call).versions)
            pieces = max(1, connection.surroundings(call).info.keep_versions + 1 - stored)
            prepared.last_volume = prepared.last_volume or volume.info.ref.id
            series = series_of(Put(key=connection.key(key), writer=Member(rank=rank)))
            return Need(volume, gpu, series, min(nbytes, capacity), pieces)
    return None
