"""Times one contender on one workload, in a process, an environment and a network of its own."""

import functools
import os
import pickle
import pkgutil
import subprocess
import sys
import tempfile
import time
from multiprocessing.connection import Connection, Listener
from pathlib import Path
from typing import Any

import isolation
import limits
import side
from contenders.base import Contender
from results import Calls, Timings
from workloads import Workload

# A JVM goes on compiling for about 25 syncs. A large or slow sync gets fewer rounds.
_WARM_UP_ROUNDS = 30
_WARM_UP_SECONDS = 6
_TIMED_SECONDS = 8
_FEWEST_ROUNDS = 3
_TRIAL_SECONDS = 600
# Long enough for a reader to be waiting when the clock starts, as an inference rank would be.
_HEAD_START_SECONDS = 0.02


class Failed(Exception):
    def __init__(self, cause: str, output: str) -> None:
        super().__init__(cause)
        self.output = output
        self.add_note(output)


def run(contender: str, workload: Workload, rounds: int, home: Path | None = None) -> Timings:
    """`contender` names a class, as `module:name`. `home` is its environment, if not this one."""
    with tempfile.TemporaryDirectory(prefix="trial-") as folder:
        order, log = Path(folder, "order"), Path(folder, "log")
        order.write_bytes(pickle.dumps((contender, workload, rounds)))
        python, environment = sys.executable, {**os.environ, "TMPDIR": folder}
        for name in ("TORCHSTORE_ADDRESS", "TORCHSTORE_TRANSPORT"):
            environment.pop(name, None)
        environment["GLIBC_TUNABLES"] = limits.TUNABLES
        environment["JAVA_TOOL_OPTIONS"] = f"-Djava.io.tmpdir={folder}"
        if home:
            python = str(home / "bin/python")
            environment |= {
                "HOME": folder,
                "LD_LIBRARY_PATH": str(home / "lib"),
                "PYTHONPATH": str(Path(__file__).parent),
            }
        with log.open("w") as output:
            command = [*isolation.prefix(), python, __file__, folder]
            try:
                subprocess.run(
                    command, env=environment, stdout=output, stderr=output, timeout=_TRIAL_SECONDS
                )
                timings: Timings = pickle.loads(Path(folder, "timings").read_bytes())
            except subprocess.TimeoutExpired:
                raise Failed(
                    f"it had not ended after {_TRIAL_SECONDS} s", log.read_text()
                ) from None
            except FileNotFoundError:
                raise Failed("it failed", log.read_text()) from None
        return timings


class _Trial:
    """The clock is the system's, from the first writer's call until the last reader is ready."""

    def __init__(self, workload: Workload, listener: Listener) -> None:
        self._limit = limits.Limit(workload)
        arrived = [listener.accept() for _ in range(workload.writers + workload.readers)]
        places = {each: each.recv() for each in arrived}
        self._writers = [each for each in arrived if places[each][0]]
        self._readers = [each for each in arrived if not places[each][0]]
        self._round = 0
        _tell(arrived, "meet")

    def laps(self, most_rounds: int, most_seconds: float, with_limit: bool) -> Timings:
        """Stops early once the syncs have taken that long, and three have or one alone has."""
        timings, puts, gets = Timings(), [], []
        for done in range(1, most_rounds + 1):
            written, read = self._lap()
            began = min(lap.began for lap in written)
            timings.seconds.append(max(lap.ended for lap in read) - began)
            timings.publish_seconds.append(max(lap.ended for lap in written) - began)
            if with_limit:
                timings.limit_seconds.append(self._limit.measure())
            timings.client_mebibytes = max(lap.grown_mebibytes for lap in written + read)
            puts += written[0].call_seconds
            gets += read[0].call_seconds
            if (sum if done >= _FEWEST_ROUNDS else min)(timings.seconds) > most_seconds:
                break
        if puts:
            timings.puts, timings.gets = Calls.of(puts), Calls.of(gets)
        return timings

    def _lap(self) -> tuple[list[side.Lap], list[side.Lap]]:
        for group in (self._readers, self._writers):
            _tell(group, self._round)
            _hear(group)
        _tell(self._readers, "go")
        time.sleep(_HEAD_START_SECONDS)
        _tell(self._writers, "go")
        laps = _hear(self._writers), _hear(self._readers)
        _tell(self._readers, "check")
        if not all(_hear(self._readers)):
            raise RuntimeError(f"a reader's bytes differ from the writer's in round {self._round}")
        self._round += 1
        return laps

    def end(self) -> None:
        _tell(self._readers + self._writers, None)


def _tell(sides: list[Connection], message: object) -> None:
    for each in sides:
        each.send(message)


def _hear(sides: list[Connection]) -> list[Any]:
    return [each.recv() for each in sides]


def _measure(contender: Contender, rounds: int) -> Timings:
    workload = contender.workload
    with (
        contender.running(),
        Listener(side.address(contender.folder, "trial"), backlog=64) as listener,
    ):
        programs = [
            functools.partial(side.run, contender, writes, rank)
            for writes, count in ((True, workload.writers), (False, workload.readers))
            for rank in range(count)
        ]
        with contender.launched(programs):
            trial = _Trial(workload, listener)
            first = trial.laps(_WARM_UP_ROUNDS, _WARM_UP_SECONDS, with_limit=False).seconds[:3]
            timings = trial.laps(rounds, _TIMED_SECONDS, with_limit=True)
            trial.end()
    timings.first_seconds, timings.notes = first, contender.notes
    return timings


def _main(folder: Path) -> None:
    isolation.raise_loopback()
    del os.environ["GLIBC_TUNABLES"]  # They are for the limit, which this process measures.
    name, workload, rounds = pickle.loads((folder / "order").read_bytes())
    timings = _measure(pkgutil.resolve_name(name)(workload, folder), rounds)
    (folder / "timings").write_bytes(pickle.dumps(timings))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
