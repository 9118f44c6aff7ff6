"""What a subscriber says of itself, and what the store says of a key's subscribers."""

import secrets
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torchstore._errors import DeadlineExceeded
from torchstore._net.connection import Connection
from torchstore._process import described, when_collected
from torchstore.v1 import controller_pb2 as wire

_ERROR_BYTES = 400


@dataclass(frozen=True)
class ReaderInfo:
    """A subscriber, or ranks that subscribe together. `version` is None while it holds none.

    `last_sync` has the seconds of each phase: "plan", "fetch", "wait", "copy" and "engine".
    """

    process: str
    version: int | None
    step: int | None
    lag_steps: int | None
    lag_seconds: float
    last_sync: dict[str, float]
    error: str | None


def reader_info_of(reader: wire.ReaderInfo) -> ReaderInfo:
    status = reader.status
    return ReaderInfo(
        process=status.process,
        version=status.version or None,
        step=status.step if status.HasField("step") else None,
        lag_steps=reader.lag_steps if reader.HasField("lag_steps") else None,
        lag_seconds=reader.lag_millis / 1e3,
        last_sync={
            field.removesuffix("_micros"): getattr(status.last_sync, field) / 1e6
            for field in wire.SyncTimes.DESCRIPTOR.fields_by_name
        },
        error=status.error or None,
    )


class Stopwatch:
    """Divides a sync's time among the phases of `SyncTimes`."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.start()

    def start(self) -> None:
        self._lap_began = time.monotonic()

    def lap(self, phase: str) -> None:
        began = self._lap_began
        self.start()
        self.seconds[phase] += self._lap_began - began


class Listing:
    """Keeps one reader listed at the store for as long as it lives, unless it is `silent`."""

    def __init__(self, key: str, silent: bool = False) -> None:
        self._key = key
        self._silent = silent
        self._status = wire.ReaderStatus(id=secrets.randbits(48), process=described())
        self._connection: Connection | None = None

    def at(self, connection: Connection) -> None:
        if connection is not self._connection and not self._silent:
            self._connection, reports = connection, connection.reader_reports
            left = wire.ReaderStatus(id=self._status.id, has_left=True)
            when_collected(self, lambda: reports.tell(left))
            self._tell(key=connection.key(self._key))

    def holds(
        self, version: int, step: int | None, store_id: str, seconds: Mapping[str, float]
    ) -> None:
        times = {f"{phase}_micros": int(each * 1e6) for phase, each in seconds.items()}
        self._tell(
            version=version,
            step=step,
            store_id=store_id,
            last_sync=wire.SyncTimes(**times),
            error="",
        )

    def holds_none(self) -> None:
        self._tell(version=0, step=None)

    def failed(self, error: object) -> None:
        cut = str(error).encode(errors="replace")[:_ERROR_BYTES]
        self._tell(error=cut.decode(errors="ignore"))

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        """To wait in vain for a version is none."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, DeadlineExceeded):
                self.failed(error)
            raise

    def _tell(self, **changes: Any) -> None:
        """A status that has been told is never changed, since another thread sends it."""
        fields = {field.name: value for field, value in self._status.ListFields()}
        self._status = wire.ReaderStatus(**fields | changes)
        if self._connection:
            self._connection.reader_reports.tell(self._status)
