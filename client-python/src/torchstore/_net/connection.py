"""This process's connection to one store name."""

import json
import logging
import os
import threading
import time
import uuid
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from torchstore import _limits
from torchstore._call import Call
from torchstore._errors import quoted
from torchstore._layout import Layout, Schema
from torchstore._lru import Lru
from torchstore._net import reports
from torchstore._net.credentials import Credentials
from torchstore._net.heartbeats import Heartbeats
from torchstore._net.reader_reports import ReaderReports
from torchstore._net.rpc import RpcClient
from torchstore._net.sequences import Sequences
from torchstore._net.session import HolderSession
from torchstore._net.stubs import Controller, Method
from torchstore._strategy import TorchStoreStrategy
from torchstore.v1 import common_pb2 as common
from torchstore.v1 import controller_pb2 as wire

# A node's volume may start after its clients.
_LOOK_AGAIN_SECONDS = 10.0
# The controller ends a meeting itself, a little before the call's own deadline.
_GRACE_SECONDS = 2.0
# Of schemas. A plan takes a few times what its schema does.
_PLANNED_BYTES = 32 << 20

_Meeting = TypeVar("_Meeting", wire.JoinRequest, wire.MeetRequest)

_log = logging.getLogger("torchstore")


@dataclass(frozen=True)
class Target:
    """Where a store is, and how far it is trusted."""

    addresses: Sequence[str]
    credentials: Credentials
    allow_pickle: bool = False
    record: Path | None = None
    """For a private store, a file that exists while it does."""


class Surroundings:
    """The store as it was a few seconds ago, with the sessions that there are to its volumes."""

    def __init__(self, info: wire.StoreInfo) -> None:
        self.info = info
        self.store_id, self.format, self.replication = info.store_id, info.format, info.replication
        self.has_one_volume = len(info.volumes) == 1
        self.until = time.monotonic() + _LOOK_AGAIN_SECONDS
        self.sessions: list[HolderSession] = []
        self.session_count = 0


