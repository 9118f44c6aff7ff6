"""A model that is planned once and put many times."""

import functools
import threading
from contextlib import ExitStack, closing
from typing import Any

import torch

from torchstore import _limits
from torchstore._call import Call, Work, explaining
from torchstore._copy import cuda
from torchstore._copy.families import HOST
from torchstore._errors import InvalidInput, PutAborted, quoted
from torchstore._models.checkpoint import Export
from torchstore._net import directory
from torchstore._plan.casting import Casting
from torchstore._transports import warming
from torchstore._transports.warming import Warming
from torchstore._values import optimizers
from torchstore._values.followed import Buffered, Followed, follow
from torchstore._write import pending
from torchstore._write.guard import Guard
from torchstore._write.labels import Labels
from torchstore._write.needs import need_of
from torchstore._write.pending import Pending
from torchstore._write.prepared import PreparedPut
from torchstore._write.put import Put, Source, When, writers_of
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
        self._buffered = Buffered(model) if Buffered.is_needed(model) else None  # type: ignore[arg-type]
        self._last_copied: threading.Event | None = None
        self._begun: list[Pending] = []
        self._export = Export(model, lora, casting)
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
        self._warming: Warming | None = None
        if self._followed.is_materialized:
            with call.touching():
                source = self._source(call)
                if source.prepared.nbytes >= warming.LEAST_BYTES:
                    Guard().begin(source.holdings, source.prepared, direct)
        connection = directory.connection(store_name)
        connection.local_sessions(call)
        if self._group:
            self._group.member(connection, call)
        if (prepared := self._prepared) and not direct:
            need = functools.partial(need_of, connection, self._key, prepared, self._group)
            self._warming = Warming(
                connection, prepared.gpus or {HOST}, prepared.nbytes, call, need
            )

    def _source(self, call: Call, followed: Followed | None = None) -> Source:
        tree, holdings, *_ = self._export.named(
            call.on_its_device((followed or self._followed).look)
        )
        if self._direct and self._export.is_computed:
            raise InvalidInput(
                "direct_rdma=True offers the model's own tensors, and its checkpoint must be "
                'computed from them. For LoRA, pass lora="adapter".'
            )
        if holdings.by_name is not self._grouped:
            self._group = writers_of(holdings.dtensors + holdings.wrappers, True, self._writers)
            self._grouped = holdings.by_name
        # What is computed from the model is quantized piece by piece.
        casting = self._casting._replace(quantize=()) if self._export.is_computed else self._casting
        self._prepared = PreparedPut.after(self._prepared, tree, holdings, casting)
        return Source(tree, holdings, self._prepared)

    def _put(self, step: Any, metadata: Any, ttl: Any, rollback: Any) -> Put:
        if self._warming:
            self._warming.syncs += 1
        ttl = self._labels.ttl if ttl is None else ttl
        labels = self._labels._replace(step=step, metadata=metadata, ttl=ttl, rollback=rollback)
        return Put(self._store_name, self._key, self._writers, labels, self._direct)

    def _look(
        self, put: Put, guard: Guard, when: When, earlier: list[Pending], call: Call
    ) -> Source | None:
        """Follows the `earlier` puts. Leaves this one to its caller. None if it is streamed."""
        with ExitStack() as stack:
            stack.enter_context(put).group = self._group
            # As the last look found, in case this one fails.
            put.set_quantizes(bool(self._prepared and self._prepared.quantizes), call)
            pending.await_each(earlier, call)
            buffered = self._buffered if when == "background" else None
            if buffered and self._last_copied:
                self._last_copied.wait()
            with call.holding(self._lock), call.touching():
                pending.raise_unseen(self._begun)
                source = self._source(call, buffered)
                put.group = self._group
                is_computed = self._export.is_computed
                put.set_quantizes(source.prepared.quantizes, call)
                if is_computed:
                    guard.begin(source.holdings, source.prepared, lasts=False)
                else:
                    put.check(source, when)
            stack.pop_all()
        return None if is_computed else source

    def _send(self, put: Put, call: Call) -> int:
        with put:
            return put.send(directory.connection(self._store_name), call)

    def publish(
        self, step: Any, metadata: Any, ttl: Any, rollback: Any, timeout: _limits.Seconds | None
    ) -> Work[int]:
        call = Call(timeout)
        put, guard, earlier = self._put(step, metadata, ttl, rollback), Guard(), list(self._begun)

        def work(call: Call) -> int:
            if self._look(put, guard, "now", earlier, call):
                return self._send(put, call)
            return call.on_its_device(lambda: self._stream(put, guard, call))

        return Work(f"publish {quoted(self._key)}", call, work)

    def start(
        self, step: Any, metadata: Any, ttl: Any, rollback: Any, timeout: _limits.Seconds | None
    ) -> Pending:
        what, call = f"publish {quoted(self._key)}", Call(timeout)
        with explaining(what):
            if self._direct:
                raise InvalidInput("direct_rdma=True copies nothing, so there is nothing to start")
            put, guard = self._put(step, metadata, ttl, rollback), Guard()
            if not (source := self._look(put, guard, "background", [], call)):
                version = self._stream(put, guard, call)
                return Pending(self._store_name, lambda: version)
        # A tensor that is offloaded meanwhile would give up its memory.
        kept = list(map(torch.Tensor.untyped_storage, source.holdings.tensors))
        beside = call.on(map(cuda.forked_stream, source.prepared.gpus))
        optimizers.copies.value.add(put.copied)
        self._last_copied = put.copied

        def send() -> int:
            try:
                return beside.as_caller(Work(what, beside, functools.partial(self._send, put)).run)
            finally:
                optimizers.copies.value.discard(put.copied)
                kept.clear()

        self._begun.append(begun := Pending(self._store_name, send))
        return begun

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
