"""Tells the controller that this process still runs, while ranks of its run have yet to put.

A rank whose process began only after all the others had died is of another start of the job.
"""

import sys
import threading
from contextlib import suppress

from torchstore import _background
from torchstore._call import Call
from torchstore._errors import TorchStoreError
from torchstore._net.rpc import RpcClient
from torchstore._net.stubs import Controller
from torchstore.v1.controller_pb2 import Put

_INTERVAL_SECONDS = 1.0
_PATIENCE_SECONDS = 2.0


class Heartbeats:
    """Owns a thread for as long as any rank is awaited."""

    def __init__(self, controller: RpcClient) -> None:
        self._controller = controller
        self._lock = threading.Lock()
        self._latest: dict[str, Put] = {}
        """By run. Once all its ranks have put any key, the controller knows that they overlap."""

    def keep_up(self, put: Put) -> None:
        with self._lock:
            if not self._latest:
                # No daemon, so that a program which ends waits for its last word.
                _background.start("heartbeat", self._beat, daemon=False)
            self._latest[put.writer.run] = put

    def _beat(self) -> None:
        main = threading.main_thread()
        while True:
            main.join(_INTERVAL_SECONDS)
            if not main.is_alive():
                self.close()
            settled = [put for put in list(self._latest.values()) if not self._is_awaited(put)]
            with self._lock:
                for put in settled:
                    if self._latest.get(put.writer.run) is put:
                        del self._latest[put.writer.run]
                if not self._latest:
                    return

    def _is_awaited(self, put: Put) -> bool:
        with _background.reporting(), suppress(TorchStoreError):
            call = Call(_PATIENCE_SECONDS)
            return self._controller.ask(Controller.Heartbeat, put, call).ranks_awaited
        return True

    def close(self) -> None:
        """Ranks that come later then join, unless the program is ending with an exception."""
        with self._lock:
            awaited, self._latest = list(self._latest.values()), {}
        is_failing = hasattr(sys, "last_value") and not threading.main_thread().is_alive()
        if awaited and not is_failing:
            last = Put(finished=True)
            last.MergeFrom(awaited[0])
            self._is_awaited(last)
