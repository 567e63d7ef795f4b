"""Medians, ratios and missed targets, as Markdown that also reads well in a terminal."""

from dataclasses import dataclass, field
from statistics import geometric_mean, median

from benchmarks.compare.contenders import BARE, BETTER_SQLITE3, LABELS, LIBSQL, OURS
from benchmarks.compare.operations import (
    ASYNC_READ_LIMIT,
    MEAN_TARGET,
    MEAN_TARGET_LIBSQL,
    OPERATIONS,
    STALL_LIMIT_MS,
    TIMINGS,
)


@dataclass
class Result:
    """Everything measured on one workload."""

    workload: str
    description: str
    samples: dict[str, dict[str, list[float]]]
    notes: list[str]
    async_reads: dict[str, tuple[float, float]] = field(default_factory=dict)
    stalls: dict[str, float] = field(default_factory=dict)

    def median(self, operation: str, contender: str) -> float | None:
        samples = self.samples.get(operation, {}).get(contender)
        return median(samples) if samples else None

    def ratio(self, operation: str, above: str, below: str = OURS) -> float | None:
        top, bottom = self.median(operation, above), self.median(operation, below)
        return top / bottom if top and bottom else None

    def mean_ratio(self, contender: str, *, tuned: bool = False) -> float | None:
        """The geometric mean over the timings measured. `tuned` takes the peer's best of each."""
        ratios = {name: self.ratio(name, contender) for name in TIMINGS}
        for name, operation in OPERATIONS.items():
            if tuned and operation.tunes and (ratio := self.ratio(name, contender)):
                ratios[operation.tunes] = min(ratio, ratios[operation.tunes] or ratio)
        measured = [ratio for ratio in ratios.values() if ratio]
        return geometric_mean(measured) if measured else None


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def table(rows: list[list[str]]) -> str:
    """Returns a padded Markdown table: the first row is its head, and figures align right."""
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = []
    for first, *others in [rows[0], rule, *rows[1:]]:
        cells = [first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]
        lines.append("| " + " | ".join(cells) + " |")
    return "\n".join(lines)


class Verdicts:
    """Judges figures against their targets, and remembers the misses."""

    def __init__(self) -> None:
        self.judged = 0
        self.misses: list[str] = []

    def at_least(self, what: str, value: float | None, target: float | None) -> str:
        if value is None or target is None:
            return ""
        return self._judge(what, value, f"≥ {target:g}", met=value >= target)

    def at_most(self, what: str, value: float | None, limit: float | None) -> str:
        if value is None or limit is None:
            return ""
        return self._judge(what, value, f"≤ {limit:g}", met=value <= limit)

    def _judge(self, what: str, value: float, target: str, *, met: bool) -> str:
        self.judged += 1
        if not met:
            self.misses.append(f"{what}: {figure(value)}, target {target}")
        return f"{target} {'met' if met else 'MISSED'}"

    def summary(self) -> str:
        if not self.judged:
            return "No target was judged: that takes our store and (b), (c) or (d)."
        head = f"{self.judged - len(self.misses)} of {self.judged} targets met."
        listed = "".join(f"\n- {miss}" for miss in self.misses)
        return f"{head} Missed:\n{listed}" if listed else head


def _comparison(result: Result, verdicts: Verdicts) -> str:
    rows = [["Operation", "Unit", "(a)", "(b)", "(c)", "(d)", "b/a", "c/a", "Target", "a/d"]]
    rows[0].append("Limit")
    for name, operation in OPERATIONS.items():
        if name not in result.samples:
            continue
        what = f"{result.workload}, {operation.title}"
        lead, over_bare = result.ratio(name, BETTER_SQLITE3), result.ratio(name, OURS, BARE)
        rows.append(
            [
                operation.title,
                operation.unit,
                *(figure(result.median(name, contender)) for contender in LABELS),
                figure(result.ratio(name, LIBSQL)),
                figure(lead),
                verdicts.at_least(f"{what}, c/a", lead, operation.target),
                figure(over_bare),
                verdicts.at_most(f"{what}, a/d", over_bare, operation.bare_limit),
            ]
        )
    return table(rows)


def _means(result: Result, verdicts: Verdicts) -> str:
    count = sum(name in result.samples for name in TIMINGS)
    whole = count == len(TIMINGS)  # a mean of some operations says nothing about the target
    rows = [[f"Geometric mean of {count} timings", "Ratio", "Target", "Peer tuned"]]
    for contender, target in [(BETTER_SQLITE3, MEAN_TARGET), (LIBSQL, MEAN_TARGET_LIBSQL)]:
        if mean := result.mean_ratio(contender):
            what = f"{result.workload}, geometric mean against {LABELS[contender]}"
            verdict = verdicts.at_least(what, mean, target if whole else None)
            tuned = figure(result.mean_ratio(contender, tuned=True))
            rows.append([f"against {LABELS[contender]}", figure(mean), verdict, tuned])
    return table(rows) if len(rows) > 1 else ""


def _event_loop(result: Result, verdicts: Verdicts) -> list[str]:
    reads = [["Point read", "Blocking µs", "Async µs", "Ratio", "Limit"]]
    for verb, (blocking, awaited) in result.async_reads.items():
        ratio = awaited / blocking
        verdict = verdicts.at_most(f"{result.workload}, async {verb}", ratio, ASYNC_READ_LIMIT)
        reads.append([verb, figure(blocking), figure(awaited), figure(ratio), verdict])
    stalls = [["Longest event-loop stall during", "ms", "Limit"]]
    for work, stall in result.stalls.items():
        limit = None if work.startswith("nothing") else STALL_LIMIT_MS
        verdict = verdicts.at_most(f"{result.workload}, stall in {work}, ms", stall, limit)
        stalls.append([work, figure(stall), verdict])
    return [table(rows) for rows in (reads, stalls) if len(rows) > 1]


def _short_of_rounds(result: Result, rounds: int) -> list[str]:
    short = []
    for name, samples in result.samples.items():
        counts = [f"{LABELS[c][:3]} {len(s)}" for c, s in samples.items() if len(s) < rounds]
        if counts and name != "size":
            short.append(f"{name} {', '.join(sorted(counts))}")
    return [f"Fewer than {rounds} rounds: {'; '.join(short)}."] if short else []


def section(result: Result, verdicts: Verdicts, rounds: int) -> str:
    """Returns one workload's part of the report, and adds its misses to `verdicts`."""
    parts = [
        f"### {result.workload}: {result.description}",
        _comparison(result, verdicts) if result.samples else "",
        _means(result, verdicts),
        *_event_loop(result, verdicts),
        "\n".join(f"- {note}" for note in result.notes + _short_of_rounds(result, rounds)),
    ]
    return "\n\n".join(part for part in parts if part)
