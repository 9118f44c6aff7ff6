"""Cuts a writer's part of a version into pieces, when no one volume has room for it."""

import math
from collections.abc import Iterator

from torchstore._call import Call
from torchstore._errors import StoreFull
from torchstore._layout import Box
from torchstore._net.connection import Connection
from torchstore._values.holdings import Held, Holdings, Part
from torchstore._values.tree import Tree
from torchstore._write.prepared import PreparedPut
from torchstore.v1.controller_pb2 import StoreInfo

# Of the smallest volume. Less than that is left unused on each.
_SHARE = 16


def must_cut(whole: PreparedPut, connection: Connection, call: Call) -> bool:
    """Whether it has a box that no volume could hold, and that other ranks may have cut already."""
    largest = _largest(connection.surroundings(call).info)
    return whole.nbytes > largest and any(
        math.prod(part.box.sizes) * element_bytes > largest
        for (geometry, _), element_bytes in _stored(whole).items()
        for part in geometry.parts
    )


def parts_of(
    tree: Tree,
    holdings: Holdings,
    whole: PreparedPut,
    key: str,
    has_peers: bool,
    connection: Connection,
    call: Call,
) -> list[PreparedPut]:
    """None if that would not help. Each has every name, and some of the boxes."""
    store = connection.describe(call)
    sizes = [pool.capacity_bytes for it in store.volumes for pool in it.pools if not pool.gpu]
    rooms = [
        max(pool.capacity_bytes, pool.disk_bytes)
        for it in store.volumes
        for pool in it.pools
        if not pool.gpu
    ]
    replicas = max(1, store.replication)
    if len(sizes) <= replicas or whole.quantizes or connection.strategy.get_client_id() is not None:
        return []
    newest = connection.versions(key, call).versions[-1:]
    if replicas * (whole.nbytes + sum(each.size_bytes for each in newest)) > sum(rooms):
        return []
    most_bytes = max(1 << 16, min(filter(None, sizes)) // _SHARE)
    # A box that one rank may put whole must be whole from all.
    shares = _shares(whole, most_bytes, _largest(store) if has_peers else most_bytes)
    parts = [PreparedPut(tree, holdings.named(each), whole.casting) for each in shares]
    return parts if len(parts) > 1 else []


def explain(
    error: StoreFull, whole: PreparedPut, key: str, connection: Connection, call: Call
) -> None:
    """The store's refusal tells of one piece and one volume."""
    store = connection.surroundings(call).info
    sizes = [pool.capacity_bytes for it in store.volumes for pool in it.pools if not pool.gpu]
    if len(sizes) > 1 and whole.plan.held:
        newest = sum(each.size_bytes for each in connection.versions(key, call).versions[-1:])
        error.args = (
            f"its {_mebibytes(whole.nbytes)}, beside the {_mebibytes(newest)} of the newest"
            f" version, find no room in the {_mebibytes(sum(sizes))} of {len(sizes)} volumes."
            f" At the last try, {error}",
        )
    elif len(sizes) > 1:
        error.args = (f"{error} Objects, and a queue's batch, must fit one volume.",)


def _mebibytes(nbytes: int) -> str:
    return f"{nbytes / (1 << 20):,.1f} MiB"


def _largest(store: StoreInfo) -> int:
    return max((pool.capacity_bytes for it in store.volumes for pool in it.pools), default=0)


def _stored(whole: PreparedPut) -> dict[Held, int]:
    """The bytes of each tensor's elements in the store."""
    schema = whole.plan.layout.schema
    return {
        each: schema.forms[schema.entries[name].form].element_bytes
        for name, each in whole.plan.held.items()
    }


def _shares(whole: PreparedPut, most_bytes: int, uncut_bytes: int) -> Iterator[dict[str, Held]]:
    """Tied entries get the same boxes, and so stay tied."""
    held = whole.plan.held
    shares: list[dict[Held, list[tuple[Part, int]]]] = []
    room = 0
    for each, element_bytes in _stored(whole).items():
        geometry, addresses = each
        for part, address in zip(geometry.parts, addresses, strict=True):
            is_cut = math.prod(part.box.sizes) * element_bytes > uncut_bytes
            most_elements = (most_bytes if is_cut else uncut_bytes) // element_bytes
            for slab in _slabs(part, address, most_elements):
                nbytes = math.prod(slab[0].box.sizes) * element_bytes
                if nbytes > room or not shares:
                    shares.append({})
                    room = most_bytes
                shares[-1].setdefault(each, []).append(slab)
                room -= nbytes
    for share in shares:
        cut: dict[Held, Held] = {}
        for each in held.values():
            slabs = share.get(each, [])
            geometry = each[0]._replace(parts=tuple(part for part, _ in slabs))
            cut[each] = geometry, tuple(address for _, address in slabs)
        yield {name: cut[each] for name, each in held.items()}


def _slabs(part: Part, address: int, most_elements: int) -> Iterator[tuple[Part, int]]:
    """It depends on the box alone, so that ranks which share one cut it alike."""
    offsets, sizes = part.box
    if math.prod(sizes) <= most_elements:
        yield part, address
        return
    axis = next(axis for axis, size in enumerate(sizes) if size > 1)
    step = max(1, most_elements // math.prod(sizes[axis + 1 :]))
    for start in range(0, sizes[axis], step):
        box = Box(
            (*offsets[:axis], offsets[axis] + start, *offsets[axis + 1 :]),
            (*sizes[:axis], min(step, sizes[axis] - start), *sizes[axis + 1 :]),
        )
        yield from _slabs(
            part._replace(box=box), address + start * part.strides[axis], most_elements
        )
