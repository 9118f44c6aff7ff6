"""Asks vLLM's own loaders which slices this rank takes, while the model has no data to lose.

`plan_loads` runs only within an update, which may already have spoiled the weights. So it is given
the model's tensors as they were created, on the meta device.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from vllm.distributed.weight_transfer.base import ParamMeta
from vllm.model_executor.model_loader import reload
from vllm.model_executor.model_loader.reload import layerwise, meta, sanitize

from torchstore._errors import InvalidInput, quoted
from torchstore._layout import Box, Form

_FLAGS = ("_ckpt_param_names", "_direct_reload_begun", "_loaded_params")


@dataclass(eq=False)
class Slot:
    """One of the model's tensors, and its `blank` in the checkpoint's layout."""

    real: torch.Tensor | None
    blank: torch.Tensor
    module: torch.nn.Module
    is_loaded: bool
    """False for a buffer, and for what vLLM derives from other tensors."""
    names: list[str] = field(default_factory=list)


class Write(NamedTuple):
    box: Box
    """Of an entry."""
    slot: Slot
    place: torch.Tensor
    """A view of the slot's blank."""


class Trace(NamedTuple):
    slots: list[Slot]
    writes: dict[str, list[Write]]
    """By entry. Those that this rank needs none of have none."""
    computed: list[str]
    """The entries that a loader does more with than to copy them."""
    touched: set[str] | None
    """The parameters that those go into, if the model says."""


def _storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


@contextmanager
def _blanked(model: Any) -> Iterator[list[Slot]]:
    slots: dict[object, Slot] = {}
    tables = [(t, dict(t)) for each in model.modules() for t in (each._parameters, each._buffers)]
    flags = {name: vars(model).pop(name) for name in _FLAGS if name in vars(model)}
    try:
        for path, module in model.named_modules():
            created = layerwise.get_layerwise_info(module).restore_metadata
            for table, first in zip((module._parameters, module._buffers), created, strict=True):
                for name in {**table, **first}.keys() - module._non_persistent_buffers_set:
                    if (like := first.get(name, real := table.get(name))) is None:
                        continue
                    key = (path, name) if real is None else id(real)
                    if key not in slots:
                        blank = sanitize.restore_layer_refs(meta.to_meta_tensor(like), module)
                        blank._ckpt = None
                        is_own = name in first or name in meta.SKIP_TENSORS
                        slots[key] = Slot(
                            real, blank, module, is_own and table is module._parameters
                        )
                    slots[key].names.append(f"{path}.{name}".lstrip("."))
                    table[name] = slots[key].blank
        vars(model).update(_ckpt_param_names=(), _direct_reload_begun=True)
        yield list(slots.values())
    finally:
        for table, before in tables:
            table.clear()
            table.update(before)
        for name in _FLAGS:
            vars(model).pop(name, None)
        vars(model).update(flags)


def trace(model: Any, forms: Mapping[str, Form]) -> Trace | None:
    """None for a model that vLLM cannot plan, as one that it quantizes while it loads."""
    with _blanked(model) as slots, torch.no_grad():
        try:
            reload.check_plannable(model)
        except RuntimeError:
            return None
        try:
            metas = [ParamMeta(name, form.dtype, form.shape) for name, form in forms.items()]
            plan = reload.plan_loads(model, metas)
        except RuntimeError as error:
            raise InvalidInput(_cause(error, forms)) from None
        computed = [name for name in forms if plan.get_dest(name) is None]
        touched = None
        with suppress(RuntimeError):  # Some loaders check what they have written.
            zeros = ((it, torch.zeros(forms[it].shape, dtype=forms[it].dtype)) for it in computed)
            touched = model.load_weights(zeros) if computed else set()
    by_storage = {_storage(slot.blank): slot for slot in slots}
    writes = {
        name: [
            Write(
                Box(tuple(a for a, _ in box), tuple(b - a for a, b in box)),
                by_storage[_storage(it)],
                it,
            )
            for box, it in dest
        ]
        for name in forms
        if (dest := plan.get_dest(name)) is not None
    }
    return Trace(slots, writes, computed, touched)


def _cause(error: BaseException, forms: Mapping[str, Form]) -> str:
    """vLLM's loaders mostly assert, with no message, and so the entry is looked up in the stack."""
    cause, entry = error.__cause__ or error, ""
    stack = cause.__traceback__
    while stack:
        given = stack.tb_frame.f_locals.get("loaded_weight")
        if name := getattr(given, "_name", None):
            entry = f" at {quoted(name)}, of shape {list(forms[name].shape)}"
        stack = stack.tb_next
    return f"vLLM's loaders refuse it{entry}: {cause!r}"
