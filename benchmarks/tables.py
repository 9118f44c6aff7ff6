"""Results as Markdown."""

from collections.abc import Iterable, Sequence

import limits
from lineup import NIXL, OURS, PEERS, PREPARED, QUEUES
from results import Calls, Result, Timings
from targets import fastest_rival, verdicts
from workloads import WORKLOADS, Workload


def table(head: Sequence[str], rows: Iterable[Sequence[object]], texts: int = 1) -> str:
    """The first columns hold text, and the others numbers."""
    rule = ["---"] * texts + ["---:"] * (len(head) - texts)
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (head, rule, *rows))


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.{1 if seconds < 0.1 else 0}f}"


def spread(seconds: Sequence[float]) -> str:
    return f"{milliseconds(min(seconds))} to {milliseconds(max(seconds))}"


def _sync_row(name: str, timings: Timings) -> list[object]:
    sync, publish, limit, cold = map(
        milliseconds, (timings.sync, timings.publish, timings.limit, timings.cold_seconds)
    )
    times = f"{timings.sync / timings.limit:.2f}"
    return [name, sync, spread(timings.seconds), publish, limit, times, cold, len(timings.seconds)]


def _call_cells(calls: Calls | None) -> list[str]:
    assert calls
    return [f"{each:,.0f}" for each in (1e6 * calls.median, 1e6 * calls.p99, 1 / calls.mean)]


def section(workload: Workload, result: Result) -> str:
    about = f"{workload.about}: {len(workload.shapes):,} tensors, {workload.nbytes / 1e6:,.0f} MB."
    if workload.one_by_one:
        head = ["", "Put, µs", "99th", "A second", "Get, µs", "99th", "A second"]
        rows: list[list[object]] = [
            [name, *_call_cells(each.puts), *_call_cells(each.gets)]
            for name, each in result.ran.items()
        ]
    else:
        about += f" The limit is {limits.name_of(workload)}."
        head = ["", "Sync, ms", "Range", "Publish", "Limit", "x limit", "Cold", "Rounds"]
        rows = [_sync_row(name, each) for name, each in result.ran.items()]
    notes = [f"Not {name}: {reason}." for name, reason in result.left_out.items()]
    notes += [note for each in result.ran.values() for note in each.notes]
    if ours := result.ran.get(PREPARED.name):
        notes.append(f"A prepared client grew by {max(ours.client_mebibytes, 0):.0f} MiB at most.")
    parts = f"## {workload.name}", about, table(head, rows), " ".join(notes)
    return "\n\n".join(filter(None, parts))


def _targets(results: dict[str, Result]) -> str:
    rows = [
        (f"`{name}`", each.target, each.figure, "Met" if each.is_met else "**Missed**")
        for name, result in results.items()
        for each in verdicts(WORKLOADS[name], result)
    ]
    return table(["Workload", "Target", "Figure", ""], rows, texts=4)


def _standing(name: str, result: Result) -> list[object] | None:
    ours = next((result.ran[each.name] for each in OURS if each.name in result.ran), None)
    if not (ours and (rival := fastest_rival(result))):
        return None
    lead = rival[1].sync / ours.sync
    word = "**Behind**" if lead < 0.95 else "Ahead" if lead > 1.05 else "Level"
    times = map(milliseconds, (ours.sync, rival[1].sync))
    return [f"[`{name}`](#{name})", word, rival[0], *times, f"{lead:.2f}"]


def page(title: str, chart: str, results: dict[str, Result]) -> str:
    hardware = "; ".join(sorted({each.hardware for each in results.values()}))
    ran = {name for each in results.values() for name in each.ran}
    packages = ", ".join(
        dict.fromkeys(f"`{each.package}`" for each in (*PEERS, *QUEUES, NIXL) if each.name in ran)
    )
    head = ["Workload", "TorchStore is", "Fastest other", "Ours, ms", "Theirs, ms", "x its speed"]
    parts = [
        f"# {title}",
        f"`./torchstore benchmark --write` made this page, on {hardware}. "
        "[Benchmarks](../benchmarks.md) has the method, and the causes of what is missed."
        + (f" The peers are {packages}." if packages else ""),
        f"![Each contender's time, beside the limit]({chart})",
        table(head, filter(None, (_standing(*each) for each in results.items())), texts=3),
        "## Targets",
        _targets(results),
        *(section(WORKLOADS[name], result) for name, result in results.items()),
    ]
    return "\n\n".join(parts) + "\n"
