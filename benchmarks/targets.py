"""What each workload's figures should be."""

from collections.abc import Iterator
from typing import NamedTuple

from lineup import BUCKET, COLUMNS, EMPTY_CALL, HANDLES, PEERS, PLAIN, PREPARED
from results import Result, Timings
from workloads import Workload

_FEWEST_TENSORS_TO_TELL = 10_000


class Verdict(NamedTuple):
    target: str
    figure: str
    is_met: bool


def fastest_rival(result: Result) -> tuple[str, Timings] | None:
    names = (each.name for each in (*PEERS, HANDLES, BUCKET))
    rivals = [(name, result.ran[name]) for name in names if name in result.ran]
    return min(rivals, key=lambda each: each[1].sync, default=None)


def verdicts(workload: Workload, result: Result) -> Iterator[Verdict]:
    """Only for what ran."""
    ours, plain, columns, empty = (
        result.ran.get(each.name) for each in (PREPARED, PLAIN, COLUMNS, EMPTY_CALL)
    )
    if plain and plain.gets and empty and empty.gets:
        times = plain.gets.median / empty.gets.median
        yield Verdict("A get in 3 x an empty gRPC call", f"{times:.2f} x", times <= 3)
    if not ours:
        return
    yield from _of_the_sync(workload, ours, fastest_rival(result))
    if columns:
        times = columns.load / ours.load
        yield Verdict("Columns load in 1.5 x the time of rows", f"{times:.2f} x", times <= 1.5)
    count = len(workload.shapes)
    # The host's copies vary by more than a few hundred tensors add.
    if plain and (count >= _FEWEST_TENSORS_TO_TELL or workload.device == "cuda"):
        put, get = (
            1e6 * more / count for more in (plain.publish - ours.publish, plain.load - ours.load)
        )
        figure = f"{put:.1f} µs to put, {get:.1f} to get"
        yield Verdict("Plain calls add 5 µs a tensor", figure, max(put, get) <= 5)


def _of_the_sync(
    workload: Workload, ours: Timings, rival: tuple[str, Timings] | None
) -> Iterator[Verdict]:
    times, most, least = ours.sync / ours.limit, workload.target, workload.lead
    near = most and Verdict(f"{most:.3g} x the limit", f"{times:.2f} x", times <= most)
    ahead = None
    if least and rival:
        lead = rival[1].sync / ours.sync
        target = "Faster than any other" if least == 1 else f"{least:g} x the speed of any other"
        ahead = Verdict(target, f"{lead:.2f} x the speed of {rival[0]}", lead >= least)
    if near and ahead and workload.transport == "shm":
        target, figure = f"{near.target}, or {ahead.target}", f"{near.figure}, and {ahead.figure}"
        yield Verdict(target, figure, near.is_met or ahead.is_met)
    else:
        yield from filter(None, (near, ahead))
