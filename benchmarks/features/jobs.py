"""A Parquet job of synthetic rows into SQLite, beside a bare sorted load of the same rows."""

import argparse
import multiprocessing
import random
import resource
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import accumulate
from pathlib import Path
from typing import Any

from state_store import Address, Entity, Event, Key, UInt256, connect
from state_store.jobs import Job, Jobs
from state_store.sql.dialect import stored_name

ROWS_PER_BLOCK = 100
GROUP = 100_000


class Balance(Entity):
    holder: Key[Address]
    amount: UInt256


class Transfer(Event):
    log_index: Key[int]
    holder: Address
    amount: UInt256


TABLES = {"balance": Balance, "transfer": Transfer}


def write_file(path: Path, rows: int) -> None:
    """Shuffled groups of rows. Holders follow Zipf's law, and amounts have up to 80 bits."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    chance = random.Random(1)
    holders = [f"0x{chance.getrandbits(160):040x}" for _ in range(rows // 10 + 1)]
    weights = list(accumulate(1 / rank for rank in range(1, len(holders) + 1)))
    schema = pa.schema(
        {"block_number": "int64", "log_index": "int64", "holder": "string", "amount": "string"}
    )
    starts = range(0, rows, GROUP)
    with pq.ParquetWriter(path, schema) as writer:
        for start in chance.sample(starts, len(starts)):
            group = range(start, min(rows, start + GROUP))
            order = chance.sample(group, len(group))
            columns = [
                [n // ROWS_PER_BLOCK for n in order],
                [n % ROWS_PER_BLOCK for n in order],
                chance.choices(holders, cum_weights=weights, k=len(order)),
                [str(chance.getrandbits(80)) for _ in order],
            ]
            writer.write_table(pa.table(columns, schema=schema))


def run_job(table: str, file: Path, path: Path) -> tuple[float, float, int, float]:
    """The seconds in all, those before the first step, the rows kept, and the peak megabytes."""
    validated = []

    def progress(job: Job) -> None:
        if job.rows is not None and not validated:
            validated.append(time.perf_counter())

    with connect(path, [TABLES[table]]) as store:
        store.migrate()
        start = time.perf_counter()
        job = Jobs(store).load(table, file, progress=progress)
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return (
        seconds,
        validated[0] - start,
        job.loaded,
        peak / (1e6 if sys.platform == "darwin" else 1e3),
    )


def run_bare(table: str, loaded: Path, path: Path) -> float:
    """The seconds to insert finished rows in key order, in one transaction, indexes in place."""
    with connect(path, [TABLES[table]]) as store:
        store.migrate()
    with closing(sqlite3.connect(loaded)) as source, closing(sqlite3.connect(path)) as target:
        target.executescript("PRAGMA synchronous = FULL; PRAGMA cache_size = -65536")
        name = stored_name(None, table)
        order = "holder, _lower" if table == "balance" else "_lower, log_index"
        rows, seconds = (
            source.execute(f"SELECT * FROM {name} ORDER BY {order}"),
            0.0,
        )
        insert = f"INSERT INTO {name} VALUES ({', '.join('?' * len(rows.description))})"
        while some := rows.fetchmany(GROUP):
            start = time.perf_counter()
            target.executemany(insert, some)
            seconds += time.perf_counter() - start
        start = time.perf_counter()
        target.commit()
        return seconds + time.perf_counter() - start


def apart(function: Callable[..., Any], *args: object) -> Any:
    """Runs in a new process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--table", choices=TABLES, action="append", help="default: both")
    args = parser.parse_args()
    print(
        "| Table | Rows kept | Job, s | Of it validating, s | Rows/s | Bare, s | Ratio | Peak MB |"
    )
    print("|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "rows.parquet")
        apart(write_file, file, args.rows)
        for table in args.table or TABLES:
            ours, bare = Path(folder, f"{table}.db"), Path(folder, f"bare_{table}.db")
            seconds, validating, kept, peak = apart(run_job, table, file, ours)
            baseline = apart(run_bare, table, ours, bare)
            print(
                f"| {table} | {kept:,} | {seconds:.1f} | {validating:.1f} | "
                f"{args.rows / seconds:,.0f} | {baseline:.1f} | "
                f"{seconds / baseline:.2f} | {peak:,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
