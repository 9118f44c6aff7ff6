"""Finds what a version lacks, or has too much of. vLLM counts parameters, and not their parts."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding
from vllm.transformers_utils.config import get_safetensors_params_metadata

from torchstore._errors import InvalidInput, quoted
from torchstore._layout import Form
from torchstore.integrations.vllm.tracing import Slot, Trace, Write

Shapes = Mapping[str, tuple[int, ...]]


def check_trace(model: Any, trace: Trace, forms: Mapping[str, Form], ranks: int) -> None:
    by_slot: defaultdict[Slot, dict[object, Write]] = defaultdict(dict)
    for name, writes in trace.writes.items():
        _check_all_is_taken(name, forms[name].shape, writes, ranks)
        for write in writes:
            by_slot[write.slot][write.place.storage_offset()] = write
    required = vars(model).get("_required_params")
    for slot in trace.slots if trace.touched is not None else ():
        if trace.touched and not trace.touched.isdisjoint(slot.names):
            continue
        if writes := list(by_slot[slot].values()):
            is_whole = _is_filled(slot, writes)
        elif required:
            is_whole = required.isdisjoint(slot.names)
        else:  # A checkpoint may leave out the scales of the KV cache, and tables of indices.
            is_whole = not (
                slot.is_loaded and slot.blank.is_floating_point() and slot.blank.numel() > 1
            )
        if not is_whole:
            sources = [
                name for name, each in trace.writes.items() if any(it.slot is slot for it in each)
            ]
            raise InvalidInput(
                f"it fills only a part of vLLM's {quoted(slot.names[0])}, from {quoted(sources)}: "
                "a tensor is missing or too small"
                if sources
                else f"it has nothing for vLLM's {quoted(slot.names[0])}"
            )


def _is_padded(slot: Slot) -> bool:
    """A vocabulary's loader checks the whole shape itself."""
    is_vocabulary = isinstance(slot.module, VocabParallelEmbedding)
    return is_vocabulary or getattr(slot.blank, "fill_on_reload", False)


def _is_filled(slot: Slot, writes: list[Write]) -> bool:
    blank, count = slot.blank, sum(write.place.numel() for write in writes)
    if isinstance(slot.module, VocabParallelEmbedding):
        return True
    if count >= getattr(blank, "weight_loader_numel", blank.numel()):
        return True
    if not _is_padded(slot) or hasattr(blank, "weight_loader_numel"):
        return False
    # How much is padding is not said, but it is less than half, and the same for each expert.
    counts = np.zeros(len(blank) if blank.dim() == 3 else 1)
    for _, _, place in writes:
        first = place.storage_offset() * len(counts) // blank.numel()
        many = len(place) if place.dim() == 3 else 1
        counts[first : first + many] += place.numel() / many
    return bool(2 * count > blank.numel() and counts.min() == counts.max())


def _check_all_is_taken(name: str, shape: tuple[int, ...], writes: list[Write], ranks: int) -> None:
    """A loader takes its slice from a tensor of any larger size."""
    if not writes or len(shape) > 2 or any(_is_padded(write.slot) for write in writes):
        return
    taken = sum(math.prod(box.sizes) for box in {write.box for write in writes})
    if taken * ranks < math.prod(shape) or (len(writes) == 1 and math.prod(shape) % taken):
        raise InvalidInput(
            f"{quoted(name)} has shape {list(shape)}, which is too large for vLLM's "
            f"{quoted(writes[0].slot.names[0])}"
        )


def shapes_on_disk(model: Any, vllm_config: Any) -> Shapes:
    """Of the checkpoint that the engine has started from, if any."""
    config = vllm_config.model_config
    if vllm_config.load_config.load_format in ("torchstore", "dummy"):
        return {}
    is_unused = getattr(model, "is_unused_checkpoint_weight", lambda _: False)
    found = get_safetensors_params_metadata(config.model, revision=config.revision)
    return {name: tuple(each["shape"]) for name, each in found.items() if not is_unused(name)}


def check_like(before: Shapes, forms: Mapping[str, Form], needs_all: bool) -> None:
    for name, shape in before.items():
        if name not in forms and needs_all:
            raise InvalidInput(f"it lacks {quoted(name)}")
        if name in forms and forms[name].shape != shape:
            raise InvalidInput(
                f"{quoted(name)} has shape {list(forms[name].shape)}, and had {list(shape)}"
            )
