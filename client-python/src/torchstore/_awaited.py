"""The calls of the API as coroutines. None blocks the event loop."""

import functools
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any

import torch

from torchstore._call import awaitable, wrapping
from torchstore._group.awaited import Group, SymmetricBuffer, group
from torchstore._limits import BATCH_BYTES, Seconds
from torchstore._net.directory import DEFAULT_NAME
from torchstore._operations import catalog, lifecycle, queues, reading, writing
from torchstore._operations import readers as holding
from torchstore._operations.arguments import Group as Writers
from torchstore._operations.lifecycle import reset_client
from torchstore._plan.casting import BlockFP8
from torchstore._read.info import VersionInfo
from torchstore._read.stream import Streaming
from torchstore._read.subscriber import Staging, Subscribing
from torchstore._read.take import Take
from torchstore._read.view import Viewing
from torchstore._read.wanted import Wanted
from torchstore._stats import stats
from torchstore._strategy import RankRole
from torchstore._write.labels import Labels
from torchstore._write.pending import Pending
from torchstore._write.publisher import Publishing

__all__ = [
    "Client",
    "Group",
    "Publisher",
    "Queue",
    "Staged",
    "Subscriber",
    "SymmetricBuffer",
    "client",
    "connect",
    "delete",
    "delete_batch",
    "entries",
    "exists",
    "get",
    "get_batch",
    "get_state_dict",
    "group",
    "initialize",
    "initialize_spmd",
    "keys",
    "pin",
    "publisher",
    "put",
    "put_batch",
    "put_state_dict",
    "put_stream",
    "queue",
    "readers",
    "reset_client",
    "retract",
    "shutdown",
    "stats",
    "stream",
    "subscriber",
    "unpin",
    "versions",
    "view",
    "wait",
    "wait_for_readers",
]


class Publisher:
    """Puts one model again and again. Made by `publisher()`."""

    def __init__(self, publishing: Publishing) -> None:
        self._publishing = publishing

    async def publish(
        self,
        step: int | None = None,
        *,
        metadata: dict[str, Any] | None = None,
        ttl: Seconds | None = None,
        rollback: bool = False,
        timeout: Seconds | None = None,
    ) -> int:
        """Stores the tensors' present values. Returns the version's number."""
        return await self._publishing.publish(step, metadata, ttl, rollback, timeout).run_async()

    def start(
        self,
        step: int | None = None,
        *,
        metadata: dict[str, Any] | None = None,
        ttl: Seconds | None = None,
        rollback: bool = False,
        timeout: Seconds | None = None,
    ) -> Pending:
        """Publishes the present values in the background, and returns at once.

        An optimizer's next step waits for the copy, and any other change fails it. A failure that
        nobody has asked for is raised by the publisher's next call.
        """
        return self._publishing.start(step, metadata, ttl, rollback, timeout)


class Staged:
    """A version, `info`, that is leased and ready to copy. Made by `Subscriber.prefetch()`."""

    def __init__(self, staging: Staging) -> None:
        self._staging = staging
        self.info: VersionInfo = staging.info

    async def apply(self, timeout: Seconds | None = None) -> VersionInfo:
        """Fills the model. It succeeds on all readers, or raises on all."""
        return await self._staging.apply(timeout).run_async()

    async def release(self) -> None:
        """Gives the version up without applying it."""
        self._staging.release()


class Subscriber:
    """Fills one model again and again. Made by `subscriber()`."""

    def __init__(self, subscribing: Subscribing) -> None:
        self._subscribing = subscribing

    @property
    def info(self) -> VersionInfo | None:
        """The version that it last loaded."""
        return self._subscribing.info

    async def update(self, timeout: Seconds | None = None) -> VersionInfo:
        """Waits for a version newer than the one it holds, and loads it."""
        return await self._subscribing.update(timeout).run_async()

    async def prefetch(self, version: int | None = None, timeout: Seconds | None = None) -> Staged:
        """Waits for that version or a newer one than it holds, and leases it. Fills nothing."""
        return Staged(await self._subscribing.prefetch(version, timeout).run_async())


