"""Locates several keys in one call, which also brings the small values' bytes."""

import functools
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from torchstore import _stats
from torchstore._call import Call
from torchstore._copy import raw
from torchstore._errors import Unavailable, Unsupported
from torchstore._layout import Layout, Schema
from torchstore._limits import INLINE_BYTES
from torchstore._net import nearest, reports
from torchstore._net.connection import Connection
from torchstore._net.session import HolderSession
from torchstore._net.stubs import Controller, Volume
from torchstore._read.sources import BRIEF_PATIENCE_SECONDS, HOLDERS_AT_ONCE
from torchstore._transports.choice import Choice
from torchstore._transports.registry import GRPC
from torchstore._values import objects
from torchstore._values.tree import label
from torchstore.v1 import layout_pb2
from torchstore.v1.controller_pb2 import Keys, Values
from torchstore.v1.volume_pb2 import GetRequest

_MOST_KEYS = 1000


class Fetched:
    """What came for some keys. One that is missing must be located by itself."""

    def __init__(self, connection: Connection, keys: Sequence[str], call: Call) -> None:
        self.values: dict[str, Values.Value] = {}
        self._connection = connection
        self._replies: list[Values] = []
        self._blobs: dict[bytes, bytes] = {}
        if Choice.of(connection.strategy).forced not in (None, GRPC):
            return
        store = connection.surroundings(call)
        for start in range(0, len(keys) if store.format >= nearest.FORMAT else 0, _MOST_KEYS):
            some = keys[start : start + _MOST_KEYS]
            self._fetch(some, nearest.to_get(store, some[0]), len(keys) > 1, call)

    def _fetch(
        self, keys: Sequence[str], near: HolderSession | None, is_batch: bool, call: Call
    ) -> None:
        connection = self._connection
        if not (near and self._ask(near, keys, call)) and is_batch:
            request = Keys(space=connection.name, names=keys)
            self._note(keys, connection.controller.ask(Controller.LocateAll, request, call))
        if is_batch:
            elsewhere = self._by_holder(keys, call).items()
            tasks = [
                functools.partial(self._ask, *each, call)
                for each in elsewhere
                if each[0] is not near
            ]
            call.run_all(tasks, HOLDERS_AT_ONCE)

    def _by_holder(self, keys: Sequence[str], call: Call) -> dict[HolderSession, list[str]]:
        by_holder: dict[HolderSession, list[str]] = {}
        for key in keys:
            if (value := self.values.get(key)) and not value.HasField("data"):
                piece, *others = value.located.pieces
                if not others and 0 < piece.size_bytes <= INLINE_BYTES and not piece.holders[0].gpu:
                    holder = value.located.volumes[0]
                    if not (holder.offer or holder.away):
                        by_holder.setdefault(self._connection.session(holder, call), []).append(key)
        return by_holder

    def _ask(self, volume: HolderSession, keys: Sequence[str], call: Call) -> bool:
        request = GetRequest(
            volume=volume.info.ref, keys=Keys(space=self._connection.name, names=keys)
        )
        try:
            reply = volume.ask(
                Volume.Get, request, call, background=True, patience=BRIEF_PATIENCE_SECONDS
            )
        except Unsupported:
            volume.takes_values = False
        except Unavailable:
            self._connection.forget_surroundings()
        else:
            self._note(keys, reply)
            return True
        return False

    def _note(self, keys: Sequence[str], reply: Values) -> None:
        self._replies.append(reply)
        for key, value in zip(keys, reply.values, strict=True):
            if value.HasField("located"):
                self._connection.found(key, value.located)
                self.values[key] = value

    def _layout(self, digest: bytes) -> Layout | None:
        known: Layout | None = self._connection.small_layouts.get(digest)
        if known:
            return known
        while self._replies:
            self._blobs |= {
                hashlib.sha256(blob).digest(): blob for blob in self._replies.pop().blobs
            }
        with suppress(KeyError):
            blob = self._blobs[digest]
            layout = Layout(blob, Schema(self._blobs[layout_pb2.Layout.FromString(blob).schema]))
            self._connection.layouts[digest] = layout
            return self._connection.small_layouts.put(digest, layout)
        return None

    def whole(self, key: str, is_wanted: bool = True) -> list[Any]:
        """The value in a list, if it came and is one whole tensor or object. Or else nothing.

        Its layout is known afterwards, even if it is not wanted that way.
        """
        value = self.values.get(key)
        if value is None or not value.HasField("data"):
            return []
        located, connection = value.located, self._connection
        layout = self._layout(located.pieces[0].layout)
        if not (is_wanted and layout) or layout.schema.is_state_dict or len(layout.boxes[0]) != 1:
            return []
        form, data = layout.schema.forms[0], value.data
        if form.is_object:
            made = objects.unpickled(label(""), data[8:], connection.trusts_pickles)
        else:
            made = raw.tensor_of(data, form.dtype, form.shape)
        _stats.moved(GRPC.name, True, len(data) if form.is_object else made.nbytes)
        reports.loaded(connection.reports_to, located.store_id, located.version.number)
        return [made]
