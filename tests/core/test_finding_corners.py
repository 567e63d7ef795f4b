"""`find` and `get_many_as_of` where the logic above the storage could go wrong or grow."""

import asyncio
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from state_store import (
    Block,
    Delete,
    Entity,
    Event,
    Indexed,
    InvalidValueError,
    Key,
    Series,
    connect,
    connect_async,
)


class Holding(Entity, indexes=[("token", "amount")]):
    token: Key[str]
    holder: Key[int]
    amount: int
    rank: Indexed[int | None] = None


class Trade(Event):
    id: Key[int]
    amount: Indexed[int]


class Quote(Series):
    id: Key[str]
    value: Decimal


TABLES = [Holding, Trade, Quote]
X = {"token": "x"}


def holdings(holders, amount=None):
    return [Holding(token="x", holder=n, amount=amount or n, rank=n) for n in holders]


class Watched:
    """A storage that notes each query and counts the rows found, and can act before a read."""

    def attach(self, inner):
        self.inner, self.before, self.queries, self.rows, self.requests = inner, None, [], 0, 0
        return self

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def read(self, known, queries):
        if self.before and queries:
            self.before()
        snapshot = self.inner.read(known, queries)
        self.queries += queries
        self.rows += sum(map(len, snapshot.results))
        self.requests += 1
        return snapshot

    def reset(self):
        self.queries, self.rows, self.requests = [], 0, 0


@pytest.fixture
def watched():
    return Watched()


@pytest.fixture
def store(path, watched):
    with connect(path, TABLES, wrap=watched.attach) as store:
        store.migrate()
        yield store


def test_a_write_by_another_task_hides_no_row_from_a_running_search(path, watched):
    async def main():
        async with connect_async(path, TABLES, wrap=watched.attach) as store:
            await store.migrate()
            await store.apply_block(Block(0), holdings(range(50)))
            async with store.block(Block(1)) as state:
                state.set(holdings([0])[0])
                watched.before = lambda: [state.set(row) for row in holdings(range(50))]
                page = await state.find(Holding, X, order_by="amount")
                watched.before = None
        assert page.rows == holdings(range(50))

    asyncio.run(main())


def test_a_commit_and_a_prune_during_a_handlers_search_do_not_stop_it(path, watched):
    settings = {"retention": "revert-only", "finality_depth": 5}
    with connect(path, TABLES, wrap=watched.attach, **settings) as store:
        store.migrate()
        store.apply_block(Block(0), holdings(range(5)))

        def commit_and_prune():
            watched.before = None
            store.prune()

        def handler(state, height):
            state.set(holdings([1], height)[0])
            watched.before = commit_and_prune if height == 50 else None
            assert [row.amount for row in state.list(Holding).rows] == [0, height, 2, 3, 4]

        assert store.process(((Block(n), n) for n in range(1, 60)), handler) == 59


def test_taking_the_first_row_away_again_and_again_reads_few_rows_each_time(store, watched):
    store.apply_block(Block(0), holdings(range(1000)))
    watched.reset()
    with store.block(Block(1)) as state:
        for n in range(1000):
            [row] = state.find(Holding, X, order_by="amount", limit=1).rows
            assert row.holder == n
            state.delete(Holding, ("x", n))
        state.set(holdings([3])[0])
        assert state.find(Holding, X, order_by="amount").rows == holdings([3])
    assert watched.rows < 50 * 1000


def test_a_scan_gets_on_although_a_commit_comes_before_each_request(store, watched, path):
    store.apply_block(Block(0), holdings(range(5000)))
    with connect(path, TABLES) as writer:
        watched.reset()
        watched.before = lambda: writer.apply_block(Block(writer.tip() + 1))
        assert store.find(Holding, {"not": {"token__contains": "x"}}, limit=1).rows == []
    assert watched.requests < 30


def test_an_index_that_starts_as_the_key_does_serves_no_other_filter(store):
    assert store.explain(Holding, {"amount": 1}).startswith("scan")
    with store.block(Block(0)) as state:
        assert state.find(Holding, {"holder__ne": 1}, order_by=["token", "amount"]).rows == []
        with pytest.raises(InvalidValueError, match=r'indexes=\[\("amount",\)\]'):
            state.find(Holding, {"amount": 1})


