"""What writing in any order costs, each figure beside its baseline from the same run."""

import argparse
import random
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from benchmarks.compare.contenders.ours import _TYPES, Schema, Update
from benchmarks.timing import in_turn, timed
from benchmarks.workloads import WORKLOADS, MissingDataError, Table, Workload
from state_store import Event, Store, connect, declare
from state_store.storage import Commit, Create, Storage
from state_store.storage.layout import BUNDLES, LOG
from state_store_conformance.probe import ForwardingStorage

RANGES = 40
SINGLE_BLOCKS = 600
#: Single blocks take turns this many at a time, so that a slow spell of the disk hits both sides.
TURN = 10


class Unlogged(ForwardingStorage):
    """Drops the writes to the bundles and the log. The store that it leaves is only for timing."""

    def commit(self, commit: Commit) -> bool:
        commit.writes = [
            write
            for write in commit.writes
            if isinstance(write, Create) or write.table not in (BUNDLES, LOG)
        ]
        return self.inner.commit(commit)


class EventSchema(Schema):
    """The same tables and rows, as events."""

    @staticmethod
    def _declare(table: Table) -> Any:
        fields = {column: _TYPES[kind] for column, kind in table.columns.items()}
        return declare(table.name, id=list(table.id), fields=fields, kind=Event)


@contextmanager
def new_store(schema: Schema, wrap: Callable[[Storage], Storage] | None = None) -> Iterator[Store]:
    with (
        tempfile.TemporaryDirectory() as folder,
        connect(Path(folder, "state.db"), list(schema.entities.values()), wrap=wrap) as store,
    ):
        store.migrate()
        yield store


def backfill(schema: Schema, updates: list[Update], wrap: Any = None) -> float:
    with new_store(schema, wrap) as store:
        return timed(lambda: store.apply_blocks(updates))[0]


def cut(updates: list[Update]) -> list[tuple[int, int, list[Update]]]:
    """Returns ranges of equally many blocks that cover every height up to the last."""
    ranges, first, size = [], 0, -(-len(updates) // RANGES)
    for start in range(0, len(updates), size):
        some = updates[start : start + size]
        ranges.append((first, some[-1][0].number, some))
        first = some[-1][0].number + 1
    return ranges


def write_ranges(schema: Schema, updates: list[Update], dice: random.Random | None) -> float:
    ranges = cut(updates)
    if dice:
        dice.shuffle(ranges)
    with new_store(schema) as store:
        return timed(lambda: [store.write_range(*each) for each in ranges])[0]


def race(works: Sequence[Callable[[], float]], rounds: int) -> list[tuple[float, float]]:
    """Returns the seconds of two pieces of work in each round. They take turns to go first."""
    results = []
    for number in range(rounds):
        seconds = {side: works[side]() for side in in_turn([0, 1], number)}
        results.append((seconds[0], seconds[1]))
    return results


def single_blocks(schema: Schema, updates: list[Update]) -> list[tuple[float, float]]:
    """Races the last blocks, one to a commit, on top of the rest."""
    split = len(updates) - min(SINGLE_BLOCKS, len(updates) // 2)
    turns = [updates[start : start + TURN] for start in range(split, len(updates), TURN)]

    def take_turn(store: Store, left: Iterator[list[Update]]) -> float:
        some = next(left)
        return timed(lambda: [store.apply_block(*update) for update in some])[0]

    with new_store(schema, ForwardingStorage) as whole, new_store(schema, Unlogged) as unlogged:
        for store in whole, unlogged:
            store.apply_blocks(updates[:split])
        return race([partial(take_turn, it, iter(turns)) for it in (whole, unlogged)], len(turns))


def show(what: str, results: list[tuple[float, float]], target: float) -> None:
    speeds = [baseline / measured for measured, baseline in results]
    low, speed, high = quantiles(speeds, n=4, method="inclusive")
    measured, baseline = (median(side) * 1e3 for side in zip(*results, strict=True))
    print(
        f"| {what} | {measured:,.1f} | {baseline:,.1f} | {speed:.2f} ({low:.2f} to {high:.2f}) "
        f"| {target:.2f}{'' if speed >= target else ', missed'} |",
        flush=True,
    )


def measure(workload: Workload, rounds: int) -> None:
    state, events = Schema(workload.tables), EventSchema(workload.tables)
    updates = [state.update(block) for block in workload.blocks]
    print(f"\n{workload.name}: {workload.description}\n")
    print("| Work / baseline | ms | Baseline, ms | Speed (quartiles) | Target |")
    print("|---|--:|--:|--:|--:|")

    works = [partial(backfill, state, updates, wrap) for wrap in (ForwardingStorage, Unlogged)]
    show("Backfill / without bundles and log", race(works, rounds), 0.95)
    show(f"{TURN} single blocks / without bundles and log", single_blocks(state, updates), 0.95)

    works = [partial(write_ranges, state, updates, dice) for dice in (random.Random(1), None)]
    show(f"{RANGES} shuffled ranges / ordered", race(works, rounds), 0.5)

    # An event cannot be deleted, so neither side gets the deletes.
    blocks = [b._replace(writes=[w for w in b.writes if w[2] is not None]) for b in workload.blocks]
    works = [partial(backfill, it, list(map(it.update, blocks))) for it in (events, state)]
    show("Events / state", race(works, rounds), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "-w", "--workloads", nargs="+", choices=WORKLOADS, default=["hum", "zipf-200k", "game"]
    )
    parser.add_argument("--rounds", type=int, choices=range(2, 100), default=6, metavar="N")
    args = parser.parse_args()
    for name in args.workloads:
        try:
            measure(WORKLOADS[name](), args.rounds)
        except MissingDataError as error:
            print(f"\n{name} is skipped: {error}")


if __name__ == "__main__":
    main()
