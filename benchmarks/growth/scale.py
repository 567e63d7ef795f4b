"""Shows how our SQLite store slows as a synthetic Zipf-distributed history grows."""

import argparse
import multiprocessing
import random
import resource
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

from benchmarks.compare.contenders.ours import Balance, Schema, Update
from benchmarks.compare.report import Verdicts, figure, table
from benchmarks.compare.rounds import REVERT_DEPTH
from benchmarks.timing import in_turn, timed
from benchmarks.workloads import BALANCE, ZIPF_BLOCK_SIZE, BlockData, zipf_blocks
from state_store import connect

SLOWDOWN_LIMIT = 2
MEMORY_LIMIT_MB = 400
READS_PER_ROUND = 1_000
WARM_UP_ROUNDS = 3
SMALLEST = 2 * REVERT_DEPTH * ZIPF_BLOCK_SIZE


@dataclass
class Backfill:
    path: Path
    versions: int
    seconds: float
    peak_mb: float
    holders: list[str]
    last_blocks: list[BlockData]


def backfill(path: Path, versions: int) -> Backfill:
    """Streams a history into a new store. Its peak memory is that of the whole process."""
    schema, generating = Schema([BALANCE]), 0.0
    holders: set[str] = set()
    last_blocks: deque[BlockData] = deque(maxlen=REVERT_DEPTH)
    one_in = max(1, versions // 200_000)  # an even sample of holders, of a bounded size

    def stream() -> Iterator[Update]:
        nonlocal generating
        start = perf_counter()
        blocks = zipf_blocks(versions)
        while chunk := list(islice(blocks, 20)):
            last_blocks.extend(chunk)
            written = (key[0] for block in chunk for _, key, _ in block.writes)
            holders.update(holder for holder in written if int(holder[-8:], 16) % one_in == 0)
            updates = [schema.update(block) for block in chunk]
            generating += perf_counter() - start
            yield from updates
            start = perf_counter()

    with connect(f"sqlite:///{path}", [Balance]) as store:
        store.migrate()
        seconds, _ = timed(lambda: store.apply_blocks(stream()))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_mb = peak * (1 if sys.platform == "darwin" else 1024) / 1e6
    return Backfill(path, versions, seconds - generating, peak_mb, sorted(holders), [*last_blocks])


def _one_round(store: Any, built: Backfill, rng: random.Random) -> dict[str, float]:
    tip = built.last_blocks[-1].number
    current = rng.choices(built.holders, k=READS_PER_ROUND)
    past = [(holder, rng.randint(1, tip)) for holder in rng.choices(built.holders, k=len(current))]
    get_current, _ = timed(lambda: [store.get_current(Balance, holder) for holder in current])
    get_as_of, _ = timed(lambda: [store.get_as_of(Balance, holder, at) for holder, at in past])
    revert, _ = timed(lambda: store.revert_to(tip - REVERT_DEPTH))
    store.apply_blocks(map(Schema([BALANCE]).update, built.last_blocks))
    return {
        "get_current, µs": get_current * 1e6 / READS_PER_ROUND,
        "get_as_of, µs": get_as_of * 1e6 / READS_PER_ROUND,
        f"revert {REVERT_DEPTH} blocks, ms": revert * 1e3,
    }


def _timings(builds: list[Backfill], rounds: int) -> dict[str, list[float]]:
    """Returns each operation's median on each store, from interleaved rounds."""
    rng = random.Random(1)
    samples: list[list[dict[str, float]]] = [[] for _ in builds]
    with ExitStack() as stack:
        stores = [stack.enter_context(connect(f"sqlite:///{b.path}", [Balance])) for b in builds]
        for number in range(WARM_UP_ROUNDS + rounds):
            for i in in_turn(range(len(builds)), number):
                samples[i].append(_one_round(stores[i], builds[i], rng))
    return {
        name: [median(each[name] for each in taken[WARM_UP_ROUNDS:]) for taken in samples]
        for name in samples[0][0]
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth.scale", description=__doc__)
    parser.add_argument("--small", type=int, default=200_000, help="default: %(default)s versions")
    parser.add_argument("--large", type=int, default=10_000_000, help="default: %(default)s")
    parser.add_argument("-r", "--rounds", type=int, default=7, help="default: %(default)s")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[2] / ".cache")
    parser.add_argument("--markdown", type=Path, help="also write the report to this file")
    parser.add_argument("--strict", action="store_true", help="exit with 1 if a target is missed")
    arguments = parser.parse_args()
    if min(arguments.small, arguments.large) < SMALLEST or arguments.rounds < 1:
        parser.error(f"it takes at least {SMALLEST} versions and one round")

    arguments.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        builds = []
        for name, versions in [("small", arguments.small), ("large", arguments.large)]:
            print(f"Backfilling {versions:,} versions", file=sys.stderr)
            # A process for each size, because a process's peak memory never falls.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                builds.append(pool.submit(backfill, Path(folder, f"{name}.db"), versions).result())
        sizes = [built.path.stat().st_size / built.versions for built in builds]
        timings = {"backfill, µs a version": [b.seconds * 1e6 / b.versions for b in builds]}
        timings |= _timings(builds, arguments.rounds)

    verdicts = Verdicts()
    rows = [["Synthetic versions", *(f"{b.versions:,}" for b in builds), "Ratio", "Limit"]]
    for name, (small, large) in timings.items():
        verdict = verdicts.at_most(f"{name}, ratio", large / small, SLOWDOWN_LIMIT)
        rows.append([name, figure(small), figure(large), figure(large / small), verdict])
    memory = "peak memory of the backfill, MB"
    verdict = verdicts.at_most(memory, builds[1].peak_mb, MEMORY_LIMIT_MB)
    rows.append([memory, *(figure(built.peak_mb) for built in builds), "", verdict])
    rows.append(["bytes a version", *map(figure, sizes), "", ""])
    report = f"{table(rows)}\n\n{verdicts.summary()}"
    print(report)
    if arguments.markdown:
        arguments.markdown.write_text(report + "\n", encoding="utf-8")
    return 1 if arguments.strict and verdicts.misses else 0


if __name__ == "__main__":
    sys.exit(main())
