"""Some boxes of a version, brought as near as they can be before a destination is touched."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from torchstore._call import Call
from torchstore._copy.families import HOST, CopyFamily, PieceCopies, Side, Span, dense_strides
from torchstore._copy.programs import Programs
from torchstore._layout import Box
from torchstore._limits import BATCH_BYTES
from torchstore._plan.contents import Contents
from torchstore._plan.read import ReadItem, ReadPlan
from torchstore._read.deltas.reader import Deltas
from torchstore._read.snapshot import Snapshot
from torchstore._transports.base import Copy
from torchstore._transports.mapped import InOrder


class Slice(NamedTuple):
    entry: str
    box: Box


Placed = Sequence[tuple[Slice, torch.Tensor]]


def _plan(contents: Contents, placed: Placed) -> ReadPlan:
    return ReadPlan(contents, [ReadItem.into(tensor, *each) for each, tensor in placed])


def _between(staged: Mapping[Slice, torch.Tensor], placed: Placed) -> PieceCopies:
    """Their stored side has addresses."""

    def side(tensor: torch.Tensor) -> Side:
        strides = tuple(step * tensor.itemsize for step in tensor.stride())
        return Side(tensor.dtype, strides, np.array([tensor.data_ptr()]))

    return PieceCopies(
        CopyFamily.make(it.shape, side(staged[each]), side(it), it.get_device())
        for each, it in placed
        if it.numel()
    )


def _on_this_host(by_piece: Mapping[int, PieceCopies], programs: Programs, call: Call) -> Copy:
    pieces = [(copies, (Span(0, 1 << 62),)) for copies in by_piece.values()]
    devices = {device for copies in by_piece.values() for device in copies.devices}
    return InOrder([programs.mapped(pieces, device, True, False) for device in devices], ())


class Slices:
    """For versions with these contents, one at a time. It keeps the tensors that it fills.

    What lies on this node is only leased. From anywhere else all is copied to host memory, which
    is kept for the next version, so that neither the network nor the store can fail a write.
    """

    def __init__(
        self,
        contents: Contents,
        in_place: Placed,
        loose: Sequence[Slice],
        device: torch.device,
    ) -> None:
        self._deltas = Deltas()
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
        self._from_staging = PieceCopies([])
        self._programs = Programs()
        self._snapshot: Snapshot | None = None
        """None if the version is staged."""
        self._copy: Copy | None = None

    def _nowhere(self, each: Slice) -> ReadItem:
        dtype = self.contents.forms[each.entry].dtype
        return ReadItem(*each, dtype, dense_strides(each.box.sizes, dtype.itemsize), HOST, 0)

    def fetch(self, snapshot: Snapshot, call: Call, compares: bool) -> None:
        """One that `compares` reads the tensors, so that a GPU's take only what has changed."""
        if snapshot.lease(self._wanted, call):
            if compares:
                self._deltas.stage(snapshot, self._in_place_plan, call)
            self._snapshot = snapshot
            self._copy = self._deltas.prepare(snapshot, self._in_place_plan, call)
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
            self._from_staging = _between(staged, self._in_place)
        self._snapshot = None
        self._deltas.prepare(snapshot, self._staging[1], call)(call)
        snapshot.release()
        by_piece, collector = {0: self._from_staging}, snapshot.connection.reports_to
        self._copy = _on_this_host(by_piece, self._programs, call)
        if compares and self._in_place:
            self._copy = self._deltas.gpu.stage(
                by_piece, _on_this_host, self._copy, collector, call
            )

    def _fill(self, placed: Placed, call: Call) -> None:
        if self._snapshot:
            self._snapshot.prepare(_plan(self.contents, placed), call)(call)
        elif self._staging:
            _on_this_host({0: _between(self._staging[0], placed)}, Programs(), call)(call)

    def fill_in_place(self, call: Call) -> None:
        """Once for each fetch."""
        copy, self._copy = self._copy, None
        assert copy, "nothing has been fetched"
        copy(call)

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
                self._fill([(it, batch[it.entry][it.box.slices]) for it in slices], call)
                yield from batch.items()
                batch, nbytes = {}, 0
