"""A state dict that is planned once and put many times."""

import threading
from typing import Any

from torchstore import _limits
from torchstore._call import Call, Job
from torchstore._errors import quoted
from torchstore._net import directory
from torchstore._values.prepared import Prepared
from torchstore._write.head_start import HeadStart
from torchstore._write.options import Casting, Labels
from torchstore._write.outgoing import Outgoing
from torchstore._write.put import Put, Source, writers_of


class Publishing:
    """Owns the plan, and makes it again whenever a tensor has moved."""

    def __init__(
        self,
        store_name: str,
        key: str,
        state_dict: object,
        writers: object,
        casting: Casting,
        labels: Labels,
        direct: bool,
        call: Call,
    ) -> None:
        self._store_name = store_name
        self._key = _limits.text("the key", key)
        self._state_dict = state_dict
        self._writers = writers
        self._casting = casting
        self._labels = labels
        self._direct = direct
        self._lock = threading.Lock()
        labels.ttl_millis()
        labels.is_durable(direct)
        self._prepare(recurs=False)
        connection = directory.connection(store_name)
        connection.local_links(call)
        if self._group:
            self._group.member(connection, call)

    def _prepare(self, recurs: bool) -> None:
        self._group = writers_of(self._state_dict, True, self._writers)
        prepared = Prepared(self._state_dict, writable=False, recurs=recurs)
        skips_replicas = self._writers is None and self._group is not None
        outgoing = Outgoing(prepared.tree, prepared.holdings, self._casting, skips_replicas)
        self._prepared = prepared
        self._source = Source(prepared.tree, prepared.holdings, outgoing, HeadStart(outgoing))

    def publish(
        self, step: Any, metadata: Any, ttl: Any, timeout: _limits.Seconds | None
    ) -> Job[int]:
        call = Call(timeout)
        labels = Labels(
            step, metadata, self._labels.ttl if ttl is None else ttl, self._labels.durable
        )
        put = Put(self._store_name, self._key, self._writers, labels, self._direct)

        def work(call: Call) -> int:
            with put:
                put.group = self._group
                with call.holding(self._lock), call.touching():
                    if not self._prepared.is_current():
                        self._prepare(recurs=True)
                    put.group = self._group
                    put.check(self._source)
                return put.send(directory.connection(self._store_name), call)

        return Job(f"publish {quoted(self._key)}", call, work)
