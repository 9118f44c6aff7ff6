"""Measures TorchStore beside the hardware's limit and the peers."""

import argparse
import os
import shutil
from pathlib import Path

import torch

import cluster
import compare
import engine
import files
import groups
import scale
import tables
from targets import verdicts
from workloads import WORKLOADS

FILES = "files"
SCALE = "scale"
GROUPS = "groups"
KUBERNETES = "kubernetes"
ENGINE = "engine"
REPORTS = {
    ENGINE: engine.report,
    FILES: files.report,
    SCALE: scale.report,
    GROUPS: groups.report,
    KUBERNETES: cluster.report,
}


def _runnable() -> list[str]:
    names = [
        name
        for name, each in WORKLOADS.items()
        if (each.device == "cpu" or torch.cuda.device_count())
        and (each.transport != "ucx" or shutil.which("ucx_perftest"))
    ]
    has_cluster = os.geteuid() == 0 and shutil.which("kubelet")
    return names + [name for name in REPORTS if name != KUBERNETES or has_cluster]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./torchstore benchmark", description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        metavar="WORKLOAD",
        help=f"{', '.join(WORKLOADS)}, {ENGINE} for vLLM, {FILES} for import and export, "
        f"{SCALE} for the controller, {GROUPS}, or {KUBERNETES} for the operator; "
        "by default all but the engine that this machine can run",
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
    for name in options.workloads or [each for each in runnable if each != ENGINE]:
        if name in REPORTS:
            REPORTS[name](options.rounds)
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
