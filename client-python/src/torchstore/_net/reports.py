"""Tells the services what their metrics cannot see for themselves.

A call only queues an event. A thread sends them a moment later, and sleeps while there are none.
What is left goes when a connection closes or the process exits.
"""

import multiprocessing.util
import secrets
import threading
import time
from collections import defaultdict, deque
from contextlib import suppress
from typing import NamedTuple

from torchstore import _background
from torchstore._call import Call
from torchstore._errors import DeadlineExceeded, TorchStoreError, Unavailable
from torchstore._lru import Lru
from torchstore._net.rpc import RpcClient
from torchstore._net.stubs import Method
from torchstore._process import PerProcess
from torchstore.v1.common_pb2 import Done
from torchstore.v1.report_pb2 import (
    DIRECTION_UNSPECIFIED,
    ClientReport,
    DeltaBytes,
    Direction,
    WholeCause,
)

_DELAY_SECONDS = 0.5
# A fork waits a second for a call of ours.
_ATTEMPT_SECONDS = 0.8
_PARTING_SECONDS = 2.0
_MOST_EVENTS = 16_384
_RETRY_SECONDS = 60.0

_Event = tuple[str, str, Direction, int]
"""A field of report.proto, a transport, a direction and an amount."""
_Load = tuple[str, int, float]
"""A store, a version, and when its load ended."""


class Collector(NamedTuple):
    """A service that takes reports."""

    client: RpcClient
    method: Method[ClientReport, Done]


class _Reporter:
    """Owns what is yet to be sent. Adding to it takes no lock."""

    def __init__(self) -> None:
        self._events: deque[tuple[Collector, _Event | _Load | DeltaBytes]] = deque()
        self._due = threading.Event()
        self._unstarted = threading.Lock()
        self._sending = threading.Lock()
        self._unanswered: dict[Collector, list[tuple[float, ClientReport]]] = {}
        """Each with the time when it is given up."""
        self._loaded: Lru[bool] = Lru(4096)

    def add(self, collector: Collector, event: _Event | _Load | DeltaBytes) -> None:
        self._events.append((collector, event))
        if multiprocessing.util.is_exiting():
            self.flush()
        elif not self._due.is_set():
            self._due.set()
            if self._unstarted.acquire(blocking=False):
                # Unlike atexit, this also runs in a child of multiprocessing.
                multiprocessing.util.Finalize(None, self.flush, exitpriority=0)
                with suppress(RuntimeError):  # The interpreter is exiting.
                    _background.start("report", self._work)

    def _work(self) -> None:
        while self._due.wait():
            time.sleep(_DELAY_SECONDS)
            self._due.clear()
            with _background.reporting():
                self.flush(_ATTEMPT_SECONDS)

    def flush(self, seconds: float = _PARTING_SECONDS) -> None:
        """What gets no answer goes with the next events, so that an idle client does nothing."""
        with self._sending:
            fresh: dict[Collector, list[_Event | _Load | DeltaBytes]] = {
                collector: [] for collector in self._unanswered
            }
            for _ in range(len(self._events)):
                collector, event = self._events.popleft()
                fresh.setdefault(collector, []).append(event)
            call = Call(seconds)
            for collector, events in fresh.items():
                now = time.monotonic()
                owed = [each for each in self._unanswered.pop(collector, []) if each[0] > now]
                for start in range(0, len(events), _MOST_EVENTS):
                    report = self._report(events[start : start + _MOST_EVENTS])
                    owed.append((now + _RETRY_SECONDS, report))
                while owed and _is_settled(collector, owed[0][1], call):
                    del owed[0]
                for _, report in owed:
                    del report.loads[:]  # Their ages will be wrong by then.
                if owed:
                    self._unanswered[collector] = owed

    def _report(self, events: list[_Event | _Load | DeltaBytes]) -> ClientReport:
        report = ClientReport(id=secrets.randbits(64))
        amounts: defaultdict[tuple[str, str, Direction], list[int]] = defaultdict(list)
        for event in events:
            if isinstance(event, DeltaBytes):
                report.deltas.append(event)
            elif len(event) == 4:
                amounts[event[:3]].append(event[3])
            elif not self._loaded.get(event[:2]):
                self._loaded.put(event[:2], True)
                report.loads.add(version=event[1], micros_ago=_micros(time.monotonic() - event[2]))
        for (field, transport, direction), each in amounts.items():
            if field == "micros":
                report.copies.add(transport=transport, direction=direction, micros=each)
            elif direction == DIRECTION_UNSPECIFIED:
                setattr(report.lookups.add(transport=transport), field, sum(each))
            else:
                setattr(
                    report.copies.add(transport=transport, direction=direction), field, sum(each)
                )
        return report


def _is_settled(collector: Collector, report: ClientReport, call: Call) -> bool:
    """Whether it was taken or never will be."""
    try:
        if report.copies or report.lookups or report.loads or report.deltas:
            collector.client.ask(collector.method, report, call, background=True)
    except TorchStoreError as error:
        return not isinstance(error, Unavailable | DeadlineExceeded)
    return True


def _micros(seconds: float) -> int:
    return int(seconds * 1e6)


_reporter = PerProcess(_Reporter)


def moved_unseen(collector: Collector, transport: str, direction: Direction, nbytes: int) -> None:
    """Counts bytes that no volume has."""
    _reporter.value.add(collector, ("unseen_bytes", transport, direction, nbytes))


def took(collector: Collector, transport: str, direction: Direction, seconds: float) -> None:
    _reporter.value.add(collector, ("micros", transport, direction, _micros(seconds)))


def failed(collector: Collector, transport: str, direction: Direction) -> None:
    _reporter.value.add(collector, ("errors", transport, direction, 1))


def fell_back(collector: Collector, transport: str, direction: Direction) -> None:
    _reporter.value.add(collector, ("fallbacks", transport, direction, 1))


def looked_up(collector: Collector, transport: str, found: bool) -> None:
    _reporter.value.add(
        collector, ("hits" if found else "misses", transport, DIRECTION_UNSPECIFIED, 1)
    )


def delta(collector: Collector, cause: WholeCause, into_gpu: bool, nbytes: int) -> None:
    """Counts bytes that went whole for that cause, or with none bytes that a delta saved."""
    if nbytes:
        _reporter.value.add(collector, DeltaBytes(cause=cause, bytes=nbytes, into_gpu=into_gpu))


def loaded(controller: Collector, store_id: str, version: int) -> None:
    _reporter.value.add(controller, (store_id, version, time.monotonic()))


def flush() -> None:
    """Returns once all is sent, or a service has been silent for a moment."""
    _reporter.value.flush()
