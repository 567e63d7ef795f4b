"""Our use of libpq's pipeline beside psycopg's own cursors, and the price of a pooler.

python -m benchmarks.backends.postgres_pipeline [--rounds 9]

Each contender is a whole store. They differ only in how a list of commands reaches the server.
"""

import argparse
from collections import defaultdict
from contextlib import ExitStack, nullcontext
from itertools import count
from statistics import median
from unittest.mock import patch

import psycopg

from benchmarks.compare.contenders.ours import Balance
from benchmarks.timing import in_turn, timed
from benchmarks.workloads import address
from state_store import Block, connect
from state_store_postgres.connection import Connection
from tests.support.servers.pgbouncer import PgBouncer
from tests.support.servers.postgres import Postgres

HOLDERS = [address(n) for n in range(5000)]


def with_cursors(*, pipeline):
    """Replaces `Connection.exchange` with psycopg's cursors, in its pipeline or one at a time."""

    def exchange(connection, commands):
        connection.prepare_threshold = 5
        with connection.pipeline() if pipeline else nullcontext():
            cursors = [
                psycopg.RawCursor(connection).execute(
                    sql, [value.decode() for value in values], prepare=repeats, binary=True
                )
                for sql, values, repeats in commands
            ]
        return [cursor.pgresult for cursor in cursors]

    return patch.object(Connection, "exchange", exchange)


def measure(store, heights):
    """Microseconds for each kind of work."""

    def blocks(number):
        return [
            (Block(h), [Balance(holder=HOLDERS[(7 * h + n) % 5000], amount=h) for n in range(7)])
            for h in (next(heights) for _ in range(number))
        ]

    stream, singles, keys = blocks(2000), blocks(100), HOLDERS[:500]
    backfill, _ = timed(lambda: store.apply_blocks(stream))
    block, _ = timed(lambda: [store.apply_block(*update) for update in singles])
    read, rows = timed(lambda: [store.get_current(Balance, key) for key in keys])
    assert [row.holder for row in rows] == keys
    return {
        "point read": read * 1e6 / len(keys),
        "block of 7": block * 1e6 / len(singles),
        "backfilled write": backfill * 1e6 / (7 * len(stream)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    with Postgres(fsync=True) as server, PgBouncer(server) as pooler, ExitStack() as stack:
        contenders = {
            "ours": (server.url, nullcontext()),
            "psycopg's pipeline": (server.url, with_cursors(pipeline=True)),
            "psycopg's execute": (server.url, with_cursors(pipeline=False)),
            "ours, PgBouncer": (pooler.url, nullcontext()),
        }
        stores = {
            name: stack.enter_context(connect(url, [Balance], namespace=f"n{n}"))
            for n, (name, (url, _)) in enumerate(contenders.items())
        }
        heights = {name: count() for name in contenders}
        times = {name: defaultdict(list) for name in contenders}
        for store in stores.values():
            store.migrate()
        for number in range(rounds):
            for name in in_turn(list(contenders), number):
                with contenders[name][1]:
                    for work, micros in measure(stores[name], heights[name]).items():
                        times[name][work].append(micros)
    for name, works in times.items():
        print(f"{name:19}", *(f"{work} {median(it):7.1f} µs;" for work, it in works.items()))


if __name__ == "__main__":
    main()
