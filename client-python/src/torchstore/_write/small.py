"""A lone writer's small values, which go to a volume in one call and take one log record."""

import ctypes
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch

from torchstore import _stats
from torchstore._call import Call
from torchstore._copy import raw
from torchstore._errors import Unsupported
from torchstore._layout import BOX_ALIGNMENT_BYTES, Layout
from torchstore._limits import CHUNK_BYTES, INLINE_BYTES
from torchstore._net import groups, nearest
from torchstore._net.connection import Connection
from torchstore._plan.write import layout_of_one
from torchstore._transports.choice import Choice
from torchstore._transports.registry import GRPC
from torchstore._values import objects
from torchstore._values.tree import TENSOR_TYPES
from torchstore._write.labels import Labels
from torchstore.v1.controller_pb2 import QueueItems
from torchstore.v1.volume_pb2 import PutRequest

_MOST_VALUES = 1000
_TENSORS = torch.Tensor, torch.nn.Parameter


class Small(NamedTuple):
    layout: Layout
    data: bytes
    is_object: bool = False
    items: QueueItems | None = None


def may_be(value: object) -> bool:
    """It looks at nothing but the type and the size."""
    if type(value) in _TENSORS:
        assert isinstance(value, torch.Tensor)
        return value.is_cpu and value.layout is torch.strided and value.nbytes <= INLINE_BYTES
    return not isinstance(value, TENSOR_TYPES)


def copy_of(value: object) -> Small | objects.Packed | None:
    """A larger object comes back pickled. None for a tensor that needs a plan, or has changed."""
    if isinstance(value, torch.Tensor):
        data = raw.plain_bytes(value)
        if data and data == ctypes.string_at(value.data_ptr(), len(data)):
            return Small(layout_of_one(value.dtype, value.shape), data)
        return None
    packed = (
        value if isinstance(value, objects.Packed) else objects.Packed(objects.pack({"": value}))
    )
    if packed.data.size > (CHUNK_BYTES if packed.items else INLINE_BYTES):
        return packed
    return Small(layout_of_one(None, ()), packed.data.tobytes(), True, packed.items)


def _batches(values: Mapping[str, Small]) -> Iterator[dict[str, Small]]:
    batch: dict[str, Small] = {}
    room = CHUNK_BYTES
    for key, value in values.items():
        if batch and (len(value.data) > room or len(batch) == _MOST_VALUES):
            yield batch
            batch, room = {}, CHUNK_BYTES
        batch[key] = value
        room -= len(value.data) + 4 * len(key)
    yield batch


def send(
    connection: Connection, values: Mapping[str, Small], labels: Labels, call: Call
) -> dict[str, int]:
    """The versions of those that are stored, from the first on. The rest must go the long way."""
    versions: dict[str, int] = {}
    if Choice.of(connection.strategy).forced not in (None, GRPC):
        return versions
    for batch in _batches(values):
        if not (volume := nearest.to_put(connection, next(iter(batch)), call)):
            break
        request = PutRequest(volume=volume.info.ref)
        _describe(request, connection, batch, labels, call)
        try:
            stored = connection.sequences.put(volume, request, call)
        except Unsupported:
            volume.takes_values = False
            break
        connection.store_id = stored.store_id
        first, nbytes = stored.first_version, 0
        for version, (key, value) in zip(
            range(first, first + stored.count), batch.items(), strict=False
        ):
            versions[key] = version
            nbytes += len(value.data)
        _stats.moved(GRPC.name, False, nbytes)
        if stored.count < len(batch):
            connection.forget_surroundings()
            break
    return versions


def _describe(
    request: PutRequest,
    connection: Connection,
    batch: Mapping[str, Small],
    labels: Labels,
    call: Call,
) -> None:
    shared, layouts = request.shared, set()
    labels.fill(shared, direct=False)
    shared.put.key.space = connection.name
    if (step := labels.checked_step()) is not None:
        shared.put.step = step
        groups.identify(shared.put, None, connection, call)
    for key, (layout, data, is_object, items) in batch.items():
        if layout not in layouts:
            layouts.add(layout)
            shared.blobs.extend((layout.schema.blob, layout.blob))
        if is_object:
            request.values.add(name=key, layout=layout.hash, data=data, object_bytes=len(data))
        else:
            padding = bytes(-len(data) % BOX_ALIGNMENT_BYTES)
            request.values.add(name=key, layout=layout.hash, data=data + padding)
        if items:
            shared.items.CopyFrom(items)
