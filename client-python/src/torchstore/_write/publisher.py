"""A model that is planned once and put many times."""

import threading
from contextlib import ExitStack, closing
from typing import Any

from torchstore import _limits
from torchstore._call import Call, Work
from torchstore._errors import InvalidInput, PutAborted, quoted
from torchstore._models.checkpoint import Export
from torchstore._net import directory
from torchstore._plan.casting import Casting
from torchstore._values.followed import follow
from torchstore._write.guard import Guard
from torchstore._write.labels import Labels
from torchstore._write.prepared import PreparedPut
from torchstore._write.put import Put, Source, writers_of
from torchstore._write.stream import Batches


class Publishing:
    """Owns the plan, and makes it again whenever a tensor has moved."""

    def __init__(
        self,
        store_name: str,
        key: str,
        model: object,
        writers: object,
        casting: Casting,
        labels: Labels,
        direct: bool,
        lora: object,
        call: Call,
    ) -> None:
        self._store_name = store_name
        self._key = _limits.text("the key", key)
        self._followed = follow(model, writable=False)
        self._export = Export(model, lora, casting.dtype)
        self._writers = writers
        self._casting = casting
        self._labels = labels
        self._direct = direct
        self._lock = threading.Lock()
        labels.ttl_millis()
        labels.is_durable(direct)
        self._group = writers_of(None, True, writers)
        self._grouped: object = None
        self._prepared: PreparedPut | None = None
        if self._followed.is_materialized:
            with call.touching():
                self._source(call)
        connection = directory.connection(store_name)
        connection.local_sessions(call)
        if self._group:
            self._group.member(connection, call)

    def _source(self, call: Call) -> Source:
        tree, holdings, *_ = self._export.named(call.on_its_device(self._followed.look))
        if self._direct and self._export.is_computed:
            raise InvalidInput(
                "direct_rdma=True offers the model's own tensors, and its checkpoint must be "
                'computed from them. For LoRA, pass lora="adapter".'
            )
        if holdings.by_name is not self._grouped:
            self._group = writers_of(holdings.dtensors + holdings.wrappers, True, self._writers)
            self._grouped = holdings.by_name
        self._prepared = PreparedPut.after(self._prepared, tree, holdings, self._casting)
        return Source(tree, holdings, self._prepared)

    def publish(
        self, step: Any, metadata: Any, ttl: Any, rollback: Any, timeout: _limits.Seconds | None
    ) -> Work[int]:
        call = Call(timeout)
        ttl = self._labels.ttl if ttl is None else ttl
        labels = self._labels._replace(step=step, metadata=metadata, ttl=ttl, rollback=rollback)
        put = Put(self._store_name, self._key, self._writers, labels, self._direct)
        guard = Guard()

        def work(call: Call) -> int:
            with ExitStack() as stack:
                stack.enter_context(put).group = self._group
                with call.holding(self._lock), call.touching():
                    source = self._source(call)
                    put.group = self._group
                    if self._export.is_computed:
                        guard.begin(source.holdings, source.prepared, lasts=False)
                    else:
                        put.check(source)
                if not self._export.is_computed:
                    return put.send(directory.connection(self._store_name), call)
                stack.pop_all()
            return call.on_its_device(lambda: self._stream(put, guard, call))

        return Work(f"publish {quoted(self._key)}", call, work)

    def _stream(self, first: Put, guard: Guard, call: Call) -> int:
        """Each piece guards only its own copy, so the whole model is looked at before the last."""
        renaming, pairs = self._export.renaming, self._export.pairs()
        batches = Batches(self._store_name, first, self._writers, self._casting, renaming=renaming)
        with closing(batches):
            while True:
                with call.touching():
                    pair = next(pairs, None)
                    if pair is None and (change := guard.change()):
                        raise PutAborted(
                            f"{change} while it was being copied, so nothing is stored"
                        )
                if pair is None:
                    return batches.finish(call)
                batches.add(pair, call)
