"""Which heights each table has processed, and bundles."""

from typing import Any

import pytest

from state_store import BlockNotCoveredError, Entity, InvalidValueError, Key, StateStoreError, Store
from state_store_conformance.checks import (
    assert_reads_refused,
    assert_timeline,
    covered,
    current,
    refused,
)
from state_store_conformance.stores import Stores
from state_store_conformance.tables import (
    Account,
    Counter,
    Label,
    Transfer,
    block,
    count_up,
    hash_of,
    put,
    remove,
    time_of,
    transfer,
)
from state_store_conformance.variants import case, case_keeping_all


class Late(Entity, start_block=50):
    id: Key[int]


def _bundles(store: Store, table: Any = Account) -> list[tuple[int, int, bool]]:
    return [(bundle.number, bundle.rows, bundle.complete) for bundle in store.bundles(table)]


def _revisions(store: Store) -> list[object]:
    return [bundle.revision for bundle in store.bundles(Account)]


@case(Account, Transfer)
def a_block_covers_every_height_above_the_tip_up_to_its_own(store: Store) -> None:
    assert covered(store) == ([], [], None)
    count_up(store, [10, 20])
    assert store.coverage(Account).start == 0
    assert covered(store) == covered(store, Transfer) == ([(0, 20)], [], 20)


@case(Account, start_block=1)
def the_consensus_height_stops_at_the_first_gap(store: Store) -> None:
    for height in 1, 2, 4, 2:
        store.write_block(block(height), [put("k", height)])
    assert covered(store) == ([(1, 2), (4, 4)], [(3, 3)], 2)
    assert (store.tip(), current(store)) == (4, 4)
    store.write_range(3, 3, [])
    assert covered(store) == ([(1, 4)], [], 4)
    assert_timeline(store, {2: 2, 3: 2, 4: 4})


@case_keeping_all(Account)
def reads_above_the_consensus_height_are_refused(store: Store) -> None:
    store.write_range(20, 30, [(block(20), [put("k", 20)]), (block(30), [])])
    assert covered(store) == ([(20, 30)], [(0, 19)], None)
    assert_reads_refused(store, 0, BlockNotCoveredError)
    store.write_range(0, 10, [(block(2), [put("k", 2)]), (block(5), [])])
    for at in 11, 20, 30, hash_of(20):
        assert_reads_refused(store, at, BlockNotCoveredError)
    assert_timeline(store, {1: None, 10: 2})
    assert current(store) == 20


@case_keeping_all(Account)
def a_time_that_may_fall_in_a_gap_is_refused(store: Store) -> None:
    store.write_range(0, 10, [(block(2), [put("k", 2)]), (block(5), [put("k", 5)])])
    store.write_range(20, 30, [(block(20), [])])
    assert store.get_as_of(Account, "k", time_of(4)) == put("k", 2)
    assert_reads_refused(store, time_of(15), BlockNotCoveredError)
    store.write_range(11, 19, [])
    assert store.get_as_of(Account, "k", time_of(15)) == put("k", 5)


@case_keeping_all()
def the_start_is_the_tables_else_the_stores_and_is_kept_by_migrate(stores: Stores) -> None:
    store = stores.open(Account, Late, start_block=10)
    count_up(store, [60])
    for handle in store, stores.open(Account, Late):
        assert (handle.coverage(Account).start, handle.coverage(Late).start) == (10, 50)
        assert covered(handle, Late) == ([(50, 60)], [], 60)


@case_keeping_all(Account, Late, start_block=10)
def nothing_is_written_or_read_below_the_start(store: Store) -> None:
    with refused(store, StateStoreError):
        store.apply_block(block(20), [Late(id=1)])
    count_up(store, [20, 60])
    with refused(store, StateStoreError):
        store.write_block(block(49), [Late(id=1)])
    assert_reads_refused(store, 9, BlockNotCoveredError)
    with pytest.raises(BlockNotCoveredError):
        store.get_as_of(Late, 1, 49)
    assert (store.get_as_of(Late, 1, 50), store.get_as_of(Account, "k", 10)) == (None, None)


