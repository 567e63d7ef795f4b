"""libSQL on `tursodb`: backfill against the peer with added latency, and as-of reads by history.

Exits with 1 if a target is missed.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.compare.contenders import peer
from benchmarks.compare.contenders.ours import Balance, Schema
from benchmarks.timing import in_turn, timed
from benchmarks.workloads import BALANCE, BlockData, address, count_writes, zipf
from state_store import BatchBounds, Block, connect
from tests.support.servers.turso import Front, Turso

LATENCY = 0.02
BOUNDS = {
    "the peer's defaults": BatchBounds(statements=100, bytes=90_000, rows_per_statement=500),
    "large": BatchBounds(statements=10_000, bytes=4 * 2**20, rows_per_statement=500),
}
TARGET = 3
SAMPLE = [address(rank) for rank in range(5)]
LONG, SHORT = 100_000, 10


@contextmanager
def server(latency: float = 0.0) -> Iterator[Front]:
    with Turso() as turso, Front(turso, latency) as front:
        yield front


def ours(blocks: list[BlockData], bounds: BatchBounds) -> tuple[float, list[str]]:
    updates = list(map(Schema([BALANCE]).update, blocks))
    with server(LATENCY) as front, connect(front.url, [Balance], batch=bounds) as store:
        store.migrate()
        seconds, _ = timed(lambda: store.apply_blocks(updates))
        return seconds, [str(row.amount) for row in store.get_many(Balance, SAMPLE)]


def theirs(blocks: list[BlockData], bounds: BatchBounds) -> tuple[float, list[str]]:
    job = {
        "bounds": {
            "maxStatementsPerBatch": bounds.statements,
            "maxBytesPerBatch": bounds.bytes,
            "maxRowsPerStatement": bounds.rows_per_statement,
        },
        "blocks": [(*b[:3], [(k[0], str(v[0])) for _, k, v in b.writes]) for b in blocks],
        "sample": SAMPLE,
    }
    script = shutil.copy(Path(__file__).with_name("libsql_peer.mjs"), peer.FOLDER)
    with server(LATENCY) as front:
        given = json.dumps({**job, "url": front.url.removeprefix("libsql+")})
        done = subprocess.run(["node", script], input=given, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"the peer failed: {done.stderr[-1000:]}")
    reply = json.loads(done.stdout)
    return reply["seconds"], reply["amounts"]


def backfill(versions: int, rounds: int) -> bool:
    blocks = zipf("zipf", versions).blocks
    print(f"Backfill of {count_writes(blocks):,} synthetic writes, {LATENCY * 1000:.0f} ms added")
    met = True
    for name, bounds in BOUNDS.items():
        times: dict[object, list[float]] = {ours: [], theirs: []}
        answers = set()
        for round_number in range(rounds):
            for contender in in_turn([ours, theirs], round_number):
                seconds, amounts = contender(blocks, bounds)
                times[contender].append(seconds)
                answers.add(tuple(amounts))
        if len(answers) != 1:
            sys.exit("the contenders stored different balances")
        we, they = map(statistics.median, times.values())
        print(f"  bounds: {name:20} ours {we:.2f} s, peer {they:.2f} s: {they / we:.1f} times")
        met &= they / we >= TARGET
    return met


def as_of() -> bool:
    print("As-of reads in the middle of a key's history, no latency added")
    short, long = address(0), address(1)
    with server() as front, connect(front.url, [Balance]) as store:
        store.migrate()
        holders = {True: [short, long], False: [long]}
        store.apply_blocks(
            (Block(n), [Balance(holder=it, amount=n) for it in holders[n % (LONG // SHORT) == 0]])
            for n in range(LONG)
        )
        times: dict[str, list[float]] = {short: [], long: []}
        for height in range(LONG // 2, LONG // 2 + 500):
            for holder in in_turn([short, long], height):
                times[holder].append(timed(partial(store.get_as_of, Balance, holder, height))[0])
    few, many = map(statistics.median, times.values())
    print(f"  {SHORT} versions: {few * 1e6:.0f} µs, {LONG:,} versions: {many * 1e6:.0f} µs")
    return many < 1.5 * few


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--versions", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    met = as_of()
    try:
        peer.install()
    except peer.PeerUnavailableError as error:
        print(f"No comparison with the peer: {error}")
    else:
        met &= backfill(arguments.versions, arguments.rounds)
    sys.exit(not met)


if __name__ == "__main__":
    main()
