"""Reverting and rewinding."""

from typing import Any

from state_store import Block, InvalidValueError, NoSuchBlockError, Store
from state_store_conformance.checks import (
    amounts,
    assert_timeline,
    current,
    heights,
    refused,
    versions,
)
from state_store_conformance.stores import Stores
from state_store_conformance.tables import (
    Account,
    Counter,
    Transfer,
    block,
    count_up,
    credit,
    hash_of,
    put,
    remove,
    time_of,
    transfer,
)
from state_store_conformance.variants import case, case_keeping_all


@case(Account)
def a_revert_restores_updated_and_deleted_rows_and_drops_new_ones(store: Store) -> None:
    store.apply_block(block(1), [put("a", 1), put("b", 1)])
    store.apply_block(block(2), [put("a", 2), remove("b"), put("c", 2)])
    store.revert_to(1)
    assert amounts(store.list_current(Account).rows) == [("a", 1), ("b", 1)]
    assert (store.tip(), heights(store)) == (1, [1])


@case(Account)
def a_revert_to_a_deletion_does_not_revive_the_row(store: Store) -> None:
    store.apply_block(block(1), [put("k", 1)])
    store.apply_block(block(2), [remove("k")])
    store.apply_block(block(3), [put("k", 3)])
    store.revert_to(2)
    assert current(store) is None
    assert_timeline(store, {1: 1, 2: None})


@case()
def a_store_that_forked_twice_equals_one_that_never_did(stores: Stores) -> None:
    forked, straight = stores.open(Account), stores.neighbour().open(Account)
    count_up(forked, range(7, 11))
    forked.revert_to(9)
    forked.revert_to(7)
    count_up(straight, [7])
    for store in forked, straight:
        store.apply_block(block(8, branch=1), [put("k", 80)])
        assert_timeline(store, {6: None, 7: 7, 8: 80})
    assert forked.recent_blocks(9) == straight.recent_blocks(9)
    assert forked.coverage(Account) == straight.coverage(Account)
    if forked.capabilities.as_of:
        assert versions(forked, "k", 7, 8) == [(7, 7, 8), (80, 8, None)]


@case(Account)
def a_revert_by_hash_or_time_lands_inside_a_batch(store: Store) -> None:
    count_up(store, range(1, 11))
    store.revert_to(hash_of(6))
    assert (store.tip(), current(store)) == (6, 6)
    store.revert_to(time_of(4, plus=5))
    assert (store.tip(), current(store)) == (4, 4)


@case(Account)
def a_counter_goes_back_down_when_the_new_branch_skips_its_block(store: Store) -> None:
    store.process([(block(1), 1), (block(2), 10)], credit)
    store.revert_to(1)
    store.process([(block(3, branch=1), 100)], credit)
    assert_timeline(store, {1: 1, 2: 1, 3: 101})


@case(Account)
def a_revert_between_sparse_blocks_lowers_the_tip_to_that_height(store: Store) -> None:
    count_up(store, [10, 20])
    store.revert_to(15)
    assert (store.tip(), current(store), heights(store)) == (15, 10, [10])
    store.revert_to(3)
    assert (store.tip(), current(store), heights(store)) == (3, None, [])


@case(Account, Counter, Transfer)
def a_revert_undoes_tables_that_its_handle_does_not_declare(store: Store, stores: Stores) -> None:
    for height in 1, 2:
        rows: list[Any] = [put("k", height), Counter(name="k", amount=height), transfer(height)]
        store.apply_block(block(height), rows)
    stores.open(Account).revert_to(1)
    assert store.get_current(Counter, "k") == Counter(name="k", amount=1)
    assert [row.position for _, row in store.events(Transfer)] == [1]
    assert current(store) == 1


@case(Account, Counter)
def a_revert_reports_what_went(store: Store) -> None:
    count_up(store, [1, 2, 5])
    store.apply_block(block(9), [put("other", 1), Counter(name="k", amount=1)])
    report = store.revert_to(1)
    assert (report.tip, report.blocks) == (1, 3)
    assert report.writes == {"account": 3, "counter": 1}


@case(Account)
def a_revert_at_or_above_the_tip_undoes_nothing(store: Store) -> None:
    count_up(store, [5])
    for height in 5, 50:
        report = store.revert_to(height)
        assert (report.tip, report.blocks, sum(report.writes.values())) == (5, 0, 0)
        assert (store.tip(), current(store)) == (5, 5)


@case_keeping_all(Account)
def a_revert_to_something_that_is_no_block_is_refused(store: Store) -> None:
    count_up(store, [1, 2, 3])
    nonsense: list[Any] = [None, True, -5, 1.0, time_of(1).replace(tzinfo=None)]
    for at in nonsense:
        with refused(store, InvalidValueError):
            store.revert_to(at)
    with refused(store, NoSuchBlockError):
        store.revert_to(hash_of(2, branch=1))


@case(Account)
def a_rewind_asks_newest_first_and_keeps_the_newest_match(store: Store) -> None:
    count_up(store, [10, 20, 30, 40])
    asked = []

    def hash_at(height: int) -> str:
        asked.append(height)
        return "0x" + hash_of(height, branch=int(height > 25))[2:].upper()

    report = store.rewind(hash_at)
    assert asked == [40, 30, 20]
    assert (report.tip, report.blocks, store.tip(), current(store)) == (20, 2, 20, 20)


@case(Account)
def a_rewind_on_the_right_chain_undoes_nothing(store: Store) -> None:
    count_up(store, [10, 20])
    assert store.rewind(hash_of).blocks == 0
    assert (store.tip(), current(store)) == (20, 20)


@case_keeping_all(Account)
def a_rewind_does_not_take_a_block_without_a_hash_for_a_match(store: Store) -> None:
    count_up(store, [10])
    store.apply_block(Block(20), [put("k", 20)])
    count_up(store, [30])
    store.rewind(lambda height: hash_of(height, branch=int(height > 10)))
    assert (store.tip(), current(store)) == (10, 10)
