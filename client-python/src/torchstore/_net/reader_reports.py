"""Tells the controller what this process's subscribers hold: at a change, and every few seconds."""

import threading
import time
from contextlib import suppress
from queue import Empty, SimpleQueue

from torchstore import _background
from torchstore._call import Call
from torchstore._errors import TorchStoreError
from torchstore._net.rpc import RpcClient
from torchstore._net.stubs import Controller
from torchstore.v1.controller_pb2 import ReaderStatus

_INTERVAL_SECONDS = 5.0
# A fork waits a second for a call of ours.
_ATTEMPT_SECONDS = 0.8


class ReaderReports:
    """Owns a thread from its first report on. `tell` is safe in a finalizer."""

    def __init__(self, controller: RpcClient) -> None:
        self._controller = controller
        self._changes: SimpleQueue[ReaderStatus | None] = SimpleQueue()
        self._unstarted = threading.Lock()
        self._thread: threading.Thread | None = None

    def tell(self, status: ReaderStatus) -> None:
        self._changes.put(status)
        if self._unstarted.acquire(blocking=False):
            self._thread = _background.start("readers", self._work)

    def _work(self) -> None:
        latest: dict[int, ReaderStatus] = {}
        due: dict[int, float] = {}
        while True:
            next_id = min(due, key=due.__getitem__, default=None)
            wait = None if next_id is None else max(0, due[next_id] - time.monotonic())
            with suppress(Empty):
                if (status := self._changes.get(timeout=wait)) is None:
                    break
                latest[status.id], due[status.id] = status, time.monotonic()
                continue
            assert next_id is not None
            is_heard = self._send(latest[next_id])
            due[next_id] = time.monotonic() + (_INTERVAL_SECONDS if is_heard else 1)
            if latest[next_id].has_left:
                del latest[next_id], due[next_id]
        for each in latest:
            self._send(ReaderStatus(id=each, has_left=True))

    def _send(self, status: ReaderStatus) -> bool:
        with _background.reporting(), suppress(TorchStoreError):
            call = Call(_ATTEMPT_SECONDS)
            self._controller.ask(Controller.ReportReader, status, call, background=True)
            return True
        return False

    def close(self) -> None:
        self._changes.put(None)
        if self._thread:
            self._thread.join(_ATTEMPT_SECONDS)
