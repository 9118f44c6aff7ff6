"""vLLM's load format and weight-transfer backend `torchstore`, and a server that follows a key."""

from typing import Any

__all__ = ["Follower", "register"]


def register() -> None:
    """vLLM calls it in each of its processes, whether or not TorchStore is to be used."""
    from torchstore.integrations.vllm import plugin

    plugin.register()


def __getattr__(name: str) -> Any:
    if name != "Follower":
        raise AttributeError(name)
    from torchstore.integrations.vllm.follower import Follower

    return Follower
