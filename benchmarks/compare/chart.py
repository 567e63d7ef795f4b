"""One chart of the comparison. The scale is logarithmic, so a loss is as long as an equal win."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from benchmarks.compare.contenders import BETTER_SQLITE3
from benchmarks.compare.operations import OPERATIONS
from benchmarks.compare.report import Result, figure

MET, SHORT, LOSS, UNTARGETED = "#2166ac", "#f0a830", "#c0272d", "#9aa5b1"


def _colour(ratio: float, target: float | None) -> str:
    if ratio < 1:
        return LOSS
    if target is None:
        return UNTARGETED
    return MET if ratio >= target else SHORT


def draw(results: list[Result], path: Path) -> None:
    """Writes the chart in the format that the path's suffix names."""
    names = [name for name in OPERATIONS if any(name in result.samples for result in results)]
    ratios = [[result.ratio(name, BETTER_SQLITE3) for name in names] for result in results]
    measured = [ratio for panel in ratios for ratio in panel if ratio]
    left, right = min([0.5, *measured]) / 3, max([12, *measured]) * 3
    size = (max(8, 2.6 + 2.5 * len(results)), 1.8 + 0.3 * len(names))
    chart = Figure(figsize=size, layout="constrained")
    panels = chart.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for panel, result, values in zip(panels, results, ratios, strict=True):
        for row, (name, ratio) in enumerate(zip(names, values, strict=True)):
            target = OPERATIONS[name].target
            if ratio is None:
                continue
            panel.barh(row, ratio - 1, left=1, height=0.65, color=_colour(ratio, target))
            if target:
                panel.plot([target, target], [row - 0.42, row + 0.42], color="black", linewidth=1.2)
            at, side = (
                (max(ratio, target or 0) * 1.1, "left") if ratio >= 1 else (ratio / 1.1, "right")
            )
            panel.text(at, row, figure(ratio), ha=side, va="center", fontsize=8)
        panel.set_xscale("log")
        ticks = [tick for tick in (0.01, 0.1, 1, 10, 100, 1000) if left <= tick <= right]
        panel.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        panel.set_xlim(left, right)
        panel.axvline(1, color="grey", linewidth=0.8)
        panel.set_title(result.workload, fontsize=10)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(names)), [OPERATIONS[name].title for name in names])
    panels[0].invert_yaxis()
    chart.suptitle("The peer on better-sqlite3 divided by state-store: above 1 we are ahead")
    legend = [
        Patch(color=MET, label="target met"),
        Patch(color=SHORT, label="ahead, target missed"),
        Patch(color=LOSS, label="behind the peer"),
        Patch(color=UNTARGETED, label="ahead, no target"),
        Line2D([], [], color="black", marker="|", markersize=12, linestyle="", label="target"),
    ]
    chart.legend(handles=legend, loc="outside lower center", ncols=5, frameon=False, fontsize=9)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "state-store"}):
        chart.savefig(path, dpi=150)
