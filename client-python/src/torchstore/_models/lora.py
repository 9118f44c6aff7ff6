"""PEFT's LoRA layers: their adapter by itself, or merged into the weights that it adapts."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch

from torchstore._errors import InvalidInput, quoted
from torchstore._layout import CASTABLE
from torchstore._models.wrapping import loaded, without_inner
from torchstore._values.dtensor import is_dtensor

CONFIG = "adapter_config.json"
# What an adapter's file has before each name.
_PREFIX = "base_model.model."
_BASE = re.compile(r"(\.base_layer)+\.")
_ADAPTERS = re.compile(r"(.*\.(lora_\w+|modules_to_save))\.([^.]+)(.*)")


def adapter_names(adapter: str, names: Iterable[str]) -> dict[str, str]:
    """For each that the adapter's file would have, its name there."""
    return {
        found[0]: _PREFIX
        + found[1].removesuffix(".modules_to_save")
        + ("" if found[2] == "lora_magnitude_vector" else found[4])
        for found in map(_ADAPTERS.fullmatch, names)
        if found and found[3] == adapter
    }


def adapter_config(model: Any, adapter: str) -> str:
    config = model.peft_config[adapter].to_dict() | {"inference_mode": True}
    return json.dumps(config, indent=2, sort_keys=True, default=sorted)


class Lora:
    """Names are those within the model's outer wrappers."""

    def __init__(self, model: Any) -> None:
        self._layers: defaultdict[str, list[Any]] = defaultdict(list)
        self._copied: dict[str, Any] = {}
        tuner, copies = (
            loaded("peft.tuners.lora", "LoraLayer"),
            loaded("peft.utils.other", "ModulesToSaveWrapper"),
        )
        for path, layer in (
            model.named_modules() if tuner and isinstance(model, torch.nn.Module) else ()
        ):
            path = without_inner(path + ".")
            if isinstance(layer, tuner):
                weight = getattr(layer, "parameter_name", "weight")
                self._layers[_BASE.sub(".", path + weight)].append(layer)
            elif isinstance(layer, copies):
                self._copied[path] = layer
        self._replaced = self._copies_in_use()

    def _copies_in_use(self) -> dict[str, str | None]:
        """By the path of a module that has trained copies, the adapter whose copy that is."""
        return {
            path: next(
                (
                    it
                    for it in layer.active_adapters
                    if it in layer.modules_to_save and not layer.disable_adapters
                ),
                None,
            )
            for path, layer in self._copied.items()
        }

    def is_current(self) -> bool:
        return self._replaced == self._copies_in_use()

    def __bool__(self) -> bool:
        return bool(self._layers)

    def active_adapter(self) -> str:
        layers = (layer for each in self._layers.values() for layer in each)
        active = sorted({adapter for layer in layers for adapter in layer.active_adapters})
        if len(active) != 1:
            raise InvalidInput(f"it needs a module with one active LoRA adapter, and has {active}")
        return str(active[0])

    def merged_name(self, name: str) -> str | None:
        """None for what a merged model does not have."""
        if found := _ADAPTERS.fullmatch(name):
            path = found[1].removesuffix("modules_to_save")
            return path + found[4][1:] if self._replaced.get(path) == found[3] else None
        path, is_original, rest = name.partition("original_module.")
        if is_original and path in self._replaced:
            return None if self._replaced[path] else path + rest
        return _BASE.sub(".", name)

    def changes(self, name: str) -> bool:
        """Takes a merged name."""
        return name in self._layers or any(
            self._replaced[it] for it in self._replaced if name.startswith(it)
        )

    @torch.no_grad()
    def merged(self, name: str, weight: Any) -> Any:
        """The model stays as it is. A sharded weight makes this a collective."""
        for layer in self._layers.get(name, ()):
            for adapter in () if layer.disable_adapters else layer.active_adapters:
                has_it = adapter in layer.lora_A or adapter in layer.lora_embedding_A
                if has_it and adapter not in layer.merged_adapters:
                    weight = _merged(name, layer, adapter, weight)
        return weight


def _merged(name: str, layer: Any, adapter: str, weight: Any) -> Any:
    def refusal(cause: str) -> InvalidInput:
        return InvalidInput(f'{quoted(name)} cannot be merged, since {cause}. Pass lora="adapter".')

    if weight.dtype not in CASTABLE:
        raise refusal("it is quantized")
    if layer.lora_bias.get(adapter):
        raise refusal("its adapter has a bias")
    if adapter in layer.lora_variant:
        return layer.lora_variant[adapter].merge_safe(layer, adapter, weight.clone())
    delta = layer.get_delta_weight(adapter)
    if delta.shape != weight.shape:
        raise refusal("its adapter is flattened, as by FSDP1")
    if is_dtensor(weight):
        from torch.distributed.tensor import distribute_tensor

        whole = delta.full_tensor() if is_dtensor(delta) else delta
        delta = distribute_tensor(whole, weight.device_mesh, weight.placements, src_data_rank=None)
    return (weight + delta).to(weight.dtype)
