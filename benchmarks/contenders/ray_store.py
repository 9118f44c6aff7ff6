"""Ray's object store. A state dict is one object of NumPy arrays, which Ray reads in place."""

import contextlib
import logging
import os
import pickle
import warnings
from collections.abc import Iterator
from typing import Any

import ray
import torch
from ray.cluster_utils import Cluster
from ray.util.queue import Queue

from contenders.base import Contender, Sample, Side, Step
from contenders.packing import Loader, narrowed


def _array(tensor: torch.Tensor) -> Any:
    """NumPy has no bfloat16."""
    return tensor.view(torch.int16).numpy()


def _tensor(array: Any) -> torch.Tensor:
    return torch.from_numpy(array).view(torch.bfloat16)


class Ray(Contender):
    """A remote reader has a node of its own, which pulls the object over TCP."""

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_memory_monitor_refresh_ms": "0"}
        size = int(2.2 * self.workload.nbytes) + (128 << 20)
        cluster = Cluster()
        self._nodes = [f"127.0.0.{n + 2}" for n in range(1 + self.workload.writer_is_near)]
        for node in self._nodes:
            cluster.add_node(
                num_cpus=0, object_store_memory=size, node_ip_address=node, include_dashboard=False
            )
        self._address = cluster.address
        self.connect(True, 0)
        queues = [Queue(actor_options={"num_cpus": 0}) for _ in range(self.workload.readers)]
        self._queues = ray.cloudpickle.dumps(queues)
        yield

    def connect(self, writes: bool, rank: int) -> None:
        node = self._nodes[0 if writes else -1]
        ray.init(self._address, _node_ip_address=node, logging_level=logging.ERROR)
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")

    def writer(self, side: Side) -> Step:
        tensors, narrow = narrowed(side, self.empty)
        arrays, queues = list(map(_array, tensors)), pickle.loads(self._queues)

        def write() -> None:
            narrow()
            reference = ray.put(arrays)
            for queue in queues:
                queue.put((side.rank, reference))

        return write

    def reader(self, side: Side) -> Step:
        self._loader, queue = Loader(self.workload, side), pickle.loads(self._queues)[side.rank]

        def read() -> None:
            references = sorted(queue.get() for _ in range(self.workload.writers))
            by_writer = ray.get([reference for _, reference in references])
            self._loader.take([list(map(_tensor, arrays)) for arrays in by_writer])

        return read

    def before_check(self, side: Side) -> None:
        self._loader.before_check()

    def put_one(self, key: str, tensor: torch.Tensor) -> object:
        return ray.cloudpickle.dumps(ray.put(_array(tensor)))

    def get_one(self, handle: bytes) -> torch.Tensor:
        return _tensor(ray.get(pickle.loads(handle)))


class RayQueue(Ray):
    """A batch is one item, which is the least that it can cost."""

    def connect(self, writes: bool, rank: int) -> None:
        super().connect(writes, rank)
        self._queue: Any = None

    def _shared(self) -> Any:
        self._queue = self._queue if self._queue is not None else pickle.loads(self._queues)[0]
        return self._queue

    def put_many(self, samples: list[Sample], side: Side) -> None:
        self._shared().put(samples)

    def take_many(self, side: Side) -> list[Sample]:
        samples: list[Sample] = self._shared().get()
        return samples
