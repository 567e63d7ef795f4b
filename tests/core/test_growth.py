"""Work that must not grow with the store. It is counted in rows and requests, never timed."""

import random
from itertools import product

import pytest

from state_store import (
    BatchBounds,
    Block,
    Delete,
    Entity,
    Event,
    ForkError,
    Indexed,
    Key,
    connect,
    declare,
)
from state_store.bookkeeping import spans
from state_store_conformance.probe import StorageProbe

MANY = [declare(f"table{n}", id=["id"], fields={"id": int}) for n in range(120)]


class Order(Entity):
    book: Key[str]
    number: Key[int]
    amount: int


class Trade(Event):
    index: Key[int]
    side: Indexed[str]
    trader: Indexed[int]


@pytest.fixture
def probe():
    return StorageProbe()


def opened(probe, tables, **settings):
    store = connect("memory://", tables, wrap=probe.attach, **settings)
    store.migrate()
    return store


def churn(store, blocks):
    """Synthetic orders that last five blocks. Returns the amounts at each height."""
    dice, states, updates = random.Random(1), [{}], []
    for height in range(blocks):
        made = {(dice.choice("ab"), dice.randrange(10_000)): height for _ in range(20)}
        gone = [key for key, since in states[-1].items() if since == height - 5]
        rows = [Order(book=book, number=number, amount=height) for book, number in made]
        updates.append((Block(height), [*(Delete(Order, key) for key in gone), *rows]))
        states.append({key: it for key, it in states[-1].items() if key not in gone} | made)
    store.apply_blocks(updates)
    return states[1:]


def test_a_page_near_either_end_reads_few_of_the_deleted_keys(probe):
    store = opened(probe, [Order])
    churn(store, 500)
    for height in 1, 497:
        assert probe.work(lambda at=height: store.list_as_of(Order, at, limit=50))[0] < 2000


@pytest.mark.parametrize("floor", [0, 2])
def test_past_pages_are_right_however_their_keys_are_found(probe, floor):
    store = opened(probe, [Order], retention=199 - floor, finality_depth=0)
    states = churn(store, 200)
    if floor:
        store.prune()
    for height, reverse, prefix in product((2, 9, 100, 190, 198), (False, True), ((), ("b",))):
        found, after = [], None
        while not found or after:
            page = store.list_as_of(Order, height, prefix, limit=30, after=after, reverse=reverse)
            found += [((row.book, row.number), row.amount) for row in page.rows]
            after = page.next
        wanted = [it for it in states[height].items() if it[0][: len(prefix)] == prefix]
        assert found == sorted(wanted, reverse=reverse)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("names", [("side", "trader"), ("trader", "side")])
def test_events_are_found_through_the_rarer_of_two_values(probe, names, reverse):
    store = opened(probe, [Trade])
    store.apply_blocks((Block(h), [Trade(index=0, side="buy", trader=h % 20)]) for h in range(3000))
    where, found = {name: {"side": "buy", "trader": 7}[name] for name in names}, []
    work = probe.work(lambda: found.extend(store.events(Trade, where=where, reverse=reverse)))
    assert [block.number for block, _ in found] == sorted(range(7, 3000, 20), reverse=reverse)
    assert work[0] < 1000


def test_recording_distant_blocks_skips_those_between_and_still_checks_them(probe):
    store = opened(probe, [Order])
    store.apply_blocks((Block(2 * n, timestamp=n), ()) for n in range(8000))
    ends = Block(1, timestamp=0), Block(15_001, timestamp=7500)
    for time in 3000, 5000:
        with pytest.raises(ForkError, match="a block below it has"):
            store.record_blocks([*ends, Block(8001, timestamp=time)])
    assert probe.work(lambda: store.record_blocks(ends))[0] < 2000
    assert store.get_block(15_001) == ends[1]


def test_tables_that_a_stream_does_not_write_take_no_room_in_its_commits(probe):
    store = opened(probe, MANY, batch=BatchBounds(statements=100))
    store.apply_blocks([(Block(0), [MANY[0](id=n) for n in range(5000)])])  # a warning would fail
    assert store.at().count(MANY[0]) == 5000


def test_a_commit_takes_no_more_tables_than_its_statements_allow(probe):
    store = opened(probe, MANY, batch=BatchBounds(statements=100))
    store.apply_blocks([(Block(n), [table(id=1)]) for n, table in enumerate(MANY[:60])])
    with store.writer() as writer:
        for n, table in enumerate(MANY[60:], 60):
            writer.apply_block(Block(n), [table(id=1)])
    assert max(len(item.entities) for item in store.subscribe(after=0, timeout=0)) <= 46


def test_a_revert_undoes_both_busy_and_quiet_tables_among_many(probe):
    store = opened(probe, MANY)
    store.apply_blocks((Block(h), [MANY[0](id=h), MANY[h](id=-1)]) for h in range(40))
    undone = store.revert_to(9)
    assert undone[2] == {"table0": 30} | {f"table{n}": 1 for n in range(10, 40)}
    assert store.verify() == []


def test_spans_agree_with_sets_of_heights():
    def heights(ranges):
        return {height for first, last in ranges for height in range(first, last + 1)}

    dice = random.Random(1)
    for _ in range(2000):
        given = [(low := dice.randrange(30), low + dice.randrange(3)) for _ in range(6)]
        ranges, (first, last) = spans.union([given]), (dice.randrange(33), dice.randrange(33))
        span, gaps = heights([(first, last)]), spans.missing(ranges, first, last)
        assert heights(ranges) == heights(given)
        assert heights(spans.within(ranges, first, last)) == heights(ranges) & span
        assert heights(gaps) == span - heights(ranges)
        assert spans.first_gap(ranges, first, last) == (gaps[0] if gaps else None)
        if span:
            assert spans.add(ranges, first, last) == spans.union([ranges, [(first, last)]])
