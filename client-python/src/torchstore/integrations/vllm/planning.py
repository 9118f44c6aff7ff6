"""Which slices go straight into vLLM's parameters, and which through its loaders."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from vllm.model_executor.model_loader.reload import direct
from vllm.model_executor.utils import storage_view

from torchstore._errors import InvalidInput, quoted
from torchstore._layout import Box, Form
from torchstore._plan.read import check_dtype
from torchstore._read.slices import Slice
from torchstore.integrations.vllm import checks, tracing
from torchstore.integrations.vllm.tracing import Write


class Plan(NamedTuple):
    forms: Mapping[str, Form]
    in_place: list[tuple[Slice, torch.Tensor]]
    loose: list[Slice]
    filled: dict[str, tuple[torch.Tensor, int]]
    """Each parameter that is written in place, with the address that it has within an update."""


def plan(model: Any, vllm_config: Any, forms: Mapping[str, Form], before: checks.Shapes) -> Plan:
    """Raises if the version does not fit. `before` is what the model has last loaded."""
    if objects := [name for name, form in forms.items() if form.is_object or not name]:
        raise InvalidInput(f"it must be a state dict of tensors, and {quoted(objects[0])} is none")
    trace = tracing.trace(model, forms)
    if trace is None or trace.touched is None:
        checks.check_like(before or checks.shapes_on_disk(model, vllm_config), forms, True)
    else:
        checks.check_like(before, forms, needs_all=False)
    whole = forms if trace is None else trace.computed
    made = Plan(forms, [], [Slice(name, Box.whole(forms[name].shape)) for name in whole], {})
    if trace is None:
        return made
    checks.check_trace(model, trace, forms, vllm_config.parallel_config.world_size_across_dp)
    is_direct = direct.reloads_directly(model)
    views = {id(real): view for real, view in direct._checkpoint_views(model)} if is_direct else {}
    for name, writes in trace.writes.items():
        places = [_place(write, views) for write in writes] if is_direct else [None]
        for write in writes:
            check_dtype(name, forms[name], write.place.dtype)
        if any(place is None for place in places):
            made.loose.extend(dict.fromkeys(Slice(name, write.box) for write in writes))
            continue
        for (box, slot, _), place in zip(writes, places, strict=True):
            assert slot.real is not None
            assert place is not None
            made.in_place.append((Slice(name, box), place))
            made.filled[slot.names[0]] = slot.real, views.get(id(slot.real), slot.real).data_ptr()
    order = {name: index for index, name in enumerate(forms)}
    made.loose.sort(key=lambda each: order[each.entry])
    return made


def _place(write: Write, views: Mapping[int, torch.Tensor]) -> torch.Tensor | None:
    """Where the box goes in the model's memory, unless a loader scatters its rows."""
    box, slot, place = write
    live, blank = views.get(id(slot.real), slot.real), slot.blank
    if live is None or place.shape != box.sizes:
        return None
    if (live.shape, live.stride(), live.dtype) != (blank.shape, blank.stride(), blank.dtype):
        return None
    shift = (live.storage_offset() - blank.storage_offset()) * live.itemsize // place.itemsize
    offset = place.storage_offset() + shift
    view: torch.Tensor = storage_view(
        live.untyped_storage(), offset, place.shape, place.stride(), place.dtype
    )
    return view
