"""Some boxes of a version, brought as near as they can be before a destination is touched."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from torchstore._call import Call
from torchstore._copy.families import HOST, dense_strides
from torchstore._layout import Box
from torchstore._limits import BATCH_BYTES
from torchstore._plan.contents import Contents
from torchstore._plan.read import ReadItem, ReadPlan
from torchstore._read.snapshot import Snapshot


class Slice(NamedTuple):
    entry: str
    box: Box


Placed = Sequence[tuple[Slice, torch.Tensor]]


def _plan(contents: Contents, placed: Placed) -> ReadPlan:
    return ReadPlan(contents, [ReadItem.into(tensor, *each) for each, tensor in placed])


class Slices:
    """For versions with these contents, one at a time. It keeps the tensors that it fills.

    What lies on this node is only leased. From anywhere else all is copied to host memory, which
    is kept for the next version, so that neither the network nor the store can fail a write.
    """

    def __init__(
        self, contents: Contents, in_place: Placed, loose: Sequence[Slice], device: torch.device
    ) -> None:
        self.contents = contents
        self._in_place = in_place
        self._in_place_plan = _plan(contents, in_place)
        self._device = device
        self._loose: dict[str, list[Slice]] = {}
        for each in loose:
            self._loose.setdefault(each.entry, []).append(each)
        self.has_loose = bool(loose)
        self._all = list(dict.fromkeys([*(each for each, _ in in_place), *loose]))
        self._wanted = ReadPlan(contents, list(map(self._nowhere, self._all)))
        self._staging: tuple[dict[Slice, torch.Tensor], ReadPlan] | None = None
        self._snapshot: Snapshot | None = None
        """None if the version is staged."""

    def _nowhere(self, each: Slice) -> ReadItem:
        dtype = self.contents.forms[each.entry].dtype
        return ReadItem(*each, dtype, dense_strides(each.box.sizes, dtype.itemsize), HOST, 0)

    def fetch(self, snapshot: Snapshot, call: Call) -> None:
        if snapshot.lease(self._wanted, call):
            snapshot.prepare(self._in_place_plan, call)
            self._snapshot = snapshot
            return
        if self._staging is None:
            pinned, forms = self._device.type == "cuda", self.contents.forms
            staged = {
                each: torch.empty(
                    each.box.sizes, dtype=forms[each.entry].dtype, device="cpu", pin_memory=pinned
                )
                for each in self._all
            }
            self._staging = staged, _plan(self.contents, list(staged.items()))
        self._snapshot = None
        snapshot.prepare(self._staging[1], call)(call)
        snapshot.release()

    def _fill(self, placed: Placed, plan: ReadPlan | None, call: Call) -> None:
        if self._snapshot:
            self._snapshot.prepare(plan or _plan(self.contents, placed), call)(call)
        elif placed and self._staging:
            sources = [self._staging[0][each] for each, _ in placed]
            torch._foreach_copy_([tensor for _, tensor in placed], sources, non_blocking=True)
            if self._device.type == "cuda":
                torch.cuda.current_stream(self._device).synchronize()

    def fill_in_place(self, call: Call) -> None:
        self._fill(self._in_place, self._in_place_plan, call)

    def loose(self, call: Call) -> Iterator[tuple[str, torch.Tensor]]:
        """A new tensor of each loose entry's whole shape, in which only its slices have values."""
        batch: dict[str, torch.Tensor] = {}
        nbytes = 0
        for count, name in enumerate(self._loose, start=1):
            form = self.contents.forms[name]
            batch[name] = torch.empty(form.shape, dtype=form.dtype, device=self._device)
            nbytes += form.nbytes
            if nbytes >= BATCH_BYTES or count == len(self._loose):
                slices = (each for entry in batch for each in self._loose[entry])
                self._fill([(it, batch[it.entry][it.box.slices]) for it in slices], None, call)
                yield from batch.items()
                batch, nbytes = {}, 0
