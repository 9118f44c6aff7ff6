"""What each workload's figures should be."""

from collections.abc import Iterator
from typing import NamedTuple

import lineup
from lineup import BUCKET, COLUMNS, EMPTY_CALL, HANDLES, PEERS, PLAIN, PREPARED
from results import Result, Timings
from workloads import Workload

_FEWEST_TENSORS_TO_TELL = 10_000


class Verdict(NamedTuple):
    target: str
    figure: str
    is_met: bool


def fastest_rival(result: Result) -> tuple[str, Timings] | None:
    names = (each.name for each in (*PEERS, *lineup.QUEUES, HANDLES, BUCKET))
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
    yield from _of_small_values(result)
    if not ours:
        return
    yield from _of_the_sync(workload, ours, fastest_rival(result))
    yield from _of_the_first_syncs(workload, ours, result)
    if plain and workload.name == "experts" and (bucket := result.ran.get(BUCKET.name)):
        yield _lead("Plain calls", plain.sync, BUCKET.name, bucket.sync)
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


def _lead(what: str, ours: float, rival: str, theirs: float, least: float = 1) -> Verdict:
    target = (
        f"{what} faster than {rival}" if least == 1 else f"{what} {least:g} x the speed of {rival}"
    )
    return Verdict(target, f"{theirs / ours:.2f} x its speed", theirs >= least * ours)


def _of_small_values(result: Result) -> Iterator[Verdict]:
    ran = result.ran
    for name in (each.name for each in (lineup.RAY, lineup.MOONCAKE, lineup.VINEYARD)):
        for what, calls in (("A put", "puts"), ("A get", "gets")):
            ours, theirs = (getattr(ran.get(each), calls, None) for each in (PLAIN.name, name))
            if ours and theirs:
                yield _lead(what, ours.median, name, theirs.median)
    for (name, *_), least in (
        (lineup.ZEROMQ, 1),
        (lineup.RAY_QUEUE, 5),
        (lineup.TRANSFER_QUEUE, 5),
    ):
        if {lineup.QUEUE.name, name} <= ran.keys():
            yield _lead("The queue", ran[lineup.QUEUE.name].sync, name, ran[name].sync, least)


def _of_the_first_syncs(workload: Workload, ours: Timings, result: Result) -> Iterator[Verdict]:
    if not (first := ours.cold_seconds):
        return
    if workload.name == "dense-1b" and (peer := result.ran.get(lineup.VINEYARD.name)):
        yield _lead("The first sync", first, lineup.VINEYARD.name, peer.cold_seconds)
    if most := workload.first_seconds:
        yield Verdict(
            f"The first sync in {most * 1e3:g} ms", f"{first * 1e3:,.0f} ms", first <= most
        )
    if workload.name == "dense-8b-host":
        times = max(ours.first_seconds) / ours.sync
        yield Verdict("The first three in 1.2 x a warm one", f"{times:.2f} x", times <= 1.2)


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
