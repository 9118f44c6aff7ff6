"""How the workers of one engine come to the same choice."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed as dist
from vllm.distributed import get_pp_group, get_tp_group

from torchstore._errors import TorchStoreError

T = TypeVar("T")


def together(task: Callable[[], T]) -> list[T]:
    """Every worker's result. If the task fails on any, it raises on all."""
    failure = None
    try:
        words: list[Any] = [(task(), None)]
    except Exception as error:
        failure, words = error, [(None, str(error))]
    for group in (get_tp_group(), get_pp_group()):
        if group.world_size > 1:
            gathered: list[Any] = [None] * group.world_size
            dist.all_gather_object(gathered, words, group.cpu_group)
            words = [word for each in gathered for word in each]
    if failure:
        raise failure
    if causes := [cause for _, cause in words if cause is not None]:
        raise TorchStoreError(f"another rank failed: {causes[0]}")
    return [result for result, _ in words]