def test_lists_beside_an_or_do_not_multiply_the_scans(store, watched):
    store.apply_block(Block(0), holdings(range(5)))
    tokens = ["x", *map(str, range(999))]
    where = {"token__in": tokens, "or": [{"amount": n} for n in range(100)]}
    watched.reset()
    assert store.find(Holding, where).rows == holdings(range(5))
    assert len(watched.queries) < 2000


def test_a_deeply_nested_filter_has_a_short_token(store):
    store.apply_block(Block(0), holdings(range(5)))
    where = X
    for n in range(16):
        where = {"or": [where, {"rank": -n}], "amount__ne": -1}
    token = store.find(Holding, where, limit=2).next
    assert len(token) < 40
    assert store.find(Holding, where, after=token).rows == holdings(range(2, 5))


def test_an_early_block_is_found_without_a_walk_past_later_keys(store, watched):
    def update(n):
        ids = range(10 * n, 10 * n + 10)
        trades = [Trade(id=id, amount=id) for id in ids]
        return Block(n, timestamp=n), [*holdings(ids), *trades, Delete(Holding, ("x", 10 * n - 1))]

    store.apply_blocks(map(update, range(1100)))
    watched.reset()
    first = store.find(Holding, X, order_by="-amount", limit=5, at=1)
    rest = store.find(Holding, X, order_by="-amount", after=first.next, at=1)
    assert first.rows + rest.rows == holdings(n for n in range(19, -1, -1) if n != 9)
    where = {"_time__gt": datetime.fromtimestamp(0, UTC)}
    trades = store.find(Trade, where, order_by="-amount", at=1).rows
    assert [row.id for _, row in trades] == [*range(19, 9, -1)]
    assert not any(scan.index.fields for scan in watched.queries if getattr(scan, "where", None))


def test_a_late_page_starts_at_its_value_of_an_optional_field(store, watched):
    store.apply_block(Block(0), [*holdings(range(500)), Holding(token="y", holder=0, amount=0)])
    order = ["rank", "-holder"]
    token = store.find(Holding, order_by=order, limit=498).next
    watched.reset()
    rows = store.find(Holding, order_by=order, after=token).rows
    assert [row.rank for row in rows] == [498, 499, None]
    assert all(scan.equal == (None,) or scan.first == 497 for scan in watched.queries if scan.where)


def test_a_sample_at_an_exact_time_is_sought(store, watched):
    times = [datetime(2024, 1, 1, 0, 0, 30, tzinfo=UTC) + timedelta(minutes=n) for n in range(9)]
    store.upsert_rows([Quote(id="x", time_at=time, value=Decimal(1)) for time in times])
    [sample] = store.find(Quote, {"id": "x", "time_at": times[4]}).rows
    assert (sample.time_at, len(watched.queries[-1].equal)) == (times[4], 2)


def test_a_block_without_a_time_above_the_one_asked_for_leaves_no_doubt(store):
    store.apply_block(Block(1, timestamp=1000), [Trade(id=0, amount=1)])
    store.apply_block(Block(2), [Trade(id=0, amount=2)])
    where = {"_time__lte": datetime.fromtimestamp(1000, UTC)}
    assert [row.amount for _, row in store.find(Trade, where, at=1).rows] == [1]


def test_a_name_given_twice_counts_where_it_first_stands(store):
    store.apply_block(Block(1, timestamp=1000), [Trade(id=0, amount=2)])
    store.apply_block(Block(2, timestamp=1000), [Trade(id=0, amount=1)])
    page = store.find(Trade, order_by=["_time", "amount", "_time"])
    assert [row.amount for _, row in page.rows] == [1, 2]


def test_the_two_readings_of_a_repeated_hour_are_two_times(store):
    early = datetime(2023, 11, 5, 1, 30, tzinfo=ZoneInfo("America/New_York"))
    late = early.replace(fold=1)
    for n, time in enumerate([early, late, late.replace(hour=3)], 1):
        store.apply_block(Block(n, timestamp=int(time.timestamp())), holdings([0], n))
    found = store.get_many_as_of(Holding, [(("x", 0), early), (("x", 0), late)])
    assert [row.amount for row in found] == [1, 2]


def test_heights_from_numpy_take_no_request_each(store, watched):
    store.apply_blocks((Block(n), holdings([0], n)) for n in range(1, 100))
    watched.reset()
    found = store.get_many_as_of(Holding, [(("x", 0), n) for n in np.arange(1, 100)])
    assert ([row.amount for row in found], watched.requests) == ([*range(1, 100)], 2)