class Connection:
    """Owns the channel to the controller, the sessions to volumes, and the caches of plans."""

    def __init__(self, name: str, target: Target, strategy: TorchStoreStrategy) -> None:
        self.name = name
        self.target = target
        self.strategy = strategy
        self.client_id = uuid.uuid4().hex
        self.controller = RpcClient("store", target.addresses, target.credentials)
        self.reports_to = reports.Collector(self.controller, Controller.Report)
        self.heartbeats = Heartbeats(self.controller)
        self.reader_reports = ReaderReports(self.controller)
        self.sequences = Sequences(self.controller)
        self.store_id = ""
        """That of the store which last answered."""
        self.waited_on: Lru[str] = Lru(4096)
        """By key, the store that the last wait's version came from."""
        self.schemas: weakref.WeakValueDictionary[bytes, Schema] = weakref.WeakValueDictionary()
        self.layouts: weakref.WeakValueDictionary[bytes, Layout] = weakref.WeakValueDictionary()
        self.in_use: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()
        """The contents that `contents` or a plan has, and which keep their layouts and schemas."""
        self.contents: Lru[Any] = Lru(256, lambda contents: contents.memory_bytes)
        self.small_layouts: Lru[Layout] = Lru(4096)
        self.sent: Lru[bool] = Lru(1024)
        self.put_plans: Lru[Any] = Lru(
            8, lambda put: put.plan.layout.schema.memory_bytes, _PLANNED_BYTES
        )
        self.get_plans: Lru[Any] = Lru(8, lambda plan: plan.contents.memory_bytes, _PLANNED_BYTES)
        self.offers: Any = None
        """What this process offers for direct sync, once it has."""
        self.groups: weakref.WeakSet[Any] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._losses: Lru[bool] = Lru(4096)
        self._sessions: dict[str, HolderSession] = {}
        self._writers: Lru[HolderSession] = Lru(_limits.WRITERS // 16)
        self._volumes: tuple[str, list[HolderSession], float] | None = None
        self._surroundings: Surroundings | None = None
        self._session_count = 0

    @property
    def trusts_pickles(self) -> bool:
        allowed = os.environ.get("TORCHSTORE_ALLOW_PICKLE", "").strip().lower() in (
            "1",
            "true",
            "yes",
        )
        return allowed or self.target.allow_pickle

    def key(self, name: object) -> common.Key:
        return common.Key(space=self.name, name=_limits.text("the key", name))

    def describe(self, call: Call) -> wire.StoreInfo:
        info = self.controller.ask(Controller.Describe, wire.DescribeRequest(), call)
        self.store_id = info.store_id
        self._surroundings = Surroundings(info)
        return info

    def surroundings(self, call: Call) -> Surroundings:
        known = self._surroundings
        if known is None or known.store_id != self.store_id or time.monotonic() > known.until:
            known = Surroundings(self.describe(call))
        if known.session_count != (count := self._session_count):
            known.sessions = [
                session
                for volume in known.info.volumes
                if not volume.away
                and (session := self._sessions.get(volume.ref.id))
                and session.info.ref == volume.ref
            ]
            known.session_count = count
        self._surroundings = known
        return known

    def forget_surroundings(self) -> None:
        self._surroundings = None

    def locate(self, key: str, version: int | None, call: Call) -> wire.Located:
        request = wire.LocateRequest(key=self.key(key), version=version)
        return self.found(key, self.controller.ask(Controller.Locate, request, call))

    def versions(self, key: str, call: Call) -> wire.ListVersionsReply:
        request = wire.ListVersionsRequest(key=self.key(key))
        return self.controller.ask(Controller.ListVersions, request, call)

    def found(self, key: str, located: wire.Located) -> wire.Located:
        """Notes which store has answered, and reports each lost version once."""
        self.store_id = located.store_id
        if located.lost_version and not self._losses.get((self.store_id, located.lost_version)):
            self._losses.put((self.store_id, located.lost_version), True)
            _log.warning(
                "Version %d of %s is lost, and version %d is the newest that survived.",
                located.lost_version,
                quoted(key),
                located.version.number,
            )
        return located

    def meet(
        self, method: Method[_Meeting, wire.MeetReply], request: _Meeting, word: object, call: Call
    ) -> list[Any]:
        """What each rank has said, once all have come."""
        request.word = json.dumps(word).encode()
        request.wait_millis = int(call.attempt_seconds() * 1000)
        reply = self.controller.wait_for(method, request, call, _GRACE_SECONDS)
        return [json.loads(each) for each in reply.words]

    def session(self, volume: common.VolumeInfo, call: Call) -> HolderSession:
        if volume.offer:
            return self._session_to_writer(volume, call)
        with call.holding(self._lock):
            session = self._sessions.get(volume.ref.id)
            if session is None or session.info.ref != volume.ref:
                session = HolderSession(
                    volume, self.client_id, self.target.credentials, call, self.controller
                )
                self._sessions[volume.ref.id] = session
                self.controller.relay = session.relay or self.controller.relay
                self._session_count += 1
            return session

    def _session_to_writer(self, writer: common.VolumeInfo, call: Call) -> HolderSession:
        with call.holding(self._lock):
            return self._writers.make(
                writer.ref.id,
                lambda: HolderSession(writer, self.client_id, Credentials(), call, self.controller),
            )

    def local_sessions(self, call: Call) -> list[HolderSession]:
        known = self._volumes
        if (
            not known
            or known[0] != self.store_id
            or any(session.is_gone for session in known[1])
            or (not known[1] and time.monotonic() - known[2] > _LOOK_AGAIN_SECONDS)
        ):
            info = self.describe(call)
            sessions = [self.session(volume, call) for volume in info.volumes if not volume.away]
            known = (
                info.store_id,
                [session for session in sessions if session.is_local],
                time.monotonic(),
            )
            self._volumes = known if sessions else None
        return known[1]

    def close(self) -> None:
        """Ends the waits. Copies under way and open views keep their sessions until they end."""
        if self.offers:
            self.offers.close()
            self.offers = None
        for group in list(self.groups):
            group.close()
        self.heartbeats.close()
        self.reader_reports.close()
        reports.flush()
        self.controller.close()
        self._sessions = {}
        self._writers = Lru(0)
        self._volumes = self._surroundings = None