class Queue:
    """Carries items, such as rollouts, each to one taker. Made by `queue()`."""

    def __init__(self, queueing: queues.Queueing) -> None:
        self._queueing = queueing

    async def put(self, item: object, timeout: Seconds | None = None) -> None:
        """Adds a tensor or an object. It waits while the queue is full."""
        await self._queueing.put([item], timeout).run_async()

    async def put_many(self, items: Iterable[object], timeout: Seconds | None = None) -> None:
        """Adds all of the items, in their order, or none."""
        await self._queueing.put(items, timeout).run_async()

    @asynccontextmanager
    async def take(
        self, max_items: int = 1, timeout: Seconds | None = None, *, return_exceptions: bool = False
    ) -> AsyncIterator[list[Any]]:
        """Waits for an item, and gives a list of the oldest, with their tensors on the CPU.

        They are acknowledged when the block ends. If it raises or is killed, they come again.
        With `return_exceptions`, the error of an item that cannot be loaded stands in its place.
        """
        take = Take(bool(return_exceptions))
        try:
            yield await self._queueing.take(take, max_items, timeout).run_async()
        except BaseException:
            await self._queueing.release(take).run_async()
            raise
        await self._queueing.acknowledge(take).run_async()

    async def info(self, timeout: Seconds | None = None) -> queues.QueueInfo:
        """How many items it has, and how long they have waited."""
        return await self._queueing.info(timeout).run_async()


initialize = awaitable(lifecycle.initialize)
initialize_spmd = awaitable(lifecycle.initialize_spmd)
connect = awaitable(lifecycle.connect)
shutdown = awaitable(lifecycle.shutdown)
put = awaitable(writing.put)
put_batch = awaitable(writing.put_batch)
put_state_dict = awaitable(writing.put_state_dict)
retract = awaitable(writing.retract)
get = awaitable(reading.get)
get_batch = awaitable(reading.get_batch)
get_state_dict = awaitable(reading.get_state_dict)
wait = awaitable(reading.wait)
versions = awaitable(catalog.versions)
entries = awaitable(catalog.entries)
readers = awaitable(holding.readers)
wait_for_readers = awaitable(holding.wait_for_readers)
exists = awaitable(catalog.exists)
keys = awaitable(catalog.keys)
delete = awaitable(catalog.delete)
delete_batch = awaitable(catalog.delete_batch)
pin = awaitable(catalog.pin)
unpin = awaitable(catalog.unpin)
publisher = awaitable(wrapping(writing.publisher, Publisher))
subscriber = awaitable(wrapping(reading.subscriber, Subscriber))
queue = awaitable(wrapping(queues.queue, Queue))


async def _each(pairs: Any) -> AsyncGenerator[Any, None]:
    if isinstance(pairs, AsyncIterable) and not isinstance(pairs, Mapping):
        async for pair in pairs:
            yield pair
    else:
        for pair in writing.pairs_of(pairs):
            yield pair


async def put_stream(
    key: str,
    pairs: Iterable[tuple[str, Any]] | AsyncIterable[tuple[str, Any]],
    store_name: str = DEFAULT_NAME,
    direct_rdma: bool = False,
    transfer_dtype: torch.dtype | None = None,
    *,
    max_bytes: int = BATCH_BYTES,
    keep_dtype: Iterable[str] | None = None,
    quantize: BlockFP8 | None = None,
    writers: Writers | None = None,
    may_differ: Iterable[str] | None = None,
    step: int | None = None,
    rollback: bool = False,
    metadata: dict[str, Any] | None = None,
    ttl: Seconds | None = None,
    durable: bool = False,
    timeout: Seconds | None = None,
) -> int:
    """Stores names and tensors as one version, as `put_state_dict` would. Returns its number.

    It keeps at most `max_bytes` of copies, and is done with a tensor before it asks for the next.
    If the iterator raises, nothing becomes visible.
    """
    labels = Labels(step, metadata, ttl, durable, rollback, may_differ)
    casting = transfer_dtype, keep_dtype, quantize
    streamed = writing.streamed_put(
        key, store_name, direct_rdma, casting, writers, labels, max_bytes, timeout
    )
    try:
        async for pair in _each(pairs):
            await streamed.add(pair).run_async()
        return await streamed.finish().run_async()
    finally:
        await streamed.close().run_async()


