"""FSDP2's state beside its shards: gathered copies, which it computes with until it reshards."""

import sys
from collections.abc import Iterable
from typing import Any

import torch

from torchstore._values import wrappers
from torchstore._values.holdings import Holdings


def _groups(modules: Iterable[torch.nn.Module]) -> list[Any]:
    kind: Any = getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", ())
    states = (each._get_fsdp_state() for each in modules if isinstance(each, kind))
    return list({state._fsdp_param_group for state in states} - {None})


def managed(modules: Iterable[torch.nn.Module]) -> dict[tuple[int, str], Any]:
    """By the id of a module's `_parameters` and a name in it, what has the `sharded_param`."""
    found = {}
    for parameter in (each for group in _groups(modules) for each in group.fsdp_params):
        info = parameter._module_info
        for module, name in zip(
            (info.module, *info.shared_modules),
            (info.param_name, *info.shared_param_names),
            strict=True,
        ):
            found[id(module._parameters), name] = parameter
    return found


def drop_copies(filled: Holdings) -> None:
    """Has every model whose shards are among these tensors gather them anew."""
    registry = sys.modules.get("torch.distributed._composable_state")
    if registry is None or not filled.dtensors:
        return
    groups = _groups(list(registry._module_state_mapping))
    suspects = [
        group
        for group in groups
        if filled.wrappers or not group.is_sharded or group._all_gather_result is not None
    ]
    storages = set(map(_storage, filled.tensors)) if suspects else set()
    for group in suspects:
        shards = [each.sharded_param._local_tensor for each in group.fsdp_params]
        if any(_storage(leaf) in storages for shard in shards for leaf in wrappers.leaves(shard)):
            group.wait_for_unshard()
            group._to_sharded()
            for shard in shards:
                wrappers.drop_derived(shard)


def _storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)
