"""A real token's history, written out of order and backfilled, by several processes."""

import random
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from itertools import pairwise

import pytest

from examples.erc20 import NOBODY, Balance, on_block, synthetic
from state_store import Address, Block, BlockNotCoveredError, Delete, Entity, Key, UInt256, connect
from tests.support.hum import BLOCKS, SHEET_HEIGHT, balances
from tests.support.processes import apart


class Activity(Entity):
    """Its handler reads both its own rows and another table's."""

    holder: Key[Address]
    blocks: int
    peak: UInt256


def holders_in(transfers):
    return sorted({holder for transfer in transfers for holder in transfer[:2]} - {NOBODY})


def track_activity(state, transfers):
    for holder in holders_in(transfers):
        old = state.get(Activity, holder) or Activity(holder=holder, blocks=0, peak=0)
        balance = state.get(Balance, holder)
        peak = max(old.peak, balance.amount if balance else 0)
        state.set(Activity(holder=holder, blocks=old.blocks + 1, peak=peak))


def histories(store, entity, holders):
    return {holder: list(store.history(entity, holder)) for holder in holders}


@pytest.fixture(scope="module")
def ordered(hum, tmp_path_factory):
    """The file of an ordinary run. Tests that write take a copy."""
    path = tmp_path_factory.mktemp("ordered") / "state.db"
    with connect(path, [Balance]) as store:
        store.migrate()
        store.process(hum.blocks, on_block)
    return path


@pytest.fixture(scope="module")
def updates(hum):
    """What each block writes, worked out without a store."""
    totals, updates = Counter(), []
    for block, transfers in hum.blocks:
        for sender, receiver, value in transfers:
            totals[sender] -= value
            totals[receiver] += value
        mutations = [
            Balance(holder=holder, amount=totals[holder])
            if totals[holder]
            else Delete(Balance, holder)
            for holder in holders_in(transfers)
        ]
        updates.append((block, mutations))
    return updates


def write_ranges(pipe, path, ranges):
    with connect(path, [Balance]) as store:
        pipe.send("ready")
        pipe.recv()
        for first, last, updates in ranges:
            store.write_range(first, last, updates)
    pipe.send("done")


def test_shuffled_ranges_from_two_processes_give_the_history_of_the_ordered_run(
    hum, ordered, updates, path
):
    dice = random.Random(1)
    cuts = sorted(block.number for block, _ in dice.sample(updates[:-1], 99))
    ranges = [
        (low + 1, high, [update for update in updates if low < update[0].number <= high])
        for low, high in pairwise([-1, *cuts, SHEET_HEIGHT])
    ]
    first, last, withheld = ranges.pop(50)
    dice.shuffle(ranges)
    holders = {holder for _, transfers in hum.blocks for holder in holders_in(transfers)}

    with connect(path, [Balance]) as store, connect(ordered, [Balance]) as expected:
        store.migrate()
        with (
            apart(write_ranges, path, ranges[::2]) as one,
            apart(write_ranges, path, ranges[1::2]) as other,
        ):
            assert one.recv() == other.recv() == "ready"
            one.send("go")
            other.send("go")
            assert one.recv() == other.recv() == "done"

        coverage = store.coverage(Balance)
        assert (coverage.gaps, coverage.consensus_height) == ([(first, last)], first - 1)
        assert balances(store, first - 1) == hum.added_up(first - 1)
        holder = min(hum.sheet)
        for height in first, last, last + 1, SHEET_HEIGHT:
            with pytest.raises(BlockNotCoveredError, match=f"blocks {first} to"):
                store.get_as_of(Balance, holder, height)
            with pytest.raises(BlockNotCoveredError):
                store.list_as_of(Balance, height)
            with pytest.raises(BlockNotCoveredError):
                list(store.history(Balance, holder, last=height))

        store.write_range(first, last, withheld)
        assert store.coverage(Balance).ranges == [(0, SHEET_HEIGHT)]
        hum.assert_matches_sheet(store)
        assert histories(store, Balance, holders) == histories(expected, Balance, holders)


def follow_the_tip(pipe, path):
    with connect(path, [Balance]) as store:
        while item := pipe.recv():
            pipe.send(store.process([item], on_block))


def test_a_table_backfilled_while_the_tip_moves_equals_one_that_was_always_there(
    hum, ordered, path, tmp_path
):
    # Synthetic blocks after the real ones. The first mints what the others spend.
    later = [
        (Block(SHEET_HEIGHT + block.number, block.hash), transfers)
        for block, transfers in synthetic("later", 1, 100)
    ]
    chain = hum.blocks + later
    shutil.copy(ordered, path)

    with apart(follow_the_tip, path) as follower, connect(path, [Balance, Activity]) as store:
        follower.send(later[0])
        assert follower.recv() == 1
        store.migrate()
        assert store.coverage(Activity).gaps == [(0, SHEET_HEIGHT + 1)]
        with pytest.raises(BlockNotCoveredError):
            store.get_as_of(Activity, min(hum.sheet), SHEET_HEIGHT)

        def stream():
            """Keeps the follower one block busy, so that its commits fall among the backfill's."""
            pending = later[1:]
            for n, item in enumerate(chain):
                if n % 100 == 0 and pending:
                    follower.send(pending.pop(0))
                    yield item
                    assert follower.recv() == 1
                else:
                    yield item

        assert store.process(stream(), track_activity, entities=[Activity]) == BLOCKS + len(later)
        assert store.coverage(Activity).ranges == [(0, SHEET_HEIGHT + len(later))]

        def both(state, transfers):
            on_block(state, transfers)
            track_activity(state, transfers)

        with connect(tmp_path / "always.db", [Balance, Activity]) as always:
            always.migrate()
            always.process(chain, both)
            holders = [row.holder for row in always.scan(Activity)]
            assert store.at().count(Activity) == len(holders) > len(hum.sheet)
            assert histories(store, Activity, holders) == histories(always, Activity, holders)
            assert balances(store) == balances(always)


def test_coverage_and_bundles_answer_without_the_rows(ordered, updates, path):
    shutil.copy(ordered, path)
    with closing(sqlite3.connect(path)) as database:
        for table in "state__balance", "state___journal", "state___blocks":
            database.execute(f"DROP TABLE {table}")
    writes = Counter()
    for block, mutations in updates:
        writes[-(-block.number // 1000)] += len(mutations)

    with connect(path, [Balance]) as store:
        assert store.coverage(Balance) == (0, [(0, SHEET_HEIGHT)], [], SHEET_HEIGHT)
        bundles = list(store.bundles(Balance))
    assert {bundle.number: bundle.rows for bundle in bundles} == +writes
    assert [bundle.number for bundle in bundles if not bundle.complete] == [16_133]
