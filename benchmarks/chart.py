"""Results as a picture."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from lineup import OURS
from results import Result
from tables import milliseconds
from workloads import WORKLOADS

_COLUMNS = 2
# A longer bar is cut off, and its label still gives its time.
_MOST_TIMES_OURS = 6


def draw(results: dict[str, Result], path: Path) -> None:
    shown = {
        name: each for name, each in results.items() if each.ran and not WORKLOADS[name].one_by_one
    }
    rows = max(1, -(-len(shown) // _COLUMNS))
    figure = Figure(figsize=(11, 1.7 * rows + 0.4), layout="constrained")
    ours = {each.name for each in OURS}
    for place, (name, result) in enumerate(shown.items(), start=1):
        axes = figure.add_subplot(rows, _COLUMNS, place)
        first = next(iter(result.ran.values()))
        longest = _MOST_TIMES_OURS * first.sync
        bars = axes.barh(
            list(result.ran),
            [min(each.sync, longest) for each in result.ran.values()],
            color=["#1f6feb" if each in ours else "#afb8c1" for each in result.ran],
        )
        labels = [f"{milliseconds(each.sync)} ms" for each in result.ran.values()]
        axes.bar_label(bars, labels, padding=3, fontsize=8)
        axes.axvline(first.limit, color="black", linestyle=":", linewidth=1)
        axes.set(xlim=(0, 1.25 * longest), xticks=[])
        axes.set_title(name, loc="left", fontsize=10, fontweight="bold")
        axes.tick_params(labelsize=8)
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    caption = f"One sync. The dots are the limit, and bars end at {_MOST_TIMES_OURS} x the first."
    figure.supxlabel(caption, fontsize=9)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "torchstore"}):
        figure.savefig(path, metadata={"Date": None})
