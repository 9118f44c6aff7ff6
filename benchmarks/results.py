"""What was measured, and the file that keeps it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean, median, quantiles
from typing import Any, NamedTuple


class Calls(NamedTuple):
    """The seconds that single calls took."""

    median: float
    p99: float
    mean: float

    @staticmethod
    def of(seconds: list[float]) -> "Calls":
        return Calls(
            median(seconds), quantiles(seconds, n=100, method="inclusive")[98], fmean(seconds)
        )


@dataclass
class Timings:
    """One contender on one workload, round by round."""

    seconds: list[float] = field(default_factory=list)
    publish_seconds: list[float] = field(default_factory=list)
    limit_seconds: list[float] = field(default_factory=list)
    first_seconds: list[float] = field(default_factory=list)
    """Of the first three syncs."""
    client_mebibytes: float = 0
    """The most that a writer's or reader's own memory grew, once it had its tensors."""
    puts: Calls | None = None
    gets: Calls | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def sync(self) -> float:
        return median(self.seconds)

    @property
    def cold_seconds(self) -> float:
        return self.first_seconds[0] if self.first_seconds else 0

    @property
    def publish(self) -> float:
        return median(self.publish_seconds)

    @property
    def load(self) -> float:
        rounds = zip(self.seconds, self.publish_seconds, strict=True)
        return median(whole - publish for whole, publish in rounds)

    @property
    def limit(self) -> float:
        return median(self.limit_seconds)


@dataclass
class Result:
    """One workload, with each contender's name."""

    hardware: str
    ran: dict[str, Timings] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """With the reason."""


def save(results: dict[str, Result], path: Path) -> None:
    """A line for each workload, to the microsecond."""
    lines = []
    for name, result in results.items():
        rounded = json.loads(json.dumps(asdict(result)), parse_float=lambda x: round(float(x), 6))
        lines.append(json.dumps({"workload": name, **rounded}) + "\n")
    path.write_text("".join(lines))


def load(path: Path) -> dict[str, Result]:
    def timings(fields: dict[str, Any]) -> Timings:
        fields |= {name: Calls(*fields[name]) for name in ("puts", "gets") if fields[name]}
        return Timings(**fields)

    return {
        each["workload"]: Result(
            each["hardware"],
            {name: timings(fields) for name, fields in each["ran"].items()},
            each["left_out"],
        )
        for each in map(json.loads, path.read_text().splitlines())
    }
