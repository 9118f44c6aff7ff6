"""The calls of a queue."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from torchstore import _limits
from torchstore._call import Call, Work, explaining
from torchstore._errors import InvalidInput, quoted
from torchstore._limits import QUEUE_ITEMS, Seconds
from torchstore._net.connection import Connection
from torchstore._net.directory import DEFAULT_NAME
from torchstore._net.stubs import Controller
from torchstore._operations.arguments import on_store
from torchstore._read.take import Take
from torchstore._values import dtensor, objects, wrappers
from torchstore._values.tree import TENSOR_TYPES
from torchstore._write.batch import Batch
from torchstore._write.labels import Labels
from torchstore.v1.controller_pb2 import QueueItems


@dataclass(frozen=True)
class QueueInfo:
    """What a queue holds."""

    ready: int
    taken: int
    """Those that are not acknowledged yet."""
    nbytes: int
    age_seconds: float
    """Since the oldest ready item was put."""
    label: str
    """That of its metrics."""


@dataclass(frozen=True)
class Queueing:
    """It has no state of its own, and may be sent to other processes."""

    store_name: str
    key: str
    max_items: int
    max_bytes: int
    durable: bool

    def put(self, items: object, timeout: Seconds | None) -> Work[None]:
        """The items are copied before this returns."""
        what, call = f"put into {quoted(self.key)}", Call(timeout)
        with explaining(what):
            if isinstance(items, str | bytes | Mapping | torch.Tensor) or not isinstance(
                items, Iterable
            ):
                raise InvalidInput(f"put_many takes a list of items, not a {type(items).__name__}")
            if not (checked := list(map(_whole, items))):
                return Work(what, call, lambda _: None)
            _limits.integer("the number of items", len(checked), 1, QUEUE_ITEMS)
            limits = QueueItems(max_items=self.max_items, max_bytes=self.max_bytes)
            packed = objects.pack_items(checked, limits)
        batch = Batch(self.store_name, {self.key: packed}, None, Labels(durable=self.durable))

        def work(call: Call) -> None:
            batch.send(call)

        return Work(what, call, work, waits=True)

    def take(self, take: Take, max_items: object, timeout: Seconds | None) -> Work[list[Any]]:
        def work(connection: Connection, call: Call) -> list[Any]:
            return take.open(
                connection, self.key, _limits.integer("max_items", max_items, 1, QUEUE_ITEMS), call
            )

        return on_store(f"take from {quoted(self.key)}", self.store_name, timeout, work, waits=True)

    def acknowledge(self, take: Take) -> Work[None]:
        return Work(f"acknowledge the items of {quoted(self.key)}", Call(None), take.acknowledge)

    def release(self, take: Take) -> Work[None]:
        return Work(
            f"release the items of {quoted(self.key)}", Call(None), lambda _: take.release()
        )

    def info(self, timeout: Seconds | None) -> Work[QueueInfo]:
        return on_store(f"look at {quoted(self.key)}", self.store_name, timeout, self._info)

    def _info(self, connection: Connection, call: Call) -> QueueInfo:
        info = connection.controller.ask(Controller.DescribeQueue, connection.key(self.key), call)
        return QueueInfo(
            info.ready, info.taken, info.size_bytes, info.age_millis / 1000, info.label
        )


def _whole(item: object) -> object:
    if type(item) in wrappers.PLAIN or not isinstance(item, TENSOR_TYPES):
        return item
    if (
        not isinstance(item, torch.Tensor)
        or dtensor.is_dtensor(item)
        or dtensor.is_sharded_tensor(item)
    ):
        raise InvalidInput(
            f"an item goes to one taker whole, and a {type(item).__name__} is a shard"
        )
    return wrappers.undressed(item)


def queue(
    key: str,
    store_name: str = DEFAULT_NAME,
    *,
    max_items: int = QUEUE_ITEMS,
    max_bytes: int | None = None,
    durable: bool = False,
    timeout: Seconds | None = None,
) -> Work[Queueing]:
    """Returns a `Queue` under that key, each of whose items goes to one taker.

    Its puts wait while the queue has `max_items` that are not acknowledged, or `max_bytes`, which
    is by default a quarter of the store's host memory.
    """

    def work(connection: Connection, call: Call) -> Queueing:
        queueing = Queueing(
            store_name,
            _limits.text("the key", key),
            _limits.integer("max_items", max_items, 1),
            0 if max_bytes is None else _limits.integer("max_bytes", max_bytes, 1),
            bool(durable),
        )
        queueing._info(connection, call)
        return queueing

    return on_store(f"open the queue {quoted(key)}", store_name, timeout, work)
