"""One version from entries that come one at a time, as a piece for each batch of them."""

import copy
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from torchstore import _limits
from torchstore._call import Call, Work
from torchstore._errors import InvalidInput, quoted
from torchstore._net import directory
from torchstore._plan.casting import Casting
from torchstore._plan.renaming import Renaming
from torchstore._values import wrappers
from torchstore._values.holdings import Holdings
from torchstore._values.shards import LocalShard, LocalShards
from torchstore._values.tree import Tree, label
from torchstore._write.edges import nothing_to_quantize
from torchstore._write.prepared import PreparedPut
from torchstore._write.put import Put, Source, writers_of

T = TypeVar("T")

# An entry costs about this much beside its elements, so a batch of tiny ones ends too.
_ENTRY_BYTES = 4096


def _copy_of(value: Any) -> Any:
    if isinstance(value, LocalShards):
        return LocalShards(map(_copy_of, value))
    if isinstance(value, LocalShard):
        return LocalShard(_copy_of(value.tensor), tuple(value.offsets), tuple(value.global_shape))
    return value.detach().clone() if isinstance(value, torch.Tensor) else copy.deepcopy(value)


class Batches:
    """Owns the put of the piece to come, and copies of its entries. `close` must follow.

    The entry that fills a batch is not copied, but sent with it before `add` returns.
    """

    def __init__(
        self,
        store_name: str,
        first: Put,
        writers: object,
        casting: Casting,
        max_bytes: int = _limits.BATCH_BYTES,
        renaming: Renaming | None = None,
    ) -> None:
        self._store_name = store_name
        self._put, first.is_streamed = first, True
        self._writers = writers
        self._casting = casting._replace(is_streamed=True)
        self._room = self._max_bytes = max_bytes
        self._renaming = renaming or Renaming({})
        self._names: set[str] = set()
        self._batch: dict[str, object] = {}
        self._has_sent = self._has_quantized = False

    def add(self, pair: Any, call: Call) -> None:
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str)):
            raise InvalidInput(f"each item must be a name and a tensor, not {quoted(pair)}")
        name, value = pair
        if name in self._names:
            raise InvalidInput(f"{label(name)} comes twice")
        self._names.add(name)
        if self._put.group is None:
            self._put.group = writers_of([value], True, self._writers)
            if self._put.group and self._has_sent:
                raise InvalidInput(f"{label(name)} is the first to be sharded: pass writers=")
        with call.touching():
            self._room -= _ENTRY_BYTES + sum(each.nbytes for each in wrappers.all_leaves(value))
            self._batch[name] = _copy_of(value) if self._room > 0 else value
        if self._room <= 0:
            self._send(call, more=True)
            self._put = self._put.following()

    def finish(self, call: Call) -> int:
        return self._send(call, more=False)

    def _send(self, call: Call, more: bool) -> int:
        batch, self._batch, self._room = self._batch, {}, self._max_bytes
        self._put.more = more
        with call.touching():
            tree = Tree(batch, is_state_dict=True)
            holdings = Holdings(tree.entries, writable=False, recurs=False)
            tree, holdings = self._renaming.apply(tree, holdings, is_part=self._has_sent)
            prepared = PreparedPut(tree, holdings, self._casting)
            self._has_quantized |= prepared.plan.scaled is not None
            if self._casting.quantize and not (more or self._has_quantized):
                raise nothing_to_quantize()
            self._put.check(Source(tree, holdings, prepared))
        self._has_sent = True
        return self._put.send(directory.connection(self._store_name), call)

    def close(self) -> None:
        self._batch = {}
        self._put.__exit__()


class StreamedPut:
    """The steps of `put_stream`. Each has the whole timeout."""

    def __init__(self, what: str, batches: Batches, timeout: _limits.Seconds | None) -> None:
        self._what = what
        self._batches = batches
        self._timeout = timeout
        self._lock = threading.Lock()

    def _step(self, body: Callable[[Call], T]) -> Work[T]:
        def work(call: Call) -> T:
            with self._lock:  # A cancelled step may still be under way.
                return body(call)

        return Work(self._what, Call(self._timeout), work)

    def add(self, pair: object) -> Work[None]:
        return self._step(lambda call: self._batches.add(pair, call))

    def finish(self) -> Work[int]:
        return self._step(self._batches.finish)

    def close(self) -> Work[None]:
        return self._step(lambda _: self._batches.close())
