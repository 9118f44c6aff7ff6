"""The puts of one plain call: the small values together, and a `Put` for each of the others."""

import functools
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack

from torchstore import _limits
from torchstore._call import Call, explain, explaining
from torchstore._errors import TorchStoreError, quoted
from torchstore._net import directory
from torchstore._net.connection import Connection
from torchstore._plan.casting import Casting, patterns
from torchstore._values import optimizers
from torchstore._values.holdings import Holdings
from torchstore._values.tree import Tree
from torchstore._write import abandoning, small
from torchstore._write.labels import Labels
from torchstore._write.prepared import PreparedPut
from torchstore._write.put import Put, Source, turn_of, writers_of
from torchstore._write.small import Small
from torchstore._write.turns import Turn
from torchstore.v1.controller_pb2 import OpenRequest

_THREADS = 8


class Batch:
    """Made on the caller's thread, where it takes a turn for each key. `send` must follow."""

    def __init__(
        self,
        store_name: str,
        entries: Mapping[str, object],
        writers: object,
        labels: Labels,
        is_state_dict: bool = False,
        casting: Callable[[], Casting] = Casting,
        direct: bool = False,
    ) -> None:
        self._store_name = store_name
        self._entries = dict(entries)
        self._writers = writers
        self._labels = labels
        self._is_state_dict = is_state_dict
        self._casting = casting
        self._direct = direct
        self._stack: ExitStack | None = None
        self._moment = optimizers.Moment()
        self._turns = dict(
            zip(
                entries,
                Turn.take_all(turn_of(store_name, key, writers) for key in entries),
                strict=True,
            )
        )

    def send(self, call: Call) -> dict[str, int]:
        """Checks all values before it sends any. Returns each one's version."""
        try:
            return self._send(call)
        except BaseException:
            if self._stack:
                self._stack.__exit__(*sys.exc_info())
            raise
        finally:
            if self._stack:
                self._stack.close()
            for turn in self._turns.values():
                turn.pass_on()

    def _send(self, call: Call) -> dict[str, int]:
        entries = self._entries
        may_be_small = self._writers is None and not (self._is_state_dict or self._labels.durable)
        large = [key for key in entries if not (may_be_small and small.may_be(entries[key]))]
        puts = self._begin(large, call) if large else {}
        connection = directory.connection(self._store_name)
        copies = self._copy([key for key in entries if key not in puts], call)
        if len(puts) + len(copies) < len(entries):
            puts |= self._begin([it for it in entries if it not in puts and it not in copies], call)
        if puts:
            self._check(puts, connection, call)
        versions = self._send_small(copies, connection, call) if copies else {}
        if len(versions) < len(copies):
            declined = self._begin([key for key in copies if key not in versions], call)
            self._check(declined, connection, call)
            puts |= declined

        def send(key: str) -> None:
            with explaining(f"put {quoted(key)}"):
                versions[key] = puts[key].send(connection, call)

        if puts:
            call.run_all([functools.partial(send, key) for key in puts], _THREADS)
        return {key: versions[key] for key in entries}

    def _begin(self, keys: Iterable[str], call: Call) -> dict[str, Put]:
        stack = self._stack = self._stack or ExitStack()
        puts = {}
        for key in keys:
            begun = self._turns[key], self._moment
            put = Put(self._store_name, key, self._writers, self._labels, self._direct, begun=begun)
            puts[key] = stack.enter_context(put)
        for key, put in puts.items():
            with explaining(f"put {quoted(key)}"):
                put.group = writers_of(self._entries[key], self._is_state_dict, self._writers)
                put.set_quantizes(bool(self._casting().quantize), call)
        return puts

    def _check(self, puts: Mapping[str, Put], connection: Connection, call: Call) -> None:
        for key, put in puts.items():
            with explaining(f"put {quoted(key)}"), call.touching():
                tree = Tree(self._entries[key], self._is_state_dict)
                holdings = Holdings(tree.entries, writable=False)
                last = connection.put_plans.get(put.checked_key())
                prepared = PreparedPut.after(last, tree, holdings, self._casting())
                source = Source(tree, holdings, connection.put_plans.put(key, prepared))
                put.check(source, "now" if len(self._entries) == 1 else "batched")

    def _copy(self, keys: list[str], call: Call) -> dict[str, Small]:
        """Those that are small indeed. Another object stays pickled, for its `Put`."""
        copies: dict[str, Small] = {}
        if not keys:
            return copies
        key = keys[0]
        try:
            if not self._labels.are_none():
                self._labels.checked_step()
                self._labels.fill(OpenRequest(), direct=False)
                patterns("may_differ", self._labels.may_differ)
            with call.touching():
                for key in keys:
                    copy = small.copy_of(self._entries[_limits.text("the key", key)])
                    if isinstance(copy, Small):
                        copies[key] = copy
                    elif copy:
                        self._entries[key] = copy
        except TorchStoreError as error:
            explain(error, f"put {quoted(key)}")
            raise
        # Only a `Put` can tell whether those were its tensors.
        return {} if self._moment.trained_since() else copies

    def _send_small(
        self, copies: dict[str, Small], connection: Connection, call: Call
    ) -> dict[str, int]:
        for key in copies:
            self._turns[key].wait(call)
            abandoning.report(connection, key, call)
        return small.send(connection, copies, self._labels, call)
