"""Single figures, each beside its target."""

import os
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from weights import finish_gpu_work


def milliseconds_of(work: Callable[..., object], *arguments: object) -> float:
    finish_gpu_work()
    began = time.perf_counter()
    work(*arguments)
    finish_gpu_work()
    return 1e3 * (time.perf_counter() - began)


class Figure(NamedTuple):
    what: str
    value: float
    unit: str
    most: float | None = None


def print_figures(title: str, figures: Iterable[Figure]) -> None:
    cores = len(os.sched_getaffinity(0))
    print(f"\n{title}: {cores} cores\n\n| | Figure | Target |\n|---|---:|---|")
    for what, value, unit, most in figures:
        target = "" if most is None else f"{most:,.4g}, {'met' if value <= most else 'MISSED'}"
        shown = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        print(f"| {what} | {shown} {unit} | {target} |", flush=True)
