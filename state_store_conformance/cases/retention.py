"""The retention window, pruning and the stored floor."""

from typing import Any

import pytest

from state_store import BlockNotRetainedError, ConfigurationError, Store
from state_store_conformance.checks import (
    amounts,
    assert_reads_refused,
    assert_timeline,
    current,
    heights,
    refused,
    versions,
)
from state_store_conformance.stores import Stores
from state_store_conformance.tables import Account, Counter, block, count_up, hash_of, put, remove
from state_store_conformance.variants import case, case_keeping_all


def window(blocks: int) -> dict[str, Any]:
    return {"retention": blocks, "finality_depth": blocks}


@case()
def capabilities_report_the_retention_in_force(stores: Stores) -> None:
    capabilities = stores.open(Account).capabilities
    assert capabilities.retention == stores.mode.retention
    assert capabilities.finality_depth == stores.mode.finality_depth
    assert capabilities.as_of == (stores.mode.retention != "revert-only")
    assert not capabilities.read_only


@case_keeping_all()
def a_window_needs_a_finality_depth_that_fits_in_it(stores: Stores) -> None:
    with pytest.raises(ConfigurationError) as caught:
        stores.connect([Account], retention=64, finality_depth=128)
    assert "64" in str(caught.value)
    assert "128" in str(caught.value)
    for retention, depth in (64, None), (-1, -1), ("forever", 1), (True, 1):
        with pytest.raises(ConfigurationError):
            stores.connect([Account], retention=retention, finality_depth=depth)


@case(Account)
def pruning_changes_no_answer_and_no_refusal(store: Store) -> None:
    count_up(store, range(1, 13))
    expected = {height: height for height in range(1, 13)}
    assert_timeline(store, expected)
    store.prune()
    assert_timeline(store, expected)
    assert heights(store) == list(expected)


@case_keeping_all(Account, **window(10))
def every_read_outside_the_window_is_refused_pruned_or_not(store: Store) -> None:
    count_up(store, range(1, 41))
    for _ in "before pruning", "after":
        assert_reads_refused(store, 29, BlockNotRetainedError)
        assert_reads_refused(store, hash_of(29), BlockNotRetainedError)
        with pytest.raises(BlockNotRetainedError):
            versions(store, "k", 29, 40)
        with pytest.raises(BlockNotRetainedError) as caught:
            list(store.diff(Account, 29, 40))
        assert (caught.value.requested, caught.value.first, caught.value.last) == (29, 30, 40)
        assert versions(store, "k", 30, 30) == [(30, 30, 31)]
        store.prune()


@case_keeping_all(Account, retention="revert-only")
def revert_only_refuses_every_read_below_the_tip(store: Store) -> None:
    count_up(store, range(1, 11))
    assert_reads_refused(store, 9, BlockNotRetainedError)
    assert store.get_as_of(Account, "k", 10) == put("k", 10)


@case_keeping_all()
def without_a_window_or_a_finality_depth_nothing_is_pruned(stores: Stores) -> None:
    count_up(stores.open(Account), range(1, 11))
    for retention, depth in (None, None), (None, 2), ("revert-only", None):
        report = stores.open(Account, retention=retention, finality_depth=depth).prune()
        assert (report.versions_deleted, report.complete) == (0, True)
    store = stores.open(Account)
    store.revert_to(1)
    assert current(store) == 1


@case_keeping_all(Account, retention="revert-only", finality_depth=3)
def revert_only_keeps_its_finality_depth_for_reverts(store: Store) -> None:
    count_up(store, range(1, 11))
    assert store.prune().versions_deleted == 6
    with refused(store, BlockNotRetainedError):
        store.revert_to(6)
    store.revert_to(7)
    assert current(store) == 7


