"""Measures TorchStore beside the hardware's limit and the peers."""

import argparse
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

import cluster
import compare
import engine
import files
import groups
import isolation
import links
import scale
import scarcity
import stalls
import tables
from targets import verdicts
from workloads import WORKLOADS


class Report(NamedTuple):
    about: str
    run: Callable[[int], None]
    can_run: object = True
    is_default: bool = True


REPORTS = {
    "stalls": Report("a GPU's trainer and engine", stalls.report, torch.cuda.device_count()),
    "scarcity": Report("a read token and a full GPU", scarcity.report, torch.cuda.device_count()),
    "deltas": Report("a slow link", links.report, shutil.which("tc") and isolation.prefix()),
    "engine": Report("vLLM", engine.report, is_default=False),
    "grpo": Report("a real run's deltas", links.report_grpo, is_default=False),
    "files": Report("import and export", files.report),
    "scale": Report("the controller", scale.report),
    "groups": Report("signals and sends", groups.report),
    "kubernetes": Report(
        "the operator", cluster.report, not os.geteuid() and shutil.which("kubelet")
    ),
}


def _runnable() -> list[str]:
    names = [
        name
        for name, each in WORKLOADS.items()
        if (each.device == "cpu" or torch.cuda.device_count())
        and (each.transport != "ucx" or shutil.which("ucx_perftest"))
    ]
    return names + [name for name, each in REPORTS.items() if each.can_run]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./torchstore benchmark", description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        metavar="WORKLOAD",
        help=", ".join([*WORKLOADS, *(f"{name} for {it.about}" for name, it in REPORTS.items())])
        + "; by default all that this machine can run without vLLM",
    )
    parser.add_argument("--rounds", type=int, default=11, help="timed rounds (default 11)")
    parser.add_argument(
        "--no-baselines", action="store_true", help="only the limit and a prepared sync"
    )
    parser.add_argument(
        "--write", action="store_true", help="put the syncs' tables and charts in docs/benchmarks"
    )
    options, runnable = parser.parse_args(), _runnable()
    if unknown := set(options.workloads) - set(runnable):
        parser.error(f"this machine can run {', '.join(runnable)}, and not {', '.join(unknown)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.write and options.no_baselines:
        parser.error("--write would drop the peers from the docs, with --no-baselines")
    for name in options.workloads or [
        each for each in runnable if each in WORKLOADS or REPORTS[each].is_default
    ]:
        if name in REPORTS:
            REPORTS[name].run(options.rounds)
            continue
        workload = WORKLOADS[name]
        result = compare.measure(workload, options.rounds, not options.no_baselines)
        print(f"\n{tables.section(workload, result)}\n\nOn {result.hardware}.", flush=True)
        for target, figure, is_met in verdicts(workload, result):
            print(f"Target: {target}. Measured: {figure}. {'Met' if is_met else 'MISSED'}.")
        if options.write:
            compare.write(workload, result, Path(__file__).parents[1] / "docs/benchmarks")


if __name__ == "__main__":
    main()
