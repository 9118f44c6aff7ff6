"""Tells whether a put's tensors have changed since it began."""

import ctypes
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from torchstore._copy.checksum import Sums
from torchstore._copy.plan import Addresses
from torchstore._values import dtensor, optimizers
from torchstore._values.holdings import Holdings
from torchstore._values.imprint import Imprint
from torchstore._values.tree import label
from torchstore._write.outgoing import Outgoing
from torchstore._write.probes import Probes

_VERSION = operator.attrgetter("_version")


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


class Guard:
    """Looks at version counters, optimizers' steps, and the bytes that `Probes` chooses.

    With an `imprint`, which must match now, it reads counters faster. It keeps the tensors alive.
    """

    def __init__(
        self,
        holdings: Holdings,
        outgoing: Outgoing,
        imprint: Imprint | None,
        began: optimizers.Moment,
    ) -> None:
        self._tensors, self._outer = holdings.tensors, holdings.dtensors
        if holdings.wrappers:  # A ShardedTensor has no counter but those of its shards.
            self._outer = self._outer + list(
                itertools.filterfalse(dtensor.is_sharded_tensor, holdings.wrappers)
            )
        self._outgoing = outgoing
        self._imprint = imprint
        self._began = began
        self._uncounted: list[torch.Tensor] = []
        self._early: Sums | None = None
        self._runs = outgoing.small_runs
        if self._runs is not None:
            self._bytes = [ctypes.string_at(address, nbytes) for _, address, nbytes in self._runs]
            return
        self._versions = self._read_versions()
        self._outer_versions = _versions(self._outer)
        if not (imprint.are_counted if imprint else -1 not in self._versions):
            self._uncounted = [each for each in self._tensors if each.is_inference()]
        self._sums = self._probes().checksummer.start()

    def _probes(self) -> Probes:
        return self._outgoing.probes(self._tensors, self._uncounted)

    def _read_versions(self) -> Addresses:
        return self._imprint.versions() if self._imprint else np.array(_versions(self._tensors))

    def settle(self) -> None:
        """Lets `change` be asked on other CUDA streams."""
        if self._runs is None:
            self._sums.by_run()

    def look_now(self) -> None:
        """Follows a copy that is queued on a GPU, so that `change` need not wait for another."""
        if self._runs is None:
            self._early = self._probes().checksummer.start()

    def move(self) -> str:
        """Says which entry has lost its memory, if any. During a copy, its bytes show that."""
        if self._imprint and self._imprint.matches():
            return ""
        if self._imprint and self._runs is None:
            # A counter may have gone with its tensor's other objects, so each is asked from now on.
            before = dict(zip(self._imprint.ids, self._versions.tolist(), strict=True))
            self._versions = np.array([before[id(each)] for each in self._tensors])
        self._imprint = None
        name = self._probes().name_outside(self._tensors)
        return "" if name is None else f"{label(name)} was moved or freed"

    def change(self, reads_gpu: bool = True, beside: bool = False) -> str:
        """What has happened to their values, or nothing. `beside` is as for a `Checksummer`."""
        if (stepped := self._began.trained_since()) and (
            name := self._probes().name_within(_innermost(stepped), unless_whole=False)
        ) is not None:
            return f"an optimizer stepped {label(name)}"
        name = self._changed(reads_gpu, beside) if self._runs is None else self._changed_run()
        return "" if name is None else f"{label(name)} was changed in place"

    def _changed_run(self) -> str | None:
        for (name, address, nbytes), before in zip(self._runs or (), self._bytes, strict=True):
            if ctypes.string_at(address, nbytes) != before:
                return name
        return None

    def _changed(self, reads_gpu: bool, beside: bool) -> str | None:
        probes = self._probes()
        if (written := self._written()) and (
            name := probes.name_within(_innermost(written), unless_whole=True)
        ) is not None:
            return name
        if probes.checksummer.reads_gpu and not reads_gpu:
            return None
        now = self._early or probes.checksummer.start(beside)
        if now.by_run() == self._sums.by_run():
            return None
        return probes.first(now.by_box() != self._sums.by_box())

    def _written(self) -> list[torch.Tensor]:
        """Those whose counters have moved on."""
        written = []
        if (now := self._read_versions()).tobytes() != self._versions.tobytes():
            ids = self._imprint.ids if self._imprint else map(id, self._tensors)
            changed = set(itertools.compress(ids, now != self._versions))
            written = [each for each in self._tensors if id(each) in changed]
        if self._outer:
            triples = zip(self._outer, _versions(self._outer), self._outer_versions, strict=True)
            written += [each for each, new, old in triples if new != old]
        return written
