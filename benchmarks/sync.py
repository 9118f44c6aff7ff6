"""Measures a weight sync between two processes, beside the hardware's limit and the baselines."""

import argparse
import operator
import os
import shutil
import tempfile
from statistics import median

import torch

import cluster
import groups
import scale
from contenders import Prepared, Resharded, contenders
from files import CACHE_IMPORT, DISK_IMPORT, IMPORT_TARGET, LIMIT_OF, START, measure_files
from isolation import enter_private_network
from limits import Limit
from pair import measure
from workloads import WORKLOADS, Workload

# The cold round, and those in which the store takes its second copy's pages.
WARM_UP_ROUNDS = 4
RESHARD_TARGET = 1.5
FILES = "files"
SCALE = "scale"
GROUPS = "groups"
KUBERNETES = "kubernetes"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.{1 if seconds < 0.1 else 0}f}"


def report(workload: Workload, rounds: int, with_baselines: bool, with_ray: bool) -> None:
    on_cpu = workload.device == "cpu"
    hardware = f"{len(os.sched_getaffinity(0))} cores" if on_cpu else torch.cuda.get_device_name()
    print(
        f"\n{workload.name}: {len(workload.shapes):,} tensors, {workload.nbytes / 1e9:.2f} GB, "
        f"{workload.transport}, {hardware}\n"
    )
    row("", "Median, ms", "Range, ms", "Of which publish, ms", "x limit", "Cold, ms")
    row("---", *["---:"] * 5)
    limit, notes, loads = Limit(workload), [], {}
    for contender in contenders(workload, with_baselines, with_ray):
        # The limit is measured between the rounds that have a target, so both see the same noise.
        has_target = type(contender) is Prepared
        timings = measure(contender, WARM_UP_ROUNDS + rounds, limit.measure if has_target else list)
        limits, steady = limit.seconds[WARM_UP_ROUNDS:], timings.seconds[WARM_UP_ROUNDS:]
        ratio = median(steady) / median(limits)
        if has_target:
            row(f"Limit: {limit.name}", *spread(limits), "", "1.00", "")
            limit.release()
            verdict = "met" if ratio <= workload.target else "MISSED"
            notes.append(f"Target of {workload.target:.3g} x the limit: {verdict}.")
            notes.append(f"A client grew by at most {timings.client_mebibytes:.0f} MiB.")
        publish = milliseconds(median(timings.publish_seconds[WARM_UP_ROUNDS:]))
        row(
            contender.name,
            *spread(steady),
            publish,
            f"{ratio:.2f}",
            milliseconds(timings.seconds[0]),
        )
        notes += contender.notes
        published = timings.publish_seconds[WARM_UP_ROUNDS:]
        loads[type(contender)] = median(map(operator.sub, steady, published))
    if Resharded in loads:
        times = loads[Resharded] / loads[Prepared]
        verdict = "met" if times <= RESHARD_TARGET else "MISSED"
        notes.append(f"Columns load in {times:.2f} x the time; target {RESHARD_TARGET}: {verdict}.")
    print("\n" + " ".join(notes))


def report_files(workload: Workload, rounds: int) -> None:
    print(
        f"\n{FILES}: {workload.name} as one safetensors file in {tempfile.gettempdir()}, "
        f"{workload.nbytes / 1e9:.2f} GB, {len(os.sched_getaffinity(0))} cores\n"
    )
    row("", "Median, ms", "Range, ms", "Cold, ms", "GB/s", "Of the limit", "Without the start")
    row("---", *["---:"] * 6)
    seconds = measure_files(workload, 1 + rounds)
    medians = {name: median(each[1:]) for name, each in seconds.items()}
    shares = {
        name: (medians[limit] / medians[name], medians[limit] / (medians[name] - medians[START]))
        for name, limit in LIMIT_OF.items()
    }
    for name, (cold, *steady) in seconds.items():
        speed = "" if name == START else f"{workload.nbytes / medians[name] / 1e9:.2f}"
        percents = [f"{each:.0%}" for each in shares.get(name, ())] or ["", ""]
        row(name, *spread(steady), milliseconds(cold), speed, *percents)
    print()
    for name in (DISK_IMPORT, CACHE_IMPORT):
        whole, copy = ("met" if each >= IMPORT_TARGET else "MISSED" for each in shares[name])
        print(f"Target of {IMPORT_TARGET:.0%} for {name}: {whole}; without the start: {copy}.")


def spread(seconds: list[float]) -> tuple[str, str]:
    return milliseconds(
        median(seconds)
    ), f"{milliseconds(min(seconds))} to {milliseconds(max(seconds))}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./torchstore benchmark", description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        metavar="WORKLOAD",
        help=f"{', '.join(WORKLOADS)}, {FILES} for import and export, "
        f"{SCALE} for the controller, {GROUPS}, or {KUBERNETES} for the operator; "
        "by default all that this machine can run",
    )
    parser.add_argument("--rounds", type=int, default=11, help="timed rounds (default 11)")
    parser.add_argument(
        "--no-baselines", action="store_true", help="only the limit and a prepared sync"
    )
    options = parser.parse_args()
    runnable = [
        name
        for name, each in WORKLOADS.items()
        if (each.device == "cpu" or torch.cuda.device_count())
        and (each.transport != "ucx" or shutil.which("ucx_perftest"))
    ] + [FILES, SCALE, GROUPS]
    if os.geteuid() == 0 and shutil.which("kubelet"):
        runnable.append(KUBERNETES)
    if unknown := set(options.workloads) - set(runnable):
        parser.error(f"this machine can run {', '.join(runnable)}, and not {', '.join(unknown)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    names = options.workloads or runnable
    # First, since it builds images, and so may need the network that the others give up.
    if KUBERNETES in names:
        cluster.report(options.rounds)
    chosen = [WORKLOADS[name] for name in names if name in WORKLOADS]
    with_ray = not options.no_baselines and any(
        (each.device, each.transport) == ("cpu", "shm") for each in chosen
    )
    without_ucx = [each for each in chosen if each.transport != "ucx"]
    if (with_ray or without_ucx != chosen) and not enter_private_network():
        print(
            "Ray and ucx are left out: they need a network namespace, which this user cannot make."
        )
        with_ray, chosen = False, without_ucx
    for workload in chosen:
        report(workload, options.rounds, not options.no_baselines, with_ray)
    if FILES in names:
        report_files(WORKLOADS["dense-1b"], options.rounds)
    if SCALE in names:
        scale.report(options.rounds)
    if GROUPS in names:
        groups.report(options.rounds)


if __name__ == "__main__":
    main()
