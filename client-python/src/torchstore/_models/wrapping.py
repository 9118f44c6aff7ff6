"""The wrappers that put their own names into a model's."""

import re
import sys
from typing import Any

import torch

# Of torch.compile, FSDP1 and activation checkpointing, which may wrap any layer.
_INNER = re.compile(r"(?<![^.])(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_WITHIN = {
    ("torch.nn.parallel", "DistributedDataParallel"): "module",
    ("torch.nn.parallel", "DataParallel"): "module",
    ("torch._dynamo", "OptimizedModule"): "_orig_mod",
    ("torch.distributed.fsdp", "FullyShardedDataParallel"): "_fsdp_wrapped_module",
    ("peft.peft_model", "PeftModel"): "base_model",
    ("peft.tuners.tuners_utils", "BaseTuner"): "model",
}


def loaded(module: str, name: str) -> Any:
    """A class for `isinstance`, which has no instances unless its module has been imported."""
    return getattr(sys.modules.get(module), name, ())


def without_inner(name: str) -> str:
    return _INNER.sub("", name)


class Unwrapped:
    """The `model` within a module's outer wrappers."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.model: Any = module
        path = ""
        while within := [
            it for kind, it in _WITHIN.items() if isinstance(self.model, loaded(*kind))
        ]:
            self.model, path = getattr(self.model, within[0]), f"{path}{within[0]}."
        self._prefix = without_inner(path)

    def name(self, wrapped: str) -> str:
        return without_inner(wrapped).removeprefix(self._prefix)
