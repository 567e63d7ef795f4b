"""`find` against plain SQL over an index of every version, and against `list_current`."""

import argparse
import asyncio
import random
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import psycopg

from benchmarks.timing import in_turn, timed
from state_store import (
    Address,
    Block,
    Entity,
    Event,
    Indexed,
    Key,
    Store,
    UInt256,
    connect,
    connect_async,
)
from tests.support.servers.postgres import Postgres

KEYS, PER_BLOCK = 100_000, 50
SHAPES = ("busy", "growing")


class Balance(Entity):
    holder: Key[Address]
    amount: Indexed[UInt256]


class Unindexed(Entity, name="balance"):
    holder: Key[Address]
    amount: UInt256


class Position(Entity):
    id: Key[int]
    owner: Indexed[Address]
    amount: UInt256


class Transfer(Event):
    log_index: Key[int]
    sender: Indexed[Address]
    receiver: Indexed[Address]
    amount: UInt256


def holder(rank: int) -> bytes:
    return (rank * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**160).to_bytes(20)


def ranks(chance: random.Random, count: int) -> list[int]:
    """Distinct ranks, drawn with odds near 1/rank."""
    drawn: set[int] = set()
    while len(drawn) < count:
        drawn.add(int(KEYS ** chance.random()))
    return list(drawn)


