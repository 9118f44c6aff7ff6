"""Registers names, and defers all else: a vLLM that lacks a hook runs until one is used."""

from contextlib import suppress
from typing import Any

from vllm.model_executor.model_loader import BaseModelLoader, register_model_loader
from vllm.v1.worker.worker_base import WorkerBase

from torchstore.integrations._hooks import require

NAME = "torchstore"
_RELOAD = "vllm.model_executor.model_loader.reload"
_HOOKS = (
    "vllm.distributed.weight_transfer.base:ParamMeta",
    "vllm.distributed.weight_transfer.base:WeightTransferEngine.finish_weight_update",
    f"{_RELOAD}:check_plannable",
    f"{_RELOAD}:finish_reload",
    f"{_RELOAD}:plan_loads",
    f"{_RELOAD}:start_reload",
    f"{_RELOAD}.direct:_checkpoint_views",
    f"{_RELOAD}.direct:mark_loaded",
    f"{_RELOAD}.direct:reloads_directly",
    f"{_RELOAD}.layerwise:get_layerwise_info",
    f"{_RELOAD}.meta:SKIP_TENSORS",
    f"{_RELOAD}.meta:to_meta_tensor",
    f"{_RELOAD}.sanitize:restore_layer_refs",
    "vllm.lora.request:_TensorLoRARequest",
    "vllm.model_executor.utils:storage_view",
    "vllm.transformers_utils.config:get_safetensors_params_metadata",
    "vllm.v1.engine.core_client:AsyncMPClient.call_utility_all_async",
    "vllm.v1.engine.core_client:AsyncMPClient.pause_generation_async",
)


def check_hooks() -> None:
    require("vllm", "0.36", *_HOOKS)


class Loader(BaseModelLoader):
    """`--load-format torchstore`: the newest version, as soon as there is one."""

    def download_model(self, model_config: Any) -> None:
        """There are no files."""

    def load_weights(self, model: Any, model_config: Any) -> None:
        check_hooks()
        from torchstore.integrations.vllm.receiver import Receiver

        Receiver.of(model).load_first()


def _on_worker(worker: Any, step: str, *arguments: Any) -> Any:
    """What the follower calls by `collective_rpc`."""
    from torchstore.integrations.vllm import backend

    return backend.answer(worker, step, *arguments)


def register() -> None:
    register_model_loader(NAME)(Loader)
    setattr(WorkerBase, NAME, _on_worker)
    # A release without these says so once a flag names TorchStore.
    with suppress(ImportError, AttributeError):
        from vllm.distributed.weight_transfer.factory import WeightTransferEngineFactory

        WeightTransferEngineFactory.register_engine(NAME, f"{__package__}.backend", "Backend")
        from torchstore.integrations.vllm import adapters

        adapters.register()
