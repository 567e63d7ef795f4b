"""Our store on PostgreSQL, beside a row-by-row script and bare COPY, on a server of its own.

python -m benchmarks.backends.postgres [--rounds 3] [hum zipf-200k ...]
"""

import argparse
import random
from collections.abc import Callable
from statistics import median
from typing import Any

import psycopg

from benchmarks.compare.contenders.ours import Balance, Schema
from benchmarks.timing import in_turn, timed
from benchmarks.workloads import BALANCE, WORKLOADS, BlockData, address, count_writes
from state_store import Block, connect
from tests.support.servers.postgres import Postgres

_TABLE = """
DROP TABLE IF EXISTS balance;
CREATE TABLE balance (
    holder bytea, _lower bigint, _upper bigint, amount numeric, PRIMARY KEY (holder, _lower)
);
CREATE UNIQUE INDEX ON balance (holder) WHERE _upper IS NULL
"""
_CLOSE = "UPDATE balance SET _upper = %s WHERE holder = %s AND _upper IS NULL"
_INSERT = "INSERT INTO balance VALUES (%s, %s, NULL, %s)"
_READS = 2000


def ours(url: str, blocks: list[BlockData]) -> float:
    updates = list(map(Schema([BALANCE]).update, blocks))
    with connect(url, [Balance]) as store:
        store.migrate()
        seconds, _ = timed(lambda: store.apply_blocks(updates))
        assert store.at().sum(Balance, "amount") == _total(blocks)
        store.drop()
    return seconds


def row_by_row(url: str, blocks: list[BlockData]) -> float:
    """Prepared statements and a commit for each block. It keeps no record of the blocks."""
    inputs = [
        (block.number, [(bytes.fromhex(key[2:]), amount) for _, (key,), (amount,) in block.writes])
        for block in blocks
    ]

    def load(cursor: psycopg.Cursor[Any]) -> None:
        for height, writes in inputs:
            for holder, amount in writes:
                cursor.execute(_CLOSE, (height, holder))
                cursor.execute(_INSERT, (holder, height, amount))
            cursor.connection.commit()

    return _bare(url, blocks, load)


def bare_copy(url: str, blocks: list[BlockData]) -> float:
    """One binary COPY of versions that were worked out before the clock started."""
    rows: list[list[Any]] = []
    live: dict[str, list[Any]] = {}
    for block in blocks:
        for _, (key,), (amount,) in block.writes:
            if key in live:
                live[key][2] = block.number
            live[key] = [bytes.fromhex(key[2:]), block.number, None, amount]
            rows.append(live[key])

    def load(cursor: psycopg.Cursor[Any]) -> None:
        with cursor.copy("COPY balance FROM STDIN (FORMAT binary)") as copy:
            copy.set_types(["bytea", "int8", "int8", "numeric"])
            for row in rows:
                copy.write_row(row)
        cursor.connection.commit()

    return _bare(url, blocks, load)


def _bare(url: str, blocks: list[BlockData], load: Callable[[psycopg.Cursor[Any]], None]) -> float:
    with psycopg.connect(url) as connection:
        connection.execute(_TABLE)
        connection.commit()
        seconds, _ = timed(lambda: load(connection.cursor()))
        total = connection.execute("SELECT sum(amount) FROM balance WHERE _upper IS NULL")
        assert total.fetchone() == (_total(blocks),)
        connection.execute("DROP TABLE balance")
    return seconds


def _total(blocks: list[BlockData]) -> int:
    last = {key: amount for block in blocks for _, key, (amount,) in block.writes}
    return sum(last.values())


def compare_backfills(url: str, name: str, rounds: int) -> None:
    blocks = WORKLOADS[name]().blocks
    contenders = [ours, row_by_row, bare_copy]
    times: dict[Any, list[float]] = {contender: [] for contender in contenders}
    for number in range(rounds):
        for contender in in_turn(contenders, number):
            times[contender].append(contender(url, blocks) * 1e6 / count_writes(blocks))
    for contender, micros in times.items():
        print(
            f"{name:10} {contender.__name__:11} {median(micros):7.1f} µs a write "
            f"({min(micros):.1f} to {max(micros):.1f}); "
            f"ours is {median(micros) / median(times[ours]):.2f} times as fast"
        )


def compare_histories(url: str, rounds: int) -> None:
    """As-of reads of synthetic keys that differ only in how many versions they have."""
    lengths, tip = [10, 1000, 100_000], 100_000
    heights = random.Random(0).choices(range(tip), k=_READS)
    with connect(url, [Balance]) as store:
        store.migrate()
        store.apply_blocks(
            (Block(h), [Balance(holder=address(n), amount=h) for n in lengths if h * n % tip == 0])
            for h in range(tip)
        )

        def read(holder: str) -> float:
            return timed(lambda: [store.get_as_of(Balance, holder, h) for h in heights])[0]

        times: dict[int, list[float]] = {length: [] for length in lengths}
        for number in range(rounds):
            for length in in_turn(lengths, number):
                times[length].append(read(address(length)) * 1e6 / _READS)
        store.drop()
    for length, micros in times.items():
        print(f"as-of read of a key with {length:7,} versions {median(micros):7.1f} µs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["hum", "zipf-200k"])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.workloads:
        if name not in WORKLOADS or name == "game":
            parser.error(f"{name} is not a workload of balances")
    with Postgres(fsync=True) as server:
        for name in arguments.workloads:
            compare_backfills(server.url, name, arguments.rounds)
        compare_histories(server.url, arguments.rounds)


if __name__ == "__main__":
    main()
