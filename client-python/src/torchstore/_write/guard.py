"""Tells whether a put's tensors have changed since it began."""

import ctypes
import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from torchstore._copy.plan import HOST, dense_strides
from torchstore._values import optimizers
from torchstore._values.holdings import Held, Holdings
from torchstore._values.imprint import Imprint
from torchstore._values.tree import label
from torchstore._write.outgoing import Outgoing
from torchstore._write.probes import Probes

_SMALL_BYTES = 64 << 10
_LEAST_RUN_BYTES = 1 << 10
_VERSION = operator.attrgetter("_version")


def _versions(tensors: Sequence[torch.Tensor]) -> list[int]:
    """An inference tensor has none."""
    try:
        return list(map(_VERSION, tensors))
    except RuntimeError:
        return [-1 if each.is_inference() else each._version for each in tensors]


def _innermost(tensor: Any) -> list[torch.Tensor]:
    if hasattr(tensor, "local_shards"):
        return [shard.tensor for shard in tensor.local_shards()]
    if not hasattr(tensor, "__tensor_flatten__"):
        return [tensor]
    inner = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
    return [each for part in inner if isinstance(part, torch.Tensor) for each in _innermost(part)]


def _small_runs(held: Mapping[str, Held]) -> list[tuple[str, int, int]] | None:
    """Each part's entry, address and size, if all are dense, on the host, and small together."""
    runs, room = [], _SMALL_BYTES
    for name, (geometry, addresses) in held.items():
        size = geometry.dtype.itemsize
        for part, address in zip(geometry.parts, addresses, strict=True):
            nbytes = math.prod(part.box.sizes) * size
            room -= max(nbytes, _LEAST_RUN_BYTES)
            if room < 0 or (part.device, part.strides) != (
                HOST,
                dense_strides(part.box.sizes, size),
            ):
                return None
            runs.append((name, address, nbytes))
    return runs


class Guard:
    """Looks at version counters, optimizers' steps, and the bytes that `Probes` chooses.

    With an `imprint`, which must match now, it also sees tensors move, and reads faster. It keeps
    the tensors alive.
    """

    def __init__(
        self,
        holdings: Holdings,
        outgoing: Outgoing,
        imprint: Imprint | None,
        began: optimizers.Moment,
    ) -> None:
        self._tensors, self._outer = holdings.tensors, holdings.dtensors + holdings.wrappers
        self._outgoing = outgoing
        self._imprint = imprint
        self._began = began
        self._uncounted: list[torch.Tensor] = []
        # To keep a small value's bytes costs less than to plan a look at them.
        self._runs = _small_runs(holdings.by_name)
        if self._runs is not None:
            self._bytes = [ctypes.string_at(address, nbytes) for _, address, nbytes in self._runs]
            return
        self._versions = imprint.versions() if imprint else np.array(_versions(self._tensors))
        self._outer_versions = _versions(self._outer)
        if self._versions.min(initial=0) < 0:
            self._uncounted = [each for each in self._tensors if each.is_inference()]
        self._sums = functools.cache(self._probes.checksummer.start())

    @functools.cached_property
    def _probes(self) -> Probes:
        return self._outgoing.probes(self._tensors, self._uncounted)

    def settle(self) -> None:
        """Lets `change` be asked on other CUDA streams."""
        if self._runs is None:
            self._sums()

    def change(self, may_have_moved: bool, reads_gpu: bool = True) -> str:
        """What has happened to them, or nothing."""
        imprint = self._imprint
        in_place = imprint is not None and imprint.matches()
        if (
            not in_place
            and (imprint or may_have_moved)
            and (name := self._probes.name_outside(self._tensors)) is not None
        ):
            return f"{label(name)} was moved or freed"
        if (stepped := self._inner(list(self._began.trained_since()))) and (
            name := self._probes.name_within(stepped, unless_whole=False)
        ) is not None:
            return f"an optimizer stepped {label(name)}"
        name = self._changed_run() if self._runs is not None else self._changed(in_place, reads_gpu)
        return "" if name is None else f"{label(name)} was changed in place"

    def _changed_run(self) -> str | None:
        for (name, address, nbytes), before in zip(self._runs or (), self._bytes, strict=True):
            if ctypes.string_at(address, nbytes) != before:
                return name
        return None

    def _changed(self, in_place: bool, reads_gpu: bool) -> str | None:
        probes = self._probes
        if (written := self._written(in_place)) and (
            name := probes.name_within(written, unless_whole=True)
        ) is not None:
            return name
        if probes.checksummer.gpus and not reads_gpu:
            return None
        return probes.first(probes.checksummer.start()() != self._sums())

    @staticmethod
    def _inner(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        return [each for tensor in tensors for each in _innermost(tensor)]

    def _written(self, in_place: bool) -> list[torch.Tensor]:
        """Those whose counters have moved on."""
        imprint, tensors = self._imprint, self._tensors
        now = imprint.versions() if imprint and in_place else np.array(_versions(tensors))
        written = []
        if (imprint and not in_place) or not np.array_equal(now, self._versions):
            ids = imprint.ids if imprint else map(id, tensors)
            before = dict(zip(ids, self._versions.tolist(), strict=True))
            pairs = zip(tensors, _versions(tensors), strict=True)
            written = [each for each, version in pairs if version != before[id(each)]]
        if (outer := _versions(self._outer)) != self._outer_versions:
            triples = zip(self._outer, outer, self._outer_versions, strict=True)
            written += self._inner([each for each, new, old in triples if new != old])
        return written
