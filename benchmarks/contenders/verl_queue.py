"""TransferQueue, as verl uses it: a key for each sample, which the taker is told, and clears."""

import contextlib
import logging
import os
from collections.abc import Iterator

import ray
import torch
import transfer_queue
from tensordict import TensorDict

from contenders.base import Contender, Sample, Side

_PARTITION = "rollouts"
_NODE = "127.0.0.2"


class TransferQueue(Contender):
    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_memory_monitor_refresh_ms": "0"}
        # Each of its actors asks for a processor.
        started = ray.init(num_cpus=8, include_dashboard=False, _node_ip_address=_NODE)
        self._address = started.address_info["gcs_address"]
        transfer_queue.init()
        yield

    def connect(self, writes: bool, rank: int) -> None:
        ray.init(self._address, _node_ip_address=_NODE, logging_level=logging.ERROR)
        transfer_queue.init()

    def put_many(self, samples: list[Sample], side: Side) -> None:
        fields = {
            "tokens": torch.stack([each["tokens"] for each in samples]),
            "reward": torch.tensor([each["reward"] for each in samples]),
        }
        keys = [each["name"] for each in samples]
        transfer_queue.kv_batch_put(keys, _PARTITION, TensorDict(fields, [len(samples)]))
        side.tell(keys)

    def take_many(self, side: Side) -> list[Sample]:
        (keys,) = side.hear()
        fields = transfer_queue.kv_batch_get(keys, _PARTITION)
        transfer_queue.kv_clear(keys, _PARTITION)
        rows = zip(keys, fields["tokens"].unbind(), fields["reward"].unbind(), strict=True)
        return [{"name": name, "tokens": tokens, "reward": reward} for name, tokens, reward in rows]
