"""TRL's GRPO trainer, for a vLLM server that follows a key."""

from typing import Any
from unittest import mock

import torch

import torchstore as ts
from torchstore._errors import InvalidInput
from torchstore._values.dtensor import is_dtensor
from torchstore.integrations._hooks import require

require(
    "trl",
    "1.21",
    "trl.generation.vllm_client:VLLMClient.get_server_info",
    "trl.trainer.grpo_trainer:VLLMGeneration._init_vllm",
    "trl.trainer.grpo_trainer:VLLMGeneration._iter_named_params",
    "trl.trainer.grpo_trainer:VLLMGeneration.sync_weights",
)

from accelerate.utils import broadcast_object_list
from trl.generation.vllm_client import VLLMClient
from trl.trainer import grpo_trainer

__all__ = ["GRPOTrainer"]


class _Client(VLLMClient):
    def get_server_info(self) -> Any:
        """TRL's own asks a route of vLLM's development mode."""
        reply = self.session.get(f"{self.base_url}/torchstore")
        if reply.status_code == 404:
            raise InvalidInput(
                f"the vLLM server at {self.base_url} follows no key: start it with "
                "--middleware torchstore.integrations.vllm.Follower"
            )
        return reply.json()


class _Generation(grpo_trainer.VLLMGeneration):
    trainer: Any

    def _init_vllm(self) -> None:
        if self.mode != "server":
            raise InvalidInput('TorchStore syncs to a server: set vllm_mode="server"')
        told: list[Any] = [None]
        if self.accelerator.is_main_process:
            try:
                url = self.server_base_url or f"http://{self.server_host}:{self.server_port}"
                self.vllm_client = _Client(base_url=url, connection_timeout=self.server_timeout)
                told = [self.vllm_client.get_server_info()]
            except Exception as error:  # The other ranks would wait for this one.
                told = [error]
        if isinstance(status := broadcast_object_list(told)[0], Exception):
            raise status
        self._where = status["key"], status["store_name"]
        self._dtype = getattr(torch, status["model_config"]["dtype"])
        self._publisher: ts.sync.Publisher | None = None
        self._last_step = 0

    def sync_weights(self) -> None:
        step = self.trainer.state.global_step
        rollback, self._last_step = step < self._last_step, step
        key, store_name = self._where
        is_main = self.accelerator.is_main_process
        if self._dist.is_zero3 or self._dist.fsdp_version == 1:
            weights = self._iter_named_params()  # These have whole tensors only as they gather.
            if is_main:
                ts.sync.put_stream(
                    key,
                    weights,
                    store_name,
                    transfer_dtype=self._dtype,
                    step=step,
                    rollback=rollback,
                )
            for _ in weights:
                pass
        elif is_main or any(map(is_dtensor, self.model.state_dict().values())):
            self._publisher = self._publisher or ts.sync.publisher(
                key, self.model, store_name, transfer_dtype=self._dtype
            )
            self._publisher.publish(step, rollback=rollback)
        self.accelerator.wait_for_everyone()
        ts.sync.wait_for_readers(key, self.trainer.engines, store_name, step=step)


class GRPOTrainer(grpo_trainer.GRPOTrainer):
    """Takes TRL's arguments. It generates once as many `engines` serve the step."""

    def __init__(self, *args: Any, engines: int = 1, **kwargs: Any) -> None:
        self.engines = engines
        # TRL names the class in the middle of its constructor, and has no other hook.
        with mock.patch.object(grpo_trainer, "VLLMGeneration", _Generation):
            super().__init__(*args, **kwargs)
        if not self.use_vllm:
            raise InvalidInput("TorchStore syncs to vLLM: set use_vllm=True")
        self.vllm_generation.trainer = self
