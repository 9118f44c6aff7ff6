"""Runs every contender on a workload, and keeps the pages that the docs show."""

import os
import re
import subprocess
import sys
from pathlib import Path

import torch

import environments
import isolation
import lineup
import results
import tables
import trial
from lineup import Entry
from results import Result, Timings
from workloads import WORKLOADS, Workload

PAGES = {"cpu": "Syncs on the host", "cuda": "Syncs on a GPU"}


def _hardware(workload: Workload) -> str:
    if workload.device == "cuda":
        return f"one {torch.cuda.get_device_name()}"
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return f"{len(os.sched_getaffinity(0))} cores of an {model}"


def _attempt(entry: Entry, workload: Workload, rounds: int) -> Timings | str:
    """Or why a peer or a baseline did not run. If TorchStore fails, so does the benchmark."""
    if obstacle := lineup.obstacle(entry, workload):
        return obstacle
    if (entry.package or workload.transport == "ucx") and not isolation.prefix():
        return "it needs a network namespace, which this user cannot make"
    try:
        loads_cuda = entry is lineup.META
        home = environments.with_package(entry.package, loads_cuda) if entry.package else None
    except (subprocess.CalledProcessError, FileNotFoundError) as failure:
        print(getattr(failure, "stderr", failure), file=sys.stderr)
        return f"{entry.package} could not be installed"
    try:
        return trial.run(f"contenders.{entry.contender}", workload, rounds, home)
    except trial.Failed as failure:
        if entry in lineup.OURS:
            raise
        print(failure.output, file=sys.stderr)
        return str(failure)


def measure(workload: Workload, rounds: int, with_baselines: bool) -> Result:
    result = Result(_hardware(workload))
    for entry in lineup.entries(workload)[: None if with_baselines else 1]:
        print(f"{workload.name}: {entry.name}...", file=sys.stderr, flush=True)
        outcome = _attempt(entry, workload, rounds)
        if isinstance(outcome, str):
            result.left_out[entry.name] = outcome
        else:
            result.ran[entry.name] = outcome
    return result


def write(workload: Workload, result: Result, folder: Path) -> None:
    """Replaces that workload on its page, and keeps the others."""
    import chart  # A run that writes nothing needs no matplotlib.

    folder.mkdir(parents=True, exist_ok=True)
    kept, page, picture = (folder / f"{workload.device}.{end}" for end in ("jsonl", "md", "svg"))
    known = (results.load(kept) if kept.exists() else {}) | {workload.name: result}
    results.save({name: known[name] for name in WORKLOADS if name in known}, kept)
    known = results.load(kept)
    page.write_text(tables.page(PAGES[workload.device], picture.name, known))
    chart.draw(known, picture)
