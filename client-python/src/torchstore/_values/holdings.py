"""The boxes that a caller's tensors hold, and where they lie in memory."""

import copy
import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from torchstore import _limits
from torchstore._errors import InvalidInput, quoted
from torchstore._layout import Box
from torchstore._lru import Lru
from torchstore._values import dtensor, wrappers
from torchstore._values.fingerprint import Fingerprint, is_reliable
from torchstore._values.shards import LocalShard, LocalShards
from torchstore._values.signature import signature_of
from torchstore._values.tree import TENSOR_TYPES, label


class Part(NamedTuple):
    box: Box
    strides: tuple[int, ...]
    """In bytes."""
    device: int


class Geometry(NamedTuple):
    """All about an entry but its addresses. Most entries of a model share theirs with others."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    parts: tuple[Part, ...]


Held = tuple[Geometry, tuple[int, ...]]
"""With the address of each part."""

_FEWEST_TO_REMEMBER = 16
_REMEMBERED_ENTRY_BYTES = 500
# Enough to tell two models apart. To hash all would take as long as to read them.
_NAMING_BYTES = 4096
_remembered: Lru[tuple[object, dict[str, Held]]] = Lru(
    8, lambda known: _REMEMBERED_ENTRY_BYTES * len(known[1])
)


class Holdings:
    """Checks the tensors among some entries. It keeps them alive; `by_name` alone does not.

    Entries that lie as recent ones did share their `by_name`, which nobody may change. Without
    `recurs` they are not expected again, and are neither looked up nor remembered.
    """

    def __init__(self, entries: Mapping[str, object], writable: bool, recurs: bool = True) -> None:
        self._writable = writable
        self.by_name: dict[str, Held] = {}
        self.tensors: list[torch.Tensor] = []
        self.dtensors: list[Any] = []
        self.wrappers: list[Any] = []
        """The other tensors that have some of `tensors` within them."""
        self.has_copies = False
        signature = (
            signature_of(entries) if recurs and len(entries) >= _FEWEST_TO_REMEMBER else None
        )
        name = signature and (writable, len(entries), signature.places[:_NAMING_BYTES])
        known = _remembered.get(name)
        if signature and known and known[0] == (signature.places, signature.marks):
            self.by_name, self.tensors, self.dtensors = (
                known[1],
                signature.tensors,
                signature.dtensors,
            )
            return
        self._hold_each(entries)
        if signature and not self.has_copies:
            _remembered.put(name, ((signature.places, signature.marks), self.by_name))

    @property
    def is_watchable(self) -> bool:
        """Whether the entries lie as they did for as long as `tensors` and `dtensors` do."""
        return not (self.has_copies or self.wrappers)

    def over(self, tensors: list[torch.Tensor], dtensors: list[Any]) -> "Holdings":
        """The same, for one who lets go of the tensors between calls and has found them unmoved."""
        twin = copy.copy(self)
        twin.tensors, twin.dtensors = tensors, dtensors
        return twin

    def named(self, by_name: dict[str, Held]) -> "Holdings":
        """The same tensors, cut into other entries."""
        twin = copy.copy(self)
        twin.by_name = by_name
        return twin

    def _hold_each(self, entries: Mapping[str, object]) -> None:
        for name, value in entries.items():
            if isinstance(value, TENSOR_TYPES):
                try:
                    self.by_name[name] = self._hold(value)
                except InvalidInput as error:
                    raise InvalidInput(f"{label(name)}: {error}") from None

    @property
    def has_fingerprint(self) -> bool:
        """Whether `fingerprint` costs nothing more."""
        return "fingerprint" in vars(self)

    @functools.cached_property
    def fingerprint(self) -> Fingerprint | None:
        """How the tensors lie at its first use, where a move can be told."""
        return Fingerprint(self.tensors) if is_reliable() else None

    def _hold(self, value: torch.Tensor | LocalShard | LocalShards) -> Held:
        if not isinstance(value, torch.Tensor):
            return self._hold_shards([value] if isinstance(value, LocalShard) else value.shards)
        if type(value) not in wrappers.PLAIN:
            if dtensor.is_dtensor(value):
                return self._hold_dtensor(value)
            if dtensor.is_sharded_tensor(value):
                return self._hold_sharded(value)
        geometry, address = self._hold_plain(value)
        return geometry, (address,) if geometry.parts else ()

    def _hold_plain(self, tensor: torch.Tensor) -> tuple[Geometry, int]:
        if type(tensor) not in wrappers.PLAIN:
            tensor = self._undressed(tensor)
        if (
            tensor.layout is not torch.strided
            or tensor.is_nested
            or tensor.is_quantized
            or not (tensor.is_cpu or tensor.is_cuda)
            or torch.nn.parameter.is_lazy(tensor)
        ):
            raise InvalidInput(f"it is {_unusable(tensor)}")
        if tensor.is_conj() or tensor.is_neg():
            if self._writable:
                raise InvalidInput("a conjugate or negative view cannot be a destination")
            tensor = tensor.detach().resolve_conj().resolve_neg()
            self.has_copies = True
        geometry, reach, repeats = _plain(
            tensor.dtype, tensor.shape, tensor.stride(), tensor.get_device()
        )
        if repeats and self._writable:
            raise InvalidInput(
                "its elements share memory, as after expand(), so it cannot be filled"
            )
        self.tensors.append(tensor)
        return geometry, _address(tensor, reach) if reach else 0

    def _undressed(self, tensor: torch.Tensor) -> torch.Tensor:
        inner = wrappers.undressed(tensor)
        if wrappers.is_wrapper(inner) or dtensor.is_dtensor(inner):
            raise InvalidInput(
                f"it is not known how the parts of a {type(tensor).__name__} are sharded: "
                "give each as a LocalShard"
            )
        if inner is not tensor:
            self.wrappers.append(tensor)
        return inner

    def _hold_sharded(self, value: Any) -> Held:
        self.wrappers.append(value)
        shape = tuple(value.size())
        shards = [
            LocalShard(each.tensor, each.metadata.shard_offsets, shape)
            for each in value.local_shards()
        ]
        if not shards:
            return Geometry(value.dtype, shape, ()), ()
        return self._hold_shards(shards)

    def _hold_dtensor(self, value: Any) -> Held:
        share = dtensor.share_of(value)
        self.dtensors.append(value)
        local, address = self._hold_plain(value._local_tensor)
        geometry, shifts = _of_share(value.dtype, tuple(value.shape), share, local)
        return geometry, tuple(address + shift for shift in shifts)

    def _hold_shards(self, shards: Sequence[LocalShard]) -> Held:
        kinds, parts, addresses = set(), [], []
        for shard in shards:
            tensor = shard.tensor if isinstance(shard, LocalShard) else None
            if not isinstance(tensor, torch.Tensor) or dtensor.is_dtensor(tensor):
                raise InvalidInput("each shard must be a LocalShard of a plain tensor")
            local, address = self._hold_plain(tensor)
            box, shape = checked_box(shard.offsets, local.shape, shard.global_shape, local.dtype)
            kinds.add((local.dtype, shape))
            for part in local.parts:
                parts.append(Part(box, part.strides, part.device))
                addresses.append(address)
        if len(kinds) != 1:
            raise InvalidInput(
                f"its shards must have one dtype and global shape, not {list(kinds)}"
            )
        return _shared(Geometry(*kinds.pop(), tuple(parts))), tuple(addresses)


def checked_box(
    offsets: Any, sizes: Any, global_shape: Any, dtype: torch.dtype
) -> tuple[Box, tuple[int, ...]]:
    try:
        starts, lengths, shape = (
            tuple(map(operator.index, x)) for x in (offsets, sizes, global_shape)
        )
    except TypeError:
        raise InvalidInput(
            "offsets and shapes must be sequences of integers, not "
            + quoted((offsets, sizes, global_shape))
        ) from None
    if not len(starts) == len(lengths) == len(shape) or not all(
        start >= 0 and length >= 0 and (start + length <= size or length == 0 <= size)
        for start, length, size in zip(starts, lengths, shape, strict=True)
    ):
        raise InvalidInput(
            f"the box of shape {list(lengths)} at {list(starts)} is out of bounds of {list(shape)}"
        )
    if math.prod(max(size, 1) for size in shape) * dtype.itemsize > _limits.PIECE_BYTES:
        raise InvalidInput(f"the shape {list(shape)} is above the limit of 1 PiB")
    return Box(starts, lengths), shape


def _unusable(tensor: torch.Tensor) -> str:
    if tensor.is_meta or torch.nn.parameter.is_lazy(tensor):
        return "a meta or uninitialized tensor, which has no data"
    if tensor.is_nested:
        return "a nested tensor: store its parts"
    if tensor.is_quantized:
        return "a quantized tensor: store its int_repr() and its scales"
    if tensor.layout is not torch.strided:
        return f"a sparse or opaque tensor ({tensor.layout}): call to_dense() first"
    return f"on {tensor.device}, and only CPU and CUDA tensors are supported"


def _address(tensor: torch.Tensor, reach: int) -> int:
    try:
        storage = tensor.untyped_storage()
        address, start = tensor.data_ptr(), storage.data_ptr()
    except RuntimeError:
        address = start = 0
    if not start or address + reach > start + storage.nbytes():
        raise InvalidInput(
            f"the {type(tensor).__name__} has no memory: it was freed, or wraps others and has no "
            "__tensor_flatten__"
        )
    return address


@functools.lru_cache(maxsize=4096)
def _plain(
    dtype: torch.dtype, size: torch.Size, steps: tuple[int, ...], device: int
) -> tuple[Geometry, int, bool]:
    """Also the bytes that the tensor reaches, and whether an element of it repeats."""
    box, shape = checked_box((0,) * len(size), size, size, dtype)
    if 0 in shape:
        return Geometry(dtype, shape, ()), 0, False
    strides = tuple(step * dtype.itemsize for step in steps)
    dims = list(zip(shape, strides, strict=True))
    reach = sum((length - 1) * stride for length, stride in dims) + dtype.itemsize
    repeats = reach < math.prod(shape) * dtype.itemsize or any(n > 1 and not s for n, s in dims)
    return Geometry(dtype, shape, (Part(box, strides, device),)), reach, repeats


@functools.lru_cache(maxsize=4096)
def _of_share(
    dtype: torch.dtype, shape: tuple[int, ...], share: tuple[dtensor.Block, ...], local: Geometry
) -> tuple[Geometry, tuple[int, ...]]:
    """Also how far each part lies from the start of the local tensor."""
    if local.parts and local.dtype != dtype:
        raise InvalidInput(f"it is {dtype}, but its local tensor is {local.dtype}")
    blocks = [(block, whole) for block in share for whole in local.parts]
    parts = tuple(whole._replace(box=Box(block.offsets, block.sizes)) for block, whole in blocks)
    shifts = tuple(
        sum(map(operator.mul, block.local_offsets, whole.strides)) for block, whole in blocks
    )
    return Geometry(dtype, shape, parts), shifts


@functools.lru_cache(maxsize=4096)
def _shared(geometry: Geometry) -> Geometry:
    return geometry
