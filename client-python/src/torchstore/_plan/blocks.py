"""Block FP8 in a plan: the entries that hold the scales, and the shards that a reader may take."""

import json
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from torchstore._copy import fp8, raw
from torchstore._copy.families import Addresses
from torchstore._copy.fp8 import SIDE, Matrix
from torchstore._errors import InvalidInput, quoted
from torchstore._layout import Box, Schema
from torchstore._values.holdings import Geometry, Held, Part
from torchstore._values.tree import ENTRY, Tree, label

SCALE = "_scale_inv"
_MARK = "block_fp8"


def _down(n: int) -> int:
    return n // SIDE


def _up(n: int) -> int:
    return -(-n // SIDE)


def _blocks(box: Box, first: Any) -> Box:
    """By `_down` those that it touches, and by `_up` those whose first element it has."""
    offsets = tuple(map(first, box.offsets))
    return Box(offsets, tuple(_up(a + n) - b for a, n, b in zip(*box, offsets, strict=True)))


def cut_edges(box: Box, shape: tuple[int, ...]) -> list[tuple[int, int]]:
    """Each dimension and end, 0 or -1, at which it cuts through blocks."""
    ends = [
        (d, end, start - end * size)
        for d, (start, size) in enumerate(zip(*box, strict=True))
        for end in (0, -1)
    ]
    return [(d, end) for d, end, at in ends if at % SIDE and at != shape[d]]


class Scaled:
    """A value with an entry for each quantized one's scales, whose memory it owns."""

    def __init__(self, tree: Tree, held: Mapping[str, Held], names: Iterable[str]) -> None:
        self.tree, self.held = tree.outline(), dict(held)
        self.tree.attachment = json.dumps(
            json.loads(tree.attachment or "{}") | {_MARK: SIDE}
        ).encode()
        sources = {name: held[name] for name in names}
        counts: dict[int, int] = {}
        for part in (part for geometry, _ in set(sources.values()) for part in geometry.parts):
            counts[part.device] = counts.get(part.device, 0) + math.prod(
                _blocks(part.box, _down).sizes
            )
        with torch.inference_mode(False):
            self._free = {
                device: torch.zeros(2, count, dtype=torch.float32, device=raw.torch_device(device))
                for device, count in counts.items()
            }
        self._memory = [(each.data_ptr(), each.nbytes) for each in self._free.values()]
        made = {each: self._scales_of(each) for each in dict.fromkeys(sources.values())}
        self.matrices = {name: made[each][0] for name, each in sources.items()}
        """One for each of an entry's parts."""
        nodes = dict(zip(tree.entries, (it for it in tree.nodes if it[2] == ENTRY), strict=True))
        for name, each in sources.items():
            parent, key, _ = nodes[name]
            if name + SCALE in tree.entries or not isinstance(key, str):
                raise InvalidInput(
                    f"the scales of {label(name)} cannot be named {quoted(name + SCALE)}"
                )
            self.tree.nodes.append((parent, key + SCALE, ENTRY))
            self.tree.entries[name + SCALE], self.held[name + SCALE] = None, made[each][1]

    def are_scales(self, addresses: Addresses) -> npt.NDArray[np.bool_]:
        found = np.zeros(len(addresses), np.bool_)
        for start, nbytes in self._memory:
            found |= (start <= addresses) & (addresses < start + nbytes)
        return found

    def _scales_of(self, held: Held) -> tuple[list[Matrix], Held]:
        """Where shards share a block, the one with its first element stores the scale."""
        geometry, matrices, parts, addresses = held[0], [], [], []
        for part, address in zip(geometry.parts, held[1], strict=True):
            touched, own = _blocks(part.box, _down), _blocks(part.box, _up)
            free, count = self._free[part.device], math.prod(touched.sizes)
            (floors, scales), self._free[part.device] = (
                free[:, :count].unflatten(1, touched.sizes),
                free[:, count:],
            )
            matrices.append(
                Matrix(
                    geometry.dtype, part.device, address, part.strides, *part.box, floors, scales
                )
            )
            if all(own.sizes):
                strides = 4 * touched.sizes[1], 4
                parts.append(Part(own, strides, part.device))
                addresses.append(scales.data_ptr() + touched.bytes_to(own, strides))
        shape = tuple(map(_up, geometry.shape))
        return matrices, (Geometry(torch.float32, shape, tuple(parts)), tuple(addresses))


def is_quantized(schema: Schema) -> bool:
    """By a writer of ours. Other float8 entries may have their scales in any layout."""
    with suppress(ValueError, TypeError):  # An attachment may be any text.
        return _MARK in json.loads(schema.attachment)
    return False


def check_shards(held: Mapping[str, Held]) -> None:
    """A shard must have whole blocks and their scales, unless it has all the scales."""
    for name, (geometry, _) in held.items():
        if geometry.dtype != fp8.DTYPE or len(geometry.shape) != 2:
            continue
        scales = held.get(name + SCALE)
        boxes = [part.box for part in scales[0].parts] if scales else []
        if scales and Box.whole(scales[0].shape) in boxes:
            continue
        for box, _, _ in geometry.parts:
            where = (
                f"the shard of {label(name)} at {list(box.offsets)}, of shape {list(box.sizes)},"
            )
            if cut_edges(box, geometry.shape):
                raise InvalidInput(
                    f"{where} cuts through a block of {SIDE} x {SIDE} that has one scale. Shard it "
                    f"at multiples of {SIDE}, or load all of its scales with it."
                )
            needed = _blocks(box, _down)
            if scales and not any(needed.overlap(each) == needed for each in boxes):
                raise InvalidInput(
                    f"{where} needs the scales at {list(needed.offsets)}, of shape "
                    f"{list(needed.sizes)}, and the destination has others"
                )
