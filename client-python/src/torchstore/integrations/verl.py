"""verl's checkpoint engine `torchstore`. Name this module in `custom_backend_module`."""

import uuid
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing
from typing import Any

import torch

import torchstore as ts
from torchstore._net.directory import DEFAULT_NAME
from torchstore.integrations._hooks import require

require(
    "verl",
    "0.9.1",
    "verl.checkpoint_engine:CheckpointEngine.build_topology",
    "verl.checkpoint_engine:CheckpointEngineRegistry.register",
)

from verl.checkpoint_engine import CheckpointEngine, CheckpointEngineRegistry

__all__ = ["StoreCheckpointEngine"]


class StoreCheckpointEngine(CheckpointEngine):
    """The first trainer rank puts each update as a version, and every rollout worker streams it."""

    def __init__(
        self,
        bucket_size: int,
        is_master: bool = False,
        key: str = "policy",
        store_name: str = DEFAULT_NAME,
        timeout: float | None = None,
    ) -> None:
        self.bucket_size = bucket_size
        self.is_master = is_master
        self._key = key
        self._options: dict[str, Any] = {"store_name": store_name, "timeout": timeout}
        self._update = ""

    def prepare(self) -> dict[str, Any]:
        return {}

    @classmethod
    def build_topology(
        cls, actor_wg_world_size: int, rollout_world_size: int, metadata: list[dict[str, Any]]
    ) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        """Names the update, since its step may be absent or one that the key already has."""
        name = uuid.uuid4().hex
        return {"update": [name] * actor_wg_world_size}, {"update": [name] * rollout_world_size}

    def init_process_group(self, update: str) -> None:
        self._update = update

    def finalize(self) -> None:
        """Nothing is held between updates."""

    async def send_weights(
        self, weights: Iterable[tuple[str, torch.Tensor]], global_steps: int | None = None
    ) -> None:
        if not self.is_master:
            for _ in weights:  # Each tensor may be gathered from all ranks.
                pass
            return
        await ts.put_stream(
            self._key,
            weights,
            max_bytes=self.bucket_size,
            step=global_steps,
            metadata={"verl_update": self._update},
            **self._options,
        )

    async def receive_weights(
        self, global_steps: int | None = None
    ) -> AsyncIterator[tuple[str, torch.Tensor]]:
        info = await ts.wait(self._key, **self._options)
        while info.metadata.get("verl_update") != self._update:
            info = await ts.wait(self._key, info.version, **self._options)
        device = "cuda" if torch.cuda.is_available() else "cpu"
        pairs = ts.stream(
            self._key, device, self.bucket_size, version=info.version, **self._options
        )
        async with aclosing(pairs):
            async for pair in pairs:
                yield pair


CheckpointEngineRegistry.register("torchstore")(StoreCheckpointEngine)
