"""Single figures, each beside its target."""

import os
from collections.abc import Iterable
from typing import NamedTuple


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
        print(f"| {what} | {value:,.3g} {unit} | {target} |", flush=True)