def balances(table: Any, shape: str, versions: int) -> Iterator[tuple[Block, list[Any]]]:
    """Synthetic blocks. Busy keys hold the largest values, or else each key's value only grows."""
    chance, totals = random.Random(1), [0] * KEYS
    for height in range(versions // PER_BLOCK):
        rows = []
        for rank in ranks(chance, PER_BLOCK):
            step = chance.getrandbits(64)
            totals[rank] = totals[rank] + step if shape == "growing" else (2**64 + step) // rank
            rows.append(table(holder=holder(rank), amount=totals[rank]))
        yield Block(height), rows


class Engine:
    """Makes stores, and runs plain SQL on them."""

    def __init__(self, name: str, stack: ExitStack) -> None:
        self.name = name
        self.sql: Any
        if name == "sqlite":
            self.url = str(Path(stack.enter_context(TemporaryDirectory())) / "state.db")
            self.sql = sqlite3.connect(self.url, isolation_level=None)
            self.sql.execute("PRAGMA cache_size = -65536")
        else:
            self.url = stack.enter_context(Postgres(fsync=True)).url
            self.sql = psycopg.connect(self.url, autocommit=True)
        stack.callback(self.sql.close)
        self._stack = stack

    def store(self, namespace: str, *tables: Any) -> Store:
        store = self._stack.enter_context(connect(self.url, tables, namespace=namespace))
        store.migrate()
        return store

    def run(self, sql: str) -> list[Any]:
        cursor = self.sql.execute(sql)
        return cursor.fetchall() if cursor.description else []

    def index_every_version(self, namespace: str) -> None:
        self.run(f"CREATE INDEX {namespace} ON state_{namespace}__balance (amount, holder, _lower)")

    def settle(self) -> None:
        """Do now what autovacuum would do soon."""
        if self.name == "postgres":
            self.run("VACUUM ANALYZE")

    def bytes(self, namespace: str) -> int:
        sql = (
            "SELECT sum(pgsize) FROM dbstat JOIN sqlite_master USING (name) WHERE tbl_name"
            if self.name == "sqlite"
            else "SELECT sum(pg_total_relation_size(oid)) FROM pg_class "
            "WHERE relkind = 'r' AND relname"
        )
        return int(self.run(f"{sql} LIKE 'state_{namespace}__%'")[0][0])


def costs(calls: Sequence[Callable[[Any], Any]], inputs: Sequence[Any]) -> list[list[float]]:
    """The milliseconds of each call for each input. They take turns, after one call to warm up."""
    found: dict[Any, list[float]] = {call: [] for call in calls}
    for n, given in enumerate([inputs[0], *inputs]):
        for call in in_turn(calls, n):
            start = time.perf_counter()
            call(given)
            found[call].append(1000 * (time.perf_counter() - start))
    return [times[1:] for times in found.values()]


def histories(engine: Engine, shape: str, sizes: list[int]) -> None:
    stores = {versions: engine.store(f"{shape}{versions}", Balance) for versions in sizes}
    for versions, store in stores.items():
        store.apply_blocks(balances(Balance, shape, versions))
        engine.index_every_version(f"{shape}{versions}")
    engine.settle()
    for versions, store in stores.items():
        top_100(engine, store, shape, versions)

    def top(versions: int, share: float | None) -> object:
        at = share and int(share * versions / PER_BLOCK)
        return stores[versions].find(Balance, order_by="-amount", at=at)

    calls, chance = [partial(top, versions) for versions in sizes], random.Random(5)
    inputs = {"now": [None] * 200, "past": [chance.random() for _ in range(200)]}
    for when, shares in inputs.items() if len(sizes) > 1 else ():
        times = list(map(median, costs(calls, shares)))
        print(f"  {when}, the longest history against the shortest: {times[-1] / times[0]:.2f}")
    for store in stores.values():
        store.drop()


def top_100(engine: Engine, store: Store, shape: str, versions: int) -> None:
    namespace = f"{shape}{versions}"
    tip, chance = versions // PER_BLOCK - 1, random.Random(2)
    hint = f"INDEXED BY {namespace}" * (engine.name == "sqlite")

    def ours(at: int | None) -> list[Any]:
        return store.find(Balance, order_by="-amount", at=at).rows

    def plain(at: int | None) -> list[Any]:
        holds = (
            "_upper IS NULL" if at is None else f"_lower <= {at} AND coalesce(_upper > {at}, TRUE)"
        )
        # The sum keeps PostgreSQL off the store's own index of live versions.
        return engine.run(
            f"SELECT holder, amount FROM state_{namespace}__balance {hint} "
            f"WHERE {holds.replace('_upper IS', '_upper + 0 IS')} "
            "ORDER BY amount DESC, holder DESC LIMIT 100"
        )

    for at in None, tip // 2:
        assert [row.holder for row in ours(at)] == ["0x" + row[0].hex() for row in plain(at)]
    now, listed = map(median, costs([ours, lambda _: store.list_current(Balance)], [None] * 200))
    slow = median(costs([plain], [None] * 3)[0])
    heights = [0, 1, 10, 100, tip - 1, *(chance.randrange(tip) for _ in range(16))]
    for _ in range(50):  # statements are prepared at their first use; these are other heights
        ours(chance.randrange(tip))
    past, slow_past = costs([ours, plain], heights)
    ratios = [theirs / mine for mine, theirs in zip(past, slow_past, strict=True)]
    print(
        f"{engine.name}, {shape}, {versions:,} versions\n"
        f"  now: {now:.2f} ms, {slow / now:.0f} times plain SQL, "
        f"{now / listed:.1f} of list_current\n"
        f"  past: {median(past):.2f} ms (worst {max(past):.1f}), {median(ratios):.0f} times plain "
        f"SQL (least {min(ratios):.1f})"
    )
    if shape == "busy":
        print(f"  now, async: {asyncio.run(awaited(engine.url, namespace)):.2f} ms")
        if engine.name == "postgres":
            pairs(engine, store, namespace, tip)


async def awaited(url: str, namespace: str) -> float:
    async with connect_async(url, [Balance], namespace=namespace) as store:
        times = []
        for _ in range(200):
            start = time.perf_counter()
            await store.find(Balance, order_by="-amount")
            times.append(1000 * (time.perf_counter() - start))
        return median(times)


def pairs(engine: Engine, store: Store, namespace: str, tip: int) -> None:
    chance = random.Random(3)
    given = [(holder(chance.randrange(1, KEYS)), chance.randrange(tip)) for _ in range(20_000)]
    lateral = (
        "SELECT found.* FROM unnest(%b::bytea[], %b::bigint[]) AS given (holder, height) "
        f"LEFT JOIN LATERAL (SELECT * FROM state_{namespace}__balance WHERE holder = given.holder "
        "AND _lower <= height ORDER BY _lower DESC LIMIT 1) AS found ON TRUE"
    )
    calls = [
        lambda _: store.get_many_as_of(Balance, given),
        lambda _: engine.sql.execute(lateral, list(map(list, zip(*given, strict=True)))).fetchall(),
    ]
    ours, theirs = map(median, costs(calls, [None] * 5))
    print(f"  get_many_as_of: {ours:.0f} ms, {ours / theirs:.2f} of a lateral join")


def rows_of_one(engine: Engine, rows: int) -> None:
    store, chance = engine.store("wallets", Position, Transfer), random.Random(4)

    def block(height: int) -> tuple[Block, list[Any]]:
        ids = chance.sample(range(KEYS), PER_BLOCK)
        senders, receivers = ([holder(it) for it in ranks(chance, PER_BLOCK)] for _ in "sr")
        return Block(height, timestamp=12 * height), [
            *(Position(id=id, owner=holder(id % 1000), amount=height) for id in ids),
            *(
                Transfer(log_index=n, sender=senders[n], receiver=receivers[n], amount=height)
                for n in range(PER_BLOCK)
            ),
        ]

    store.apply_blocks(map(block, range(rows // PER_BLOCK)))
    engine.settle()
    calls = [
        lambda it: store.find(Position, {"owner": it}),
        lambda it: store.list_current(Position),
        lambda it: store.find(
            Transfer, {"or": [{"sender": it}, {"receiver": it}]}, order_by="-_block", limit=25
        ),
        lambda it: store.list_current(Position, limit=25),
    ]
    owned, listed, newest, few = map(median, costs(calls, [holder(n) for n in range(1, 300)]))
    print(
        f"{engine.name}, {rows:,} rows\n"
        f"  an owner's 100 rows: {owned:.2f} ms, {owned / listed:.1f} of list_current\n"
        f"  a wallet's newest 25: {newest:.2f} ms, {newest / listed:.1f} of list_current, or "
        f"{newest / few:.1f} of a page of 25"
    )


def writes(engine: Engine, versions: int) -> None:
    stores = {"new": engine.store("new", Balance), "old": engine.store("old", Unindexed)}
    engine.index_every_version("old")
    blocks = {
        "new": balances(Balance, "busy", versions),
        "old": balances(Unindexed, "busy", versions),
    }
    seconds = dict.fromkeys(stores, 0.0)
    for n in range(10):
        for name in in_turn(list(stores), n):
            some = list(islice(blocks[name], versions // PER_BLOCK // 10))
            seconds[name] += timed(lambda: stores[name].apply_blocks(some))[0]  # noqa: B023
    print(
        f"{engine.name}, writing {versions:,} versions: {seconds['new'] / seconds['old']:.2f} "
        f"of the time and {engine.bytes('new') / engine.bytes('old'):.2f} of the bytes with an "
        "index of every version"
    )


def in_a_handler(engine: Engine) -> None:
    store = engine.store("handler", Balance)
    store.apply_blocks(balances(Balance, "busy", 100_000))
    with store.block(Block(10**6)) as state:
        for count in 500, 5000, 50_000:
            for rank in range(KEYS, KEYS + count):
                state.set(Balance(holder=holder(rank), amount=rank))
            calls = [
                lambda _: state.find(Balance, order_by="-amount", limit=10),
                lambda _: state.list(Balance, limit=10),
            ]
            found, listed = (1000 * median(it) for it in costs(calls, [None] * 200))
            print(
                f"{engine.name}, {count:,} uncommitted: find {found:.0f} µs, list {listed:.0f} µs"
            )


def main() -> None:
    parts = ["top", "wallets", "writes", "handler"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs="+", default=["sqlite", "postgres"])
    parser.add_argument("--versions", nargs="+", type=int, default=[10**6, 10**7])
    parser.add_argument("--shapes", nargs="+", default=SHAPES, choices=SHAPES)
    parser.add_argument("--only", nargs="+", default=parts, choices=parts)
    args = parser.parse_args()
    for name in args.engines:
        with ExitStack() as stack:
            engine = Engine(name, stack)
            for shape in args.shapes if "top" in args.only else ():
                histories(engine, shape, sorted(args.versions))
            if "wallets" in args.only:
                rows_of_one(engine, min(args.versions))
            if "writes" in args.only:
                writes(engine, min(args.versions))
            if "handler" in args.only:
                in_a_handler(engine)


if __name__ == "__main__":
    main()
