"""Compares our SQLite store with its peer and with bare sqlite3, on the same workloads."""

import argparse
import asyncio
import gc
import os
import platform
import sqlite3
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.compare import event_loop
from benchmarks.compare.contenders import (
    BARE,
    BETTER_SQLITE3,
    LABELS,
    LIBSQL,
    OURS,
    Contender,
    peer,
)
from benchmarks.compare.contenders.bare_sqlite import BareSqlite
from benchmarks.compare.contenders.ours import Ours
from benchmarks.compare.operations import OPERATIONS
from benchmarks.compare.report import Result, Verdicts, section
from benchmarks.compare.rounds import MismatchError, Rounds
from benchmarks.workloads import DEFAULT_WORKLOADS, WORKLOADS, MissingDataError, Workload

PEERS = (LIBSQL, BETTER_SQLITE3)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    operations = [*OPERATIONS, "async"]
    for flags, choices, default in [
        (("-w", "--workloads"), list(WORKLOADS), DEFAULT_WORKLOADS),
        (("-o", "--operations"), operations, operations),
        (("-c", "--contenders"), list(LABELS), list(LABELS)),
    ]:
        text = "any of: " + " ".join(choices)
        parser.add_argument(
            *flags, nargs="+", choices=choices, default=default, metavar="NAME", help=text
        )
    parser.add_argument("-r", "--rounds", type=int, default=7, help="default: %(default)s")
    parser.add_argument(
        "--budget",
        type=float,
        default=2,
        help="seconds on one operation after which a contender starts no further round"
        " (default: %(default)s)",
    )
    parser.add_argument("--folder", type=Path, help="where the databases go; use a real disk")
    parser.add_argument("--markdown", type=Path, help="also write the report to this file")
    parser.add_argument("--chart", type=Path, help="write the chart to this .svg or .png file")
    parser.add_argument("--strict", action="store_true", help="exit with 1 if a target is missed")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.chart and arguments.chart.suffix not in (".svg", ".png"):
        parser.error("--chart must end in .svg or .png")
    return arguments


def _measure(workload: Workload, names: list[str], arguments: argparse.Namespace) -> Result:
    operations = arguments.operations
    with ExitStack() as stack:
        parent = arguments.folder or peer.FOLDER.parent  # the system's may be held in memory
        parent.mkdir(parents=True, exist_ok=True)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent))).resolve()
        ours = Ours(workload) if OURS in names else None
        peers = []
        for name in PEERS:
            if name in names:
                peers.append(peer.Peer(name, workload))
                stack.callback(peers[-1].stop)
                peers[-1].warm_up(folder / f"warm-up-{name}.db")
        contenders: list[Contender] = [*([ours] if ours else []), *peers]
        if BARE in names:
            contenders.append(BareSqlite(workload))
        for contender in contenders:
            stack.callback(contender.close)

        rounds = Rounds(workload, contenders, folder, arguments.rounds, arguments.budget)
        size = f"{workload.versions:,} versions in {len(workload.blocks):,} blocks"
        result = Result(
            workload.name, f"{workload.description}; {size}", rounds.samples, rounds.notes
        )
        rounds.run(operations)
        if ours and "async" in operations:
            reads = event_loop.point_reads(ours, rounds.path(ours), rounds.probes, arguments.rounds)
            result.async_reads = asyncio.run(reads)
            result.stalls = asyncio.run(event_loop.stalls(ours, folder / "stalls.db"))
        if "prune" in operations:
            rounds.prune()
        for each in peers:
            raced = ("get_many", "page_current", "page_as_of")
            ways = "; ".join(f"{name} by {each.ways[name]}" for name in raced if name in each.ways)
            fastest = f" Its fastest ways: {ways}." if ways else ""
            result.notes.append(f"{LABELS[each.name][:3]} ran on {each.engine}.{fastest}")
        return result


def _preamble(names: list[str], rounds: int) -> str:
    checked = "Their answers are compared." if len(names) > 1 else "No answers are compared."
    return (
        f"Contenders: {'; '.join(LABELS[name] for name in names)}. {checked}\n"
        f"Figures are medians of up to {rounds} interleaved rounds."
        " Above 1 in b/a and c/a we are ahead; a/d is our cost over bare sqlite3.\n"
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version},"
        f" {platform.system()} {platform.machine()}, {os.cpu_count()} cores."
    )


def main() -> int:
    arguments = _arguments()
    report: list[str] = []

    def say(text: str) -> None:
        report.append(text)
        print(text, end="\n\n", flush=True)

    names = [name for name in LABELS if name in arguments.contenders]
    try:
        if set(PEERS) & set(names):
            peer.install()
    except peer.PeerUnavailableError as error:
        names = [name for name in names if name not in PEERS]
        say(f"The peer is left out: {error}.")
    if not names:
        return 1
    say(_preamble(names, arguments.rounds))

    results, verdicts = [], Verdicts()
    for name in arguments.workloads:
        try:
            results.append(_measure(WORKLOADS[name](), names, arguments))
        except MissingDataError as error:
            say(f"The {name} workload is left out: {error}.")
        except MismatchError as error:
            print(f"The answers differ. {error}", file=sys.stderr)
            return 1
        else:
            say(section(results[-1], verdicts, arguments.rounds))
        gc.collect()
    say(verdicts.summary())

    if arguments.markdown:
        arguments.markdown.write_text("\n\n".join(report) + "\n", encoding="utf-8")
    if arguments.chart and results and {OURS, BETTER_SQLITE3} <= set(names):
        from benchmarks.compare import chart  # matplotlib is needed for nothing else

        chart.draw(results, arguments.chart)
    elif arguments.chart:
        print("No chart: it needs a workload, our store and (c).", file=sys.stderr)
    return 1 if arguments.strict and verdicts.misses else 0


if __name__ == "__main__":
    sys.exit(main())
