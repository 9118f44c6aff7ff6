"""Learns how a Transformers model lies in its checkpoint, by saving it on tensors with no data."""

import copy
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from torchstore._copy import fp8
from torchstore._layout import Box
from torchstore._models.wrapping import loaded
from torchstore._plan.casting import Casting
from torchstore._plan.renaming import Use, View

_ALWAYS_IGNORED = (r"rotary_emb\.inv_freq", r"(^|\.)position_ids$")


def is_pretrained(model: object) -> bool:
    return isinstance(model, loaded("transformers.modeling_utils", "PreTrainedModel"))


def saved(model: Any, state_dict: dict[str, Any]) -> dict[str, Any]:
    """Before its release 5, Transformers keeps a model as its checkpoint has it."""
    revert = loaded("transformers.core_model_loading", "revert_weight_conversion")
    return dict(revert(model, state_dict)) if revert else state_dict


def settings(model: Any) -> list[object]:
    """What its files are made from, to compare."""
    configs = (getattr(model, name, None) for name in ("config", "generation_config"))
    return [vars(each) for each in configs if each is not None] if is_pretrained(model) else []


def files(model: Any, casting: Casting, entries: Iterable[str]) -> dict[str, str]:
    config = copy.deepcopy(model.config)
    config.architectures = [type(model).__name__.removeprefix("FSDP")]
    config.dtype = casting.dtype or model.dtype
    if casting.quantize:
        plain = [
            it
            for it in (*entries, *ties(model))
            if it.endswith(".weight") and not casting.names_to_quantize(it)
        ]
        config.quantization_config = {
            "quant_method": "fp8",
            "activation_scheme": "dynamic",
            "weight_block_size": [fp8.SIDE, fp8.SIDE],
            "modules_to_not_convert": [it.removesuffix(".weight") for it in dict.fromkeys(plain)],
        }
    found = {"config.json": config.to_json_string()}
    if model.can_generate():
        found["generation_config.json"] = model.generation_config.to_json_string()
    return found


def ties(model: Any) -> dict[str, str]:
    """By a name that the checkpoint leaves out, the one that stands for it."""
    return dict(getattr(model, "all_tied_weights_keys", None) or {})


def spelling(model: Any) -> Callable[[str], str]:
    """Makes equal the names that `from_pretrained` takes for one weight."""
    mapping = loaded("transformers.conversion_mapping", "get_model_conversion_mapping")
    kind = loaded("transformers.core_model_loading", "WeightRenaming")
    renamings = [each for each in mapping(model) if isinstance(each, kind)] if mapping else []

    def spelled(name: str) -> str:
        for renaming in renamings:
            name, _ = renaming.rename_source_key(name)
        return name.removeprefix(model.base_model_prefix + ".")

    return spelled


def ignores(model: Any, names: Iterable[str]) -> bool:
    """Whether `from_pretrained` would pass over all of them without a word."""
    patterns = (*_ALWAYS_IGNORED, *(model._keys_to_ignore_on_load_unexpected or ()))
    return all(map(re.compile("|".join(patterns)).search, names))


class Conversion(NamedTuple):
    uses: dict[str, list[Use]]
    computed: list[str]
    """The tensors that the checkpoint has in an order which no view gives."""


def _storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


class _Joint(NamedTuple):
    result: torch.Tensor
    parts: list[torch.Tensor]
    dimension: int


class _Tracing(TorchFunctionMode):
    """Leaves views as they are, and notes what is concatenated."""

    def __init__(self) -> None:
        super().__init__()
        self.joints: dict[int, _Joint] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.contiguous:
            return args[0]
        result = func(*args, **kwargs or {})
        if func in (torch.cat, torch.stack):
            along = (args[1] if len(args) > 1 else (kwargs or {}).get("dim", 0)) % result.dim()
            parts = [each.unsqueeze(along) if func is torch.stack else each for each in args[0]]
            self.joints[id(result)] = _Joint(result, parts, along)
        return result


def _view(part: torch.Tensor, of: torch.Tensor, shape: Any, offsets: Any) -> View | None:
    """None if that view of a contiguous tensor is no box of it."""
    corner = [
        part.storage_offset() // step % size
        for step, size in zip(of.stride(), of.shape, strict=True)
    ]
    by_stride = {of.stride(each): each for each in range(of.dim()) if of.size(each) > 1}
    sizes, dimensions = [1] * of.dim(), list[int | None]()
    for size, stride in zip(part.shape, part.stride(), strict=True):
        along = by_stride.pop(stride, None) if size > 1 else None
        if along is not None:
            sizes[along] = min(size, of.size(along) - corner[along])
        dimensions.append(along)
    if math.prod(sizes) != part.numel() or part.dtype != of.dtype:
        return None
    return View(Box(tuple(corner), tuple(sizes)), tuple(shape), tuple(offsets), tuple(dimensions))


def trace(model: Any, shapes: Mapping[str, tuple[int, ...]]) -> Conversion:
    blanks = {name: torch.empty(shape, device="meta") for name, shape in shapes.items()}
    names = {_storage(each): name for name, each in blanks.items()}
    with _Tracing() as tracing:
        entries = saved(model, dict(blanks))
    uses: dict[str, list[Use]] = {name: [] for name in shapes}
    covered = dict.fromkeys(shapes, 0)
    for entry, tensor in entries.items():
        _, parts, along = tracing.joints.get(id(tensor), (tensor, [tensor], 0))
        offsets, found = [0] * tensor.dim(), []
        for part in parts:
            if (name := names.get(_storage(part))) and tensor is blanks[name]:
                found.append((name, Use(entry), part.numel()))
            elif name and (view := _view(part, blanks[name], tensor.shape, offsets)):
                found.append((name, Use(entry, view), part.numel()))
                offsets[along : along + 1] = [
                    each + part.size(along) for each in offsets[along : along + 1]
                ]
        for name, use, count in found if len(found) == len(parts) else ():
            uses[name].append(use)
            covered[name] += count
    computed = [name for name, each in blanks.items() if covered[name] < each.numel()]
    return Conversion({name: uses[name] for name in uses if name not in computed}, computed)
