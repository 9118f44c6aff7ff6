"""Tells whether a put's tensors have changed since it began."""

import ctypes
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from torchstore._copy.checksum import Sums
from torchstore._copy.families import Addresses
from torchstore._values import dtensor, optimizers
from torchstore._values.fingerprint import Fingerprint
from torchstore._values.holdings import Holdings
from torchstore._values.tree import label
from torchstore._write.prepared import PreparedPut
from torchstore._write.probes import Probes

_VERSION = operator.attrgetter("_version")
_IS_CUDA = operator.attrgetter("is_cuda")
# The caller of a background put waits while these are read.
_WHOLE_ON_HOST_BYTES = 64 << 20


def _versions(tensors: Sequence[torch.Tensor]) -> list[int]:
    """An inference tensor has none."""
    try:
        return list(map(_VERSION, tensors))
    except RuntimeError:
        return [-1 if each.is_inference() else each._version for each in tensors]


def _innermost(tensors: Iterable[Any]) -> Iterator[torch.Tensor]:
    for tensor in tensors:
        if dtensor.is_sharded_tensor(tensor):
            yield from (shard.tensor for shard in tensor.local_shards())
        elif hasattr(tensor, "__tensor_flatten__"):
            yield from _innermost(getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        elif isinstance(tensor, torch.Tensor):
            yield tensor


class _SmallCopy:
    """The bytes themselves, which cost less to keep than to plan a look at."""

    def __init__(self, runs: list[tuple[str, int, int]]) -> None:
        self._runs = runs
        self._bytes = [ctypes.string_at(address, nbytes) for _, address, nbytes in runs]

    def changed(self) -> str | None:
        for (name, address, nbytes), before in zip(self._runs, self._bytes, strict=True):
            if ctypes.string_at(address, nbytes) != before:
                return name
        return None


class _Readings:
    """The tensors' version counters, and the checksums of the bytes that `Probes` chooses."""

    def __init__(
        self,
        holdings: Holdings,
        prepared: PreparedPut,
        fingerprint: Fingerprint | None,
        in_background: bool,
    ) -> None:
        self._tensors, self._fingerprint = holdings.tensors, fingerprint
        # A ShardedTensor has no counter but those of its shards.
        wrappers = itertools.filterfalse(dtensor.is_sharded_tensor, holdings.wrappers)
        self._outer = [*holdings.dtensors, *wrappers]
        self._versions, self._outer_versions = self._read_versions(), _versions(self._outer)
        are_counted = fingerprint.are_counted if fingerprint else -1 not in self._versions
        uncounted = [] if are_counted else [each for each in self._tensors if each.is_inference()]
        if in_background:
            on_host = list(itertools.filterfalse(_IS_CUDA, self._tensors))
            is_quick = sum(each.nbytes for each in on_host) <= _WHOLE_ON_HOST_BYTES
            uncounted += self._tensors if is_quick else filter(_IS_CUDA, self._tensors)
        self.probes = prepared.probes(self._tensors, uncounted)
        self.sums = self.probes.checksummer.start()
        self.early: Sums | None = None

    def _read_versions(self) -> Addresses:
        fingerprint = self._fingerprint
        return fingerprint.versions() if fingerprint else np.array(_versions(self._tensors))

    def drop_fingerprint(self) -> None:
        """A counter may have gone with its tensor's other objects, so each is asked from now on."""
        if self._fingerprint:
            before = dict(zip(self._fingerprint.ids, self._versions.tolist(), strict=True))
            self._versions = np.array([before[id(each)] for each in self._tensors])
            self._fingerprint = None

    def changed(self, reads_gpu: bool, beside: bool) -> str | None:
        probes = self.probes
        if (written := self._written()) and (
            name := probes.name_within(_innermost(written), unless_whole=True)
        ) is not None:
            return name
        if probes.checksummer.reads_gpu and not reads_gpu:
            return None
        now = self.early or probes.checksummer.start(beside)
        if now.by_run() == self.sums.by_run():
            return None
        return probes.first(now.by_box() != self.sums.by_box())

    def _written(self) -> list[torch.Tensor]:
        """Those whose counters have moved on."""
        written = []
        if (now := self._read_versions()).tobytes() != self._versions.tobytes():
            ids = self._fingerprint.ids if self._fingerprint else map(id, self._tensors)
            changed = set(itertools.compress(ids, now != self._versions))
            written = [each for each in self._tensors if id(each) in changed]
        if self._outer:
            triples = zip(self._outer, _versions(self._outer), self._outer_versions, strict=True)
            written += [each for each, new, old in triples if new != old]
        return written


class Guard:
    """Made on the caller's thread, from when an optimizer's step counts. It keeps tensors alive."""

    def __init__(self, made: optimizers.Moment | None = None) -> None:
        self._made = made or optimizers.Moment()
        self._small: _SmallCopy | None = None
        self._readings: _Readings | None = None

    def begin(
        self, holdings: Holdings, prepared: PreparedPut, lasts: bool, in_background: bool = False
    ) -> None:
        """Notes how the tensors are. One that `lasts` beyond its call can also be asked `move`."""
        self._tensors, self._prepared = holdings.tensors, prepared
        self._fingerprint = holdings.fingerprint if lasts or holdings.has_fingerprint else None
        if prepared.small_runs is None:
            self._readings = _Readings(holdings, prepared, self._fingerprint, in_background)
        else:
            self._small = _SmallCopy(prepared.small_runs)

    def _probes(self) -> Probes:
        return self._readings.probes if self._readings else self._prepared.probes(self._tensors, [])

    def settle(self) -> None:
        """Lets `change` be asked on other CUDA streams."""
        if self._readings:
            self._readings.sums.by_run()

    def look_now(self) -> None:
        """Follows a copy that is queued on a GPU, so that `change` need not wait for another."""
        if self._readings:
            self._readings.early = self._readings.probes.checksummer.start()

    def move(self) -> str:
        """Says which entry has lost its memory, if any. During a copy, its bytes show that."""
        if self._fingerprint and self._fingerprint.matches():
            return ""
        self._fingerprint = None
        if self._readings:
            self._readings.drop_fingerprint()
        name = self._probes().name_outside(self._tensors)
        return "" if name is None else f"{label(name)} was moved or freed"

    def change(self, reads_gpu: bool = True, beside: bool = False) -> str:
        """What has happened to their values, or nothing. `beside` is as for a `Checksummer`."""
        if (stepped := self._made.trained_since()) and (
            name := self._probes().name_within(_innermost(stepped), unless_whole=False)
        ) is not None:
            return f"an optimizer stepped {label(name)}"
        if self._readings:
            name = self._readings.changed(reads_gpu, beside)
        else:
            assert self._small, "it has not begun"
            name = self._small.changed()
        return "" if name is None else f"{label(name)} was changed in place"
