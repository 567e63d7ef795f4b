"""Writing ranges in any order, and backfilling a late table."""

from itertools import permutations
from typing import Any

import pytest

from state_store import (
    Block,
    BlockNotCoveredError,
    BlockNotRetainedError,
    BlockState,
    ForkError,
    InvalidValueError,
    StateStoreError,
    Store,
)
from state_store_conformance.checks import (
    amount_of,
    amounts,
    assert_timeline,
    covered,
    current,
    heights,
    refused,
    versions,
)
from state_store_conformance.stores import Stores
from state_store_conformance.tables import (
    GENESIS_TIME,
    Account,
    Counter,
    block,
    count_up,
    credit,
    hash_of,
    put,
    remove,
)
from state_store_conformance.variants import case, case_keeping_all


def _tally(state: BlockState, amount: int) -> None:
    row = state.get(Counter, "k")
    state.set(Counter(name="k", amount=amount + (row.amount if row else 0)))


@case_keeping_all()
def ranges_in_any_order_give_the_history_of_ascending_order(stores: Stores) -> None:
    ranges: list[Any] = [
        (0, 3, [(block(1), [put("k", 1), put("j", 1)]), (block(3), [put("k", 3)])]),
        (4, 6, [(block(4), [remove("k")]), (block(6), [put("j", 6), remove("j")])]),
        (7, 9, [(block(7), [remove("j"), put("k", 7)]), (block(9), [put("j", 9)])]),
    ]
    for order in permutations(ranges):
        store = stores.neighbour().open(Account)
        for first, last, updates in order:
            store.write_range(first, last, updates)
        assert versions(store, "k") == [(1, 1, 3), (3, 3, 4), (7, 7, None)]
        assert versions(store, "j") == [(1, 1, 6), (9, 9, None)]
        assert amounts(store.list_current(Account).rows) == [("j", 9), ("k", 7)]


@case(Account)
def a_backfilled_row_ends_at_a_later_delete_that_found_nothing(store: Store) -> None:
    store.apply_block(block(10), [put("k", 10)])
    store.apply_blocks([(block(20), [remove("k")]), (block(40), [remove("k")])])
    store.write_block(block(30), [put("k", 30)])
    assert_timeline(store, {19: 10, 20: None, 29: None, 30: 30, 39: 30, 40: None})
    assert (current(store), store.list_current(Account).rows) == (None, [])
    store.revert_to(39)
    assert current(store) == 30


@case(Account)
def a_backfilled_row_ends_at_a_later_write_that_changed_nothing(store: Store) -> None:
    store.apply_blocks([(block(10), [put("k", 1)]), (block(30), [put("k", 1)])])
    store.write_block(block(20), [put("k", 2)])
    assert_timeline(store, {10: 1, 19: 1, 20: 2, 29: 2, 30: 1})
    assert current(store) == 1


@case(Account)
def a_range_replaces_everything_that_its_heights_held(store: Store) -> None:
    store.apply_block(block(1), [put("k", 1), put("deleted", 1)])
    store.apply_block(block(2), [put("k", 2), remove("deleted"), put("created", 2)])
    count_up(store, [4])
    store.apply_block(block(5), [put("later", 5)])
    store.write_range(2, 4, [(block(3), [put("new", 3)])])
    assert amounts(store.scan(Account)) == [("deleted", 1), ("k", 1), ("later", 5), ("new", 3)]
    assert_timeline(store, {2: 1, 4: 1})
    assert (store.tip(), heights(store)) == (5, [1, 2, 3, 4, 5])


@case_keeping_all(Account, Counter)
def a_range_touches_only_the_tables_that_it_names(store: Store) -> None:
    store.apply_block(block(1), [put("k", 1), Counter(name="k", amount=1)])
    store.write_range(1, 5, [], entities=[Counter])
    assert (current(store), store.get_current(Counter, "k")) == (1, None)
    assert covered(store) == ([(0, 1)], [(2, 5)], 1)
    assert covered(store, Counter) == ([(0, 5)], [], 5)
    with refused(store, InvalidValueError):
        store.write_block(block(2), [put("k", 2)], entities=[Counter])


@case_keeping_all(Account)
def a_malformed_range_is_refused_whole(store: Store) -> None:
    count_up(store, [1, 2, 3])
    malformed: list[Any] = [
        (3, 2, []),
        (-1, 2, []),
        (1, 2, [(block(3), [])]),
        (2, 3, [(block(1), [])]),
        (1, 2, [(block(1), [put("k", 0)]), (block(1), [put("j", 0)])]),
        (1, 9, [(block(1), [put("k", 0)]), (block(9), [put("k", "bad")])]),
    ]
    for first, last, updates in malformed:
        with refused(store, StateStoreError):
            store.write_range(first, last, updates)


@case_keeping_all(Account, retention=10, finality_depth=10)
def a_rewrite_must_start_above_the_floor(store: Store, stores: Stores) -> None:
    count_up(store, [1, 50, 60])
    assert store.prune().floor == 50
    for handle in store, stores.open(Account):
        with refused(handle, BlockNotRetainedError):
            handle.write_block(block(50), [])
    store.write_range(51, 60, [])
    assert current(store) == 50


