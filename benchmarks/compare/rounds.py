"""Puts one workload to every contender in interleaved rounds, and compares their answers."""

import shutil
import sys
import time
from collections.abc import Callable, Collection
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from benchmarks.compare.contenders import BETTER_SQLITE3, FINALITY_DEPTH, LIBSQL, Contender
from benchmarks.compare.questions import KEYS_PER_BATCH, Point, Probes
from benchmarks.timing import in_turn
from benchmarks.workloads import Workload, count_writes

Samples = dict[str, dict[str, list[float]]]
"""For each operation and contender, one figure a round, in the operation's unit."""

Trial = Callable[[Contender], tuple[float, Any]]
"""Does one round's work and returns its seconds, and answers that must be the same for all."""

WARM_UP_SECONDS = 1.0
REVERT_DEPTH = 64
BLOCKS_PER_ROUND = 100
WRITES_PRUNED_PER_ROUND = 20_000
LIBSQL_BACKFILL_LIMIT = 500_000


class MismatchError(Exception):
    """Two contenders gave different answers."""


class Rounds:
    """A contender that has spent `budget` seconds on an operation sits out its other rounds."""

    def __init__(
        self,
        workload: Workload,
        contenders: list[Contender],
        folder: Path,
        rounds: int,
        budget: float,
    ) -> None:
        self.samples: Samples = {}
        self.notes: list[str] = []
        self._workload = workload
        self._contenders = contenders
        self._folder = folder
        self._rounds = rounds
        self._budget = budget

    @cached_property
    def probes(self) -> Probes:
        return Probes(self._workload.tables, self._workload.blocks)

    def path(self, contender: Contender) -> Path:
        return self._folder / contender.name / "state.db"

    def run(self, operations: Collection[str]) -> None:
        """Measures everything but prune, which ruins the files. Raises `MismatchError`."""
        for name in ("process", "process_tuned"):
            if name in operations:
                self._process(name)
        if set(operations) <= {"process", "process_tuned"}:
            return
        self._backfill(timed="backfill" in operations)
        for contender in self._contenders:
            contender.close()
            if "size" in operations:
                size = sum(file.stat().st_size for file in self.path(contender).parent.iterdir())
                self._record("size", contender, size / self._workload.versions)
            contender.open(self.path(contender))
        reads = {
            "get_current": (self.probes.current, 2_000, 1),
            "get_many": (self.probes.batches, 30, KEYS_PER_BATCH),
            "as_of_uniform": (self.probes.as_of_uniform, 2_000, 1),
            "as_of_zipf": (self.probes.as_of_zipf, 500, 1),
            "as_of_zipf_tuned": (self.probes.as_of_zipf, 500, 1),
            "page_current": (self.probes.pages_current, 20, 1),
            "page_as_of": (self.probes.pages_as_of, 20, 1),
        }
        for name, (draw, count, units) in reads.items():
            if name in operations:
                self._read(name, partial(draw, count), count * units)
        if "revert" in operations:
            self._revert()
        if "block" in operations:
            self._block()

    def _record(self, operation: str, contender: Contender, figure: float) -> None:
        self.samples.setdefault(operation, {}).setdefault(contender.name, []).append(figure)

    def _measure(
        self,
        operation: str,
        next_trial: Callable[[], Trial],
        units: int,
        contenders: list[Contender] | None = None,
    ) -> None:
        contenders = contenders or self._contenders
        spent = dict.fromkeys((contender.name for contender in contenders), 0.0)
        for number in range(self._rounds):
            trial, answers = next_trial(), {}
            for contender in in_turn(contenders, number):
                if number == 0 or spent[contender.name] < self._budget:
                    seconds, answers[contender.name] = trial(contender)
                    spent[contender.name] += seconds
                    self._record(operation, contender, seconds * 1e6 / units)
            self._compare(operation, answers)
        print(f"{time.strftime('%X')} {self._workload.name}: {operation}", file=sys.stderr)

    def _compare(self, operation: str, answers: dict[str, Any]) -> None:
        names = list(answers)
        for name in names[1:]:
            if answers[name] != answers[names[0]]:
                left, right = _first_difference(answers[names[0]], answers[name])
                raise MismatchError(
                    f"{self._workload.name}, {operation}: {names[0]} answered {left}"
                    f" where {name} answered {right}"
                )

    def _open_empty(self, contender: Contender) -> None:
        contender.close()
        folder = self.path(contender).parent
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        contender.open(self.path(contender))

    def _building(self, build: Callable[[Contender], float], probes: Probes) -> Trial:
        current, past = probes.current(500), probes.as_of_uniform(500)

        def trial(contender: Contender) -> tuple[float, Any]:
            self._open_empty(contender)
            seconds = build(contender)
            return seconds, [_rows(contender, current), _rows(contender, past)]

        return trial

    def _process(self, operation: str) -> None:
        replay, tuned = self._workload.replay, operation == "process_tuned"
        probes = Probes(self._workload.tables, replay)
        trial = self._building(lambda contender: contender.replay(tuned=tuned), probes)
        self._measure(operation, lambda: trial, count_writes(replay))

    def _backfill(self, *, timed: bool) -> None:
        writes = count_writes(self._workload.blocks)
        by_name = {contender.name: contender for contender in self._contenders}
        borrows = writes > LIBSQL_BACKFILL_LIMIT and {LIBSQL, BETTER_SQLITE3} <= set(by_name)
        builders = [each for each in self._contenders if not (borrows and each.name == LIBSQL)]
        trial = self._building(lambda contender: contender.backfill(), self.probes)
        if timed:
            self._measure("backfill", lambda: trial, writes, builders)
        else:
            self._compare("backfill", {each.name: trial(each)[1] for each in builders})
        if borrows:
            source, copy = by_name[BETTER_SQLITE3], by_name[LIBSQL]
            source.close()
            copy.close()
            shutil.rmtree(self.path(copy).parent, ignore_errors=True)
            shutil.copytree(self.path(source).parent, self.path(copy).parent)
            self.notes.append("(b) would backfill for minutes, so it starts from (c)'s file.")

    def _read(self, operation: str, draw: Callable[[], list[Any]], units: int) -> None:
        for contender in self._contenders:
            spent = 0.0
            for _ in range(40):
                spent += contender.read(operation, draw())[0]
                if spent > WARM_UP_SECONDS:
                    break

        def next_trial() -> Trial:
            probes = draw()
            return lambda contender: contender.read(operation, probes)

        self._measure(operation, next_trial, units)

    def _revert(self) -> None:
        blocks = self._workload.blocks
        undone = [write for block in blocks[-REVERT_DEPTH:] for write in block.writes]
        touched = [Point(table, key) for table, key, _ in undone[:: len(undone) // 300 + 1]]

        def trial(contender: Contender) -> tuple[float, Any]:
            seconds = contender.revert(blocks[-REVERT_DEPTH - 1].number)
            rows = _rows(contender, touched)
            contender.backfill(-REVERT_DEPTH)
            return seconds, rows

        for contender in self._contenders:
            trial(contender)
        self._measure("revert", lambda: trial, 1)

    def _block(self) -> None:
        def next_trial() -> Trial:
            blocks = self.probes.next_blocks(BLOCKS_PER_ROUND, 7)
            touched = [Point(*block.writes[0][:2]) for block in blocks]

            def trial(contender: Contender) -> tuple[float, Any]:
                seconds = contender.apply_each(blocks)
                rows = _rows(contender, touched)
                contender.revert(self._workload.blocks[-1].number)
                return seconds, rows

            return trial

        for contender in self._contenders:
            next_trial()(contender)
        self._measure("block", next_trial, BLOCKS_PER_ROUND)

    def prune(self) -> None:
        """Each round narrows the retention window, and prunes the slice that fell out of it."""
        blocks = self._workload.blocks
        written = list(accumulate(len(block.writes) for block in blocks[:-FINALITY_DEPTH]))
        slices = max(self._rounds + 1, 8)  # a run of few rounds prunes slices of the usual size
        step = min(written[-1] // slices, WRITES_PRUNED_PER_ROUND)
        for number in range(self._rounds):
            index = next(i for i, total in enumerate(written) if total >= step * (number + 1))
            floor, answers = blocks[index].number, {}
            kept = self.probes.as_of_uniform(300, at=floor)
            for contender in in_turn(self._contenders, number):
                contender.close()
                contender.open(self.path(contender), retention=blocks[-1].number - floor)
                seconds, deleted = contender.prune()
                answers[contender.name] = [f"{deleted} versions deleted", _rows(contender, kept)]
                if deleted:
                    self._record("prune", contender, seconds * 1e6 / deleted)
            self._compare("prune", answers)
        print(f"{time.strftime('%X')} {self._workload.name}: prune", file=sys.stderr)


def _rows(contender: Contender, points: list[Point]) -> list[Any]:
    return contender.read("get_current" if points[0].at is None else "as_of_uniform", points)[1]


def _first_difference(left: Any, right: Any) -> tuple[Any, Any]:
    """Descends to the first rows that differ."""
    if isinstance(left, list) and isinstance(right, list):
        if all(isinstance(value, str) for value in left + right):
            return left, right
        for one, other in zip(left, right, strict=False):
            if one != other:
                return _first_difference(one, other)
        return f"{len(left)} rows", f"{len(right)} rows"
    return left, right