async def stream(
    key: str,
    device: torch.device | str | int = "cpu",
    max_bytes: int = BATCH_BYTES,
    *,
    version: int | None = None,
    step: int | None = None,
    store_name: str = DEFAULT_NAME,
    timeout: Seconds | None = None,
) -> AsyncGenerator[tuple[str, torch.Tensor], None]:
    """Yields each tensor of one version with its name, fetching `max_bytes` at a time."""
    streaming = Streaming(store_name, key, Wanted(version, step), device, max_bytes, timeout)
    try:
        while batch := await streaming.next_batch().run_async():
            while batch:
                yield batch.popleft()
    finally:
        streaming.close()


@asynccontextmanager
async def view(
    key: str,
    *,
    version: int | None = None,
    step: int | None = None,
    store_name: str = DEFAULT_NAME,
    timeout: Seconds | None = None,
) -> AsyncIterator[Any]:
    """Gives the value as tensors over this node's volume, to read only until the block ends."""
    viewing = Viewing()
    try:
        yield await viewing.open(store_name, key, Wanted(version, step), timeout).run_async()
        viewing.check()
    finally:
        viewing.close()


class Client:
    """The calls, bound to one store name. Made by `client()`."""

    def __init__(self, store_name: str) -> None:
        self.put = functools.partial(put, store_name=store_name)
        self.put_batch = functools.partial(put_batch, store_name=store_name)
        self.put_state_dict = functools.partial(put_state_dict, store_name=store_name)
        self.put_stream = functools.partial(put_stream, store_name=store_name)
        self.retract = functools.partial(retract, store_name=store_name)
        self.get = functools.partial(get, store_name=store_name)
        self.get_batch = functools.partial(get_batch, store_name=store_name)
        self.get_state_dict = functools.partial(get_state_dict, store_name=store_name)
        self.wait = functools.partial(wait, store_name=store_name)
        self.versions = functools.partial(versions, store_name=store_name)
        self.entries = functools.partial(entries, store_name=store_name)
        self.readers = functools.partial(readers, store_name=store_name)
        self.wait_for_readers = functools.partial(wait_for_readers, store_name=store_name)
        self.exists = functools.partial(exists, store_name=store_name)
        self.keys = functools.partial(keys, store_name=store_name)
        self.delete = functools.partial(delete, store_name=store_name)
        self.delete_batch = functools.partial(delete_batch, store_name=store_name)
        self.pin = functools.partial(pin, store_name=store_name)
        self.unpin = functools.partial(unpin, store_name=store_name)
        self.publisher = functools.partial(publisher, store_name=store_name)
        self.subscriber = functools.partial(subscriber, store_name=store_name)
        self.queue = functools.partial(queue, store_name=store_name)
        self.stream = functools.partial(stream, store_name=store_name)
        self.group = functools.partial(group, store_name=store_name)
        self.view = functools.partial(view, store_name=store_name)


async def client(
    store_name: str = DEFAULT_NAME,
    *,
    role: RankRole | None = None,
    group: object = None,
    timeout: Seconds | None = None,
) -> Client:
    """Connects, and gives the calls as methods.

    With the `role` of a publisher, this process's later `put_state_dict` calls have all ranks of
    its job as their `writers`, as pipeline stages need. `group` is ignored.
    """
    await lifecycle.reach(store_name, role, timeout).run_async()
    return Client(store_name)