@case()
def a_table_added_to_a_running_store_has_a_gap_behind_it(stores: Stores) -> None:
    count_up(stores.open(Account), [10])
    store = stores.open(Account, Counter)
    assert covered(store, Counter) == ([], [(0, 10)], None)
    count_up(store, [15])
    assert covered(store, Counter) == ([(11, 15)], [(0, 10)], None)
    with pytest.raises(BlockNotCoveredError):
        store.get_as_of(Counter, "k", 15)
    assert_timeline(store, {15: 15})


@case()
def a_block_covers_only_the_tables_that_its_handle_declares(stores: Stores) -> None:
    narrow = stores.open(Account)
    count_up(narrow, [1])
    wide = stores.open(Account, Counter)
    wide.write_range(0, 1, [], entities=[Counter])
    count_up(narrow, [5])
    assert covered(wide, Counter) == ([(0, 1)], [(2, 5)], 1)
    assert covered(wide) == ([(0, 5)], [], 5)


@case(Account)
def a_revert_cuts_ranges_and_gaps_at_the_new_tip(store: Store) -> None:
    store.write_range(0, 10, [])
    store.write_range(20, 30, [])
    store.revert_to(25)
    assert covered(store) == ([(0, 10), (20, 25)], [(11, 19)], 10)
    store.revert_to(15)
    count_up(store, [18])
    assert covered(store) == ([(0, 10), (16, 18)], [(11, 15)], 10)
    store.revert_to(5)
    count_up(store, [18])
    assert covered(store) == ([(0, 18)], [], 18)


@case_keeping_all(Account, retention=5, finality_depth=5)
def a_floor_never_passes_the_consensus_height(store: Store, stores: Stores) -> None:
    store.write_range(0, 10, [(block(height), [put("k", height)]) for height in (1, 9)])
    store.write_range(20, 100, [(block(height), [put("k", height)]) for height in (20, 30)])
    assert store.prune().versions_deleted == 1
    store.write_range(11, 19, [(block(15), [put("k", 15)])])
    assert_timeline(stores.open(Account), {10: 9, 15: 15, 20: 20, 100: 30})


@case_keeping_all()
def only_block_tables_have_coverage(stores: Stores) -> None:
    store: Any = stores.open(Account, Label)
    with pytest.raises(InvalidValueError):
        store.coverage(Label)


@case(Account, Transfer)
def a_bundle_is_a_thousand_heights_and_counts_their_writes(store: Store) -> None:
    count_up(store, [0, 1, 1000, 1001])
    store.apply_block(block(1002), [remove("k"), put("other", 1), transfer(0)])
    count_up(store, [4001])
    assert _bundles(store) == [(0, 1, True), (1, 2, True), (2, 3, True), (5, 1, False)]
    store.apply_block(block(5000))
    assert _bundles(store)[-1] == (5, 1, True)
    assert _bundles(store, Transfer) == [(2, 1, True)]


@case_keeping_all(Account, start_block=500)
def a_bundle_is_complete_once_all_its_heights_are_covered(store: Store) -> None:
    store.write_range(600, 2000, [(block(600), [put("k", 1)]), (block(2000), [put("k", 2)])])
    assert _bundles(store) == [(1, 1, False), (2, 1, True)]
    store.write_range(500, 599, [])
    assert _bundles(store) == [(1, 1, True), (2, 1, True)]


@case_keeping_all(Account)
def a_bundles_revision_changes_with_its_rows_and_never_repeats(store: Store) -> None:
    count_up(store, [10, 1010, 1020])
    seen = [_revisions(store)]
    store.write_block(block(1020), [put("k", -1)])
    seen.append(_revisions(store))
    store.revert_to(1015)
    assert _bundles(store) == [(1, 1, True), (2, 1, False)]
    seen.append(_revisions(store))
    store.revert_to(1005)
    assert _bundles(store) == [(1, 1, True), (2, 0, False)]
    seen.append(_revisions(store))
    count_up(store, [1010, 1020])
    seen.append(_revisions(store))
    assert len({untouched for untouched, _ in seen}) == 1
    assert len({changed for _, changed in seen}) == 5
