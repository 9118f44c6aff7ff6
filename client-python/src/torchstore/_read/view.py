"""One version as tensors over the volume's own memory."""

import functools
import math
from typing import Any

import torch

from torchstore import _limits
from torchstore._call import Call, Work
from torchstore._copy.families import dense_strides
from torchstore._errors import quoted
from torchstore._layout import Box, Form
from torchstore._net import directory
from torchstore._read import targets
from torchstore._read.get import Get
from torchstore._read.snapshot import Snapshot, reading
from torchstore._read.sources import Source
from torchstore._read.wanted import Wanted
from torchstore._transports.base import Window
from torchstore._values import tree
from torchstore._values.shards import LocalShard, LocalShards


class Viewing:
    """Owns the tensors that it handed out. Each lease lasts as long as any tensor over it."""

    def __init__(self) -> None:
        self._tensors: list[torch.Tensor] = []
        self._gpus: set[torch.device] = set()
        self._windows: list[tuple[Source, Window]] = []

    def open(
        self, store_name: str, key: str, wanted: Wanted, timeout: _limits.Seconds | None
    ) -> Work[Any]:
        def work(call: Call) -> Any:
            connection = directory.connection(store_name)
            get = Get(connection, key, wanted)
            begin = functools.partial(self._build, call=call)
            snapshot, value = reading(
                connection, lambda: get.locate(call), begin, call, open_ended=True
            )
            snapshot.sources.forget()
            # What lies on a GPU is copied, and needs its lease only until that is done.
            _finish_kernels(self._gpus)
            self.check()
            self._windows = [(s, window) for s, window in self._windows if not s.grant.gpu]
            return value

        return Work(f"view {quoted(key)}", Call(timeout), work)

    def _build(self, snapshot: Snapshot, call: Call) -> Any:
        self.close()  # An earlier try may have been evicted half-way.
        contents = snapshot.contents
        snapshot.sources.before_release = functools.partial(_finish_kernels, self._gpus)
        snapshot.sources.needs_memory = True
        snapshot.lease_all(call)
        boxes: dict[str, list[tuple[Box, torch.Tensor]]] = {}
        for index, (layout, piece) in enumerate(
            zip(contents.layouts, snapshot.located.pieces, strict=True)
        ):
            if not piece.size_bytes:
                continue
            window = snapshot.window(index, call)
            self._windows.append((snapshot.sources.leased[index], window))
            places = layout.placement(piece.skipped).by_form
            for name, entry in layout.schema.entries.items():
                form = contents.forms[name]
                for box, offset, stride in () if form.is_object else places[entry.form]:
                    if box not in contents.shadowed(layout.schema, name):
                        data = window(
                            offset + entry.slot * stride, math.prod(box.sizes) * form.element_bytes
                        )
                        boxes.setdefault(name, []).append((box, self._typed(data, form, box)))
        values = snapshot.objects(
            [name for name, form in contents.forms.items() if form.is_object], call
        )
        values |= targets.new_tensors(contents, contents.forms.keys() - boxes.keys())
        for name, found in boxes.items():
            shards = [
                LocalShard(tensor, box.offsets, contents.forms[name].shape) for box, tensor in found
            ]
            values[name] = shards[0].tensor if len(shards) == 1 else LocalShards(shards)
        return tree.rebuild(contents.schemas, values)

    def _typed(self, data: torch.Tensor, form: Form, box: Box) -> torch.Tensor:
        """Not a view of `data`, whose memory it would keep alive even once emptied."""
        if data.is_cuda:
            self._gpus.add(data.device)
        with torch.inference_mode(False):
            tensor = torch.empty(0, dtype=form.dtype, device=data.device)
            self._tensors.append(
                tensor.set_(data.untyped_storage(), 0, box.sizes, dense_strides(box.sizes, 1))
            )
        return tensor

    def check(self) -> None:
        """Raises if a lease was ended, and the tensors may not have kept their values."""
        for source, _ in self._windows:
            source.lease.check_view(source.grant.piece)

    def close(self) -> None:
        """Empties the tensors, so that none can show another version's bytes later."""
        self._windows.clear()
        with torch.no_grad():
            while self._tensors:
                self._tensors.pop().set_()  # type: ignore[call-overload]


def _finish_kernels(gpus: set[torch.device]) -> None:
    """Work that reads the view may still be queued."""
    for device in gpus:
        torch.cuda.synchronize(device)