@case_keeping_all(Account)
def block_records_stay_and_gain_the_fields_that_they_lacked(store: Store) -> None:
    store.apply_blocks([(Block(1, hash=hash_of(1)), [put("k", 1)]), (Block(5), [])])
    store.write_block(Block(1, timestamp=block(1).timestamp), [put("k", 10)])
    store.record_blocks([block(3), block(5)])
    store.record_blocks([Block(5)])
    assert list(store.recent_blocks(9)) == [block(5), block(3), block(1)]
    assert versions(store) == [(10, 1, None)]
    with refused(store, StateStoreError):
        store.record_blocks([block(6)])


@case_keeping_all(Account)
def recording_a_block_covers_nothing(store: Store) -> None:
    store.write_range(5, 6, [])
    store.record_blocks([block(2)])
    assert (heights(store), covered(store)) == ([2], ([(5, 6)], [(0, 4)], None))


@case_keeping_all(Account)
def a_block_record_must_agree_with_itself_and_its_neighbours(store: Store) -> None:
    count_up(store, [2])
    store.apply_block(Block(6, hash_of(6), block(6).timestamp, parent_hash=hash_of(5)))
    contradictions = [
        block(2, branch=1),
        Block(2, timestamp=GENESIS_TIME + 25),
        Block(3, parent_hash=hash_of(2, branch=1)),
        block(5, branch=1),
        Block(4, hash=hash_of(6)),
        Block(4, timestamp=block(1).timestamp),
        Block(4, timestamp=block(7).timestamp),
    ]
    for contradiction in contradictions:
        with refused(store, ForkError):
            store.write_block(contradiction, [put("k", 0)])
        with refused(store, ForkError):
            store.record_blocks([contradiction])


@case()
def a_range_fetched_before_another_handles_revert_is_refused_once(stores: Stores) -> None:
    follower = stores.open(Account)
    count_up(follower, [80, 110])
    backfill, below = stores.open(Account), stores.open(Account)
    follower.revert_to(95)
    with refused(backfill, ForkError):
        backfill.write_range(90, 110, [(block(100), [put("k", 100)])])
    below.write_range(90, 95, [])
    backfill.write_range(90, 110, [(block(100, branch=1), [put("k", -100)])])
    assert (follower.tip(), current(follower)) == (110, -100)


@case()
def a_late_table_is_unreadable_in_handlers_until_it_is_backfilled(stores: Stores) -> None:
    stream = [(block(height), 1) for height in (10, 500, 999, 1000)]
    first = stores.open(Account)
    first.process(stream, credit)
    first.prune()
    store = stores.open(Account, Counter)
    with pytest.raises(BlockNotCoveredError):
        store.process([(block(1001), 1)], _tally)
    assert store.tip() == 1000
    stores.open(Account, Counter).process(stream, _tally, entities=[Counter])
    store.process([(block(1001), 1)], _tally)
    assert covered(store, Counter) == ([(0, 1001)], [], 1001)
    assert (amount_of(store.get_as_of(Counter, "k", 1001)), current(store)) == (5, 4)


@case()
def a_backfill_resumes_at_the_consensus_height_and_ends_at_the_tip(stores: Stores) -> None:
    count_up(stores.open(Account), [2, 4, 6, 8])
    store = stores.open(Account, Counter)
    stream = [(block(height), height) for height in (2, 4, 6, 8, 10)]
    store.process(stream[:2], _tally, entities=[Counter])
    assert covered(store, Counter) == ([(0, 4)], [(5, 8)], 4)
    handled = []

    def handler(state: BlockState, amount: int) -> None:
        handled.append(amount)
        _tally(state, amount)

    store.process(stream, handler, entities=[Counter])
    assert (handled, store.tip()) == ([6, 8], 8)
    assert amount_of(store.get_as_of(Counter, "k", 8)) == 20


@case_keeping_all()
def a_backfill_reads_other_tables_as_of_each_block_and_cannot_write_them(stores: Stores) -> None:
    count_up(stores.open(Account), [1, 2, 3, 4])
    store = stores.open(Account, Counter)

    def copy(state: BlockState, _: None) -> None:
        (listed,) = state.list(Account).rows
        assert state.get(Account, "k") == listed
        state.set(Counter(name="k", amount=listed.amount))

    store.process([(block(height), None) for height in (1, 2, 3)], copy, entities=[Counter])
    assert [amount_of(store.get_as_of(Counter, "k", height)) for height in (1, 2, 3)] == [1, 2, 3]
    with refused(store, InvalidValueError):
        store.process([(block(4), 1)], credit, entities=[Counter])


@case_keeping_all()
def a_backfill_does_not_read_its_own_tables_future(stores: Stores) -> None:
    count_up(stores.open(Account), [1, 2])
    store = stores.open(Account, Counter)
    store.apply_block(block(3), [Counter(name="k", amount=100)])
    store.process([(block(1), 1), (block(2), 1)], _tally, entities=[Counter])
    assert [amount_of(store.get_as_of(Counter, "k", height)) for height in (1, 2, 3)] == [1, 2, 100]


@case()
def a_backfill_and_a_follower_do_not_stop_each_other(stores: Stores) -> None:
    follower = stores.open(Account)
    count_up(follower, [1, 2, 3])
    store = stores.open(Account, Counter)

    def handler(state: BlockState, amount: int) -> None:
        _tally(state, amount)
        count_up(follower, [state.block.number + 3])

    store.process([(block(height), 1) for height in (1, 2, 3)], handler, entities=[Counter])
    assert (follower.tip(), amount_of(store.get_current(Counter, "k"))) == (6, 3)
    assert covered(store, Counter) == ([(0, 3)], [(4, 6)], 3)
