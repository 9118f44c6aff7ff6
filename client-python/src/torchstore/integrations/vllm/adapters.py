"""LoRA adapters whose path is `torchstore://KEY`."""

import functools
import json
from typing import Any, NamedTuple

import torch
from vllm.lora import request as requests
from vllm.lora.worker_manager import WorkerLoRAManager

from torchstore import sync
from torchstore._call import Call, explaining
from torchstore._errors import InvalidInput, quoted
from torchstore._models import lora
from torchstore._net import directory
from torchstore._read.info import files_of, info_of
from torchstore._read.layouts import described
from torchstore._read.wanted import Wanted
from torchstore.integrations.vllm.ranks import together
from torchstore.integrations.vllm.settings import Settings

SCHEME = "torchstore://"
FOLLOWED_ID = 1 << 30
"""Above those that the server counts out."""


class Adapter(NamedTuple):
    path: str
    tensors: dict[str, torch.Tensor]
    config: dict[str, Any]

    @staticmethod
    def fetch(settings: Settings, key: str, version: int, call: Call) -> "Adapter":
        connection = directory.connection(settings.store_name)
        located, contents = described(connection, key, Wanted(version), call)
        config = files_of(info_of(located.version), contents).get(lora.CONFIG)
        if config is None:
            raise InvalidInput(f'it has no {lora.CONFIG}: publish it with lora="adapter"')
        for name in contents.forms:
            for own, other in (("_A", "_B"), ("_B", "_A")):
                if (
                    half := other.join(name.rsplit(own, 1))
                ) not in contents.forms and ".lora_" in name:
                    raise InvalidInput(f"it lacks {quoted(half)}")
        options: dict[str, Any] = {"store_name": settings.store_name, "timeout": call.remaining()}
        tensors = sync.get_state_dict(key, version=version, **options)
        return Adapter(SCHEME + key, tensors, json.loads(config))

    def request(self, name: str, number: int, **options: Any) -> Any:
        # vLLM scales the tensors in place.
        tensors = {entry: each.clone() for entry, each in self.tensors.items()}
        return requests._TensorLoRARequest(
            name, number, self.path, _lora_tensors=tensors, _peft_config=self.config, **options
        )


held: dict[int, Adapter] = {}
"""By id. vLLM loads an adapter again if its cache has dropped it, and must get the same one."""


def _newest(settings: Settings, key: str) -> Adapter:
    call = Call(settings.timeout)
    with explaining(f"load the adapter {quoted(key)}"):
        connection = directory.connection(settings.store_name)
        version = max(together(lambda: connection.locate(key, None, call).version.number))
        return Adapter.fetch(settings, key, version, call)


def register() -> None:
    """vLLM has no hook for where an adapter comes from, but its workers take one as tensors."""
    start, load = WorkerLoRAManager.__init__, WorkerLoRAManager._load_adapter

    @functools.wraps(start)
    def start_with_config(manager: Any, vllm_config: Any, *args: Any, **kwargs: Any) -> None:
        start(manager, vllm_config, *args, **kwargs)
        manager.torchstore_config = vllm_config

    @functools.wraps(load)
    def load_from_store(manager: Any, request: Any) -> Any:
        path, number = request.lora_path, request.lora_int_id
        if not path.startswith(SCHEME) or hasattr(request, "_lora_tensors"):
            return load(manager, request)
        adapter = held.get(number)
        if adapter is None or adapter.path != path or request.load_inplace:
            adapter = _newest(Settings.of(manager.torchstore_config), path.removeprefix(SCHEME))
        is_3d = request.is_3d_lora_weight
        loaded = load(manager, adapter.request(request.lora_name, number, is_3d_lora_weight=is_3d))
        held[number] = adapter
        return loaded

    WorkerLoRAManager.__init__ = start_with_config
    WorkerLoRAManager._load_adapter = load_from_store