@case_keeping_all(Account, **window(5))
def a_prune_deletes_the_versions_closed_at_or_below_the_floor(store: Store) -> None:
    store.apply_block(block(1), [put("live", 1), put("gone", 1), put("k", 1)])
    store.apply_block(block(2), [remove("gone")])
    count_up(store, [15, 16, 20])
    report = store.prune()
    assert (report.tip, report.floor, report.versions_deleted, report.complete) == (20, 15, 2, True)
    assert amounts(store.scan(Account, 15)) == [("k", 15), ("live", 1)]
    assert store.prune().versions_deleted == 0


@case_keeping_all(Account, Counter, **window(1))
def a_prune_keeps_to_its_budget_and_resumes(store: Store) -> None:
    rows: list[Any] = [kind(name=name, amount=1) for kind in (Account, Counter) for name in "abcde"]
    store.apply_blocks([(block(height), rows) for height in range(1, 5)])
    reports = [store.prune(max_versions=3) for _ in range(7)]
    assert [report.versions_deleted for report in reports] == [3, 3, 3, 3, 3, 3, 2]
    assert [report.complete for report in reports] == [False] * 6 + [True]
    assert store.at(3).count(Account) == store.at(3).count(Counter) == 5


@case(Account)
def rows_that_outlived_a_prune_come_back_after_a_revert(store: Store) -> None:
    store.apply_block(block(1), [put("a", 1), put("b", 1)])
    store.apply_block(block(90))
    store.prune()
    store.apply_block(block(100), [put("a", 100), put("b", 100)])
    store.prune()
    store.revert_to(99)
    assert amounts(store.scan(Account)) == [("a", 1), ("b", 1)]


@case_keeping_all(Account, **window(50))
def a_revert_reaches_every_height_down_to_the_floor_and_no_lower(store: Store) -> None:
    count_up(store, range(1, 101))
    assert store.prune().floor == 50
    for height in range(100, 49, -1):
        store.revert_to(height)
        assert current(store) == height
    with refused(store, BlockNotRetainedError):
        store.revert_to(49)


@case(Account)
def only_the_pruned_floor_limits_a_revert(store: Store) -> None:
    count_up(store, range(1, 31))
    store.revert_to(2)
    assert (store.tip(), current(store)) == (2, 2)


@case_keeping_all(Account, **window(10))
def the_floor_does_not_fall_with_the_tip(store: Store) -> None:
    count_up(store, range(1, 41))
    store.prune()
    store.revert_to(35)
    assert store.prune().floor == 30
    assert_reads_refused(store, 27, BlockNotRetainedError)
    assert store.get_as_of(Account, "k", 30) == put("k", 30)


@case_keeping_all(Account, **window(100))
def a_pruned_height_of_a_sparse_chain_is_refused_and_never_absent(store: Store) -> None:
    count_up(store, [100, 500, 505, 1000])
    store.prune()
    with refused(store, BlockNotRetainedError):
        store.revert_to(505)
    store.revert_to(999)
    assert_reads_refused(store, 502, BlockNotRetainedError)
    assert current(store) == 505


@case_keeping_all()
def every_handle_honours_the_floor_whatever_its_options(stores: Stores) -> None:
    pruner = stores.open(Account, **window(10))
    count_up(pruner, range(1, 41))
    earlier = stores.open(Account)
    assert earlier.get_as_of(Account, "k", 29) == put("k", 29)
    pruner.prune()
    for store in earlier, stores.reopen(pruner, Account), stores.open(Account, **window(35)):
        assert_reads_refused(store, 29, BlockNotRetainedError)
        with refused(store, BlockNotRetainedError):
            store.revert_to(29)
        assert store.get_as_of(Account, "k", 30) == put("k", 30)


@case_keeping_all(Counter, **window(2))
def the_floor_of_an_undeclared_table_limits_a_revert(store: Store, stores: Stores) -> None:
    store.apply_blocks([(block(h), [Counter(name="k", amount=h)]) for h in range(1, 11)])
    store.prune()
    other = stores.open(Account)
    with refused(other, BlockNotRetainedError):
        other.revert_to(7)
