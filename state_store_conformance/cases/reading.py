"""Point reads, listings, histories and differences."""

from typing import Any

import pytest

from state_store import BlockNotCoveredError, Delete, Entity, Indexed, InvalidValueError, Key, Store
from state_store.storage import PAGE
from state_store_conformance.checks import amounts, assert_reads_refused, retains, versions
from state_store_conformance.tables import Account, Allowance, Counter, block, count_up, put, remove
from state_store_conformance.variants import case, case_keeping_all, heavy_case


class Claim(Entity):
    id: Key[int]
    status: Indexed[str]


@case(Account)
def get_many_answers_in_the_order_of_its_keys(store: Store) -> None:
    store.apply_block(block(1), [put("a", 1), put("b", 1)])
    store.apply_block(block(2), [put("b", 2), remove("a"), put("c", 2)])
    keys = ["c", "a", "b", "c"]
    assert store.get_many(Account, keys) == [put("c", 2), None, put("b", 2), put("c", 2)]
    assert store.get_many(Account, []) == []
    if retains(store, 1):
        assert store.get_many(Account, keys, 1) == [None, put("a", 1), put("b", 1), None]


@case(Account)
def a_listing_stops_at_its_limit_and_says_where_to_go_on(store: Store) -> None:
    store.apply_block(block(1), [put(name, 1) for name in "dbac"])
    for reverse, first, second in (False, "ab", "cd"), (True, "dc", "ba"):
        page = store.list_current(Account, limit=2, reverse=reverse)
        assert ([row.name for row in page.rows], page.next) == (list(first), first[-1])
        page = store.list_current(Account, limit=2, after=page.next, reverse=reverse)
        assert ([row.name for row in page.rows], page.next) == (list(second), None)


@case_keeping_all(Account)
def a_page_holds_a_hundred_rows_unless_told_otherwise(store: Store) -> None:
    store.apply_block(block(1), [put(f"{index:03}", index) for index in range(101)])
    for page in store.list_current(Account), store.list_as_of(Account, 1):
        assert (len(page.rows), page.next) == (100, "099")


@case(Account)
def pages_skip_rows_that_are_deleted_or_not_yet_born(store: Store) -> None:
    store.apply_block(block(1), [put(name, 1) for name in "acegi"])
    store.apply_block(block(2), [remove("a"), remove("c"), put("e", 2), remove("i")])
    store.apply_block(block(3), [put("b", 3), put("f", 3), put("z", 3)])
    for height, expected in (1, "acegi"), (2, "eg"), (3, "befgz"):
        for reverse in (False, True) if retains(store, height) else ():
            after = None
            for name in expected[::-1] if reverse else expected:
                page = store.list_as_of(Account, height, limit=1, after=after, reverse=reverse)
                assert [row.name for row in page.rows] == [name]
                after = page.next
            assert after is None


@case(Allowance)
def a_prefix_selects_whole_leading_id_columns(store: Store) -> None:
    keys = [("", 0), ("a", -1), ("a", 2), ("a", 10), ("a\0", 0), ("ab", 0), ("b", 0)]
    store.apply_block(block(1), [Allowance(owner=o, slot=s, amount=1) for o, s in keys[::-1]])

    def listed(prefix: tuple[Any, ...], **options: Any) -> list[tuple[str, int]]:
        page = store.list_current(Allowance, prefix, **options)
        assert store.list_as_of(Allowance, 1, prefix, **options) == page
        return [(row.owner, row.slot) for row in page.rows]

    assert listed(()) == keys
    assert listed(("a",)) == keys[1:4]
    assert listed(("",)) == keys[:1]
    assert listed(("a", 2)) == [("a", 2)]
    assert listed(("c",)) == []
    assert listed(("a",), reverse=True) == keys[3:0:-1]
    assert listed(("a",), after=("a", 0)) == keys[2:4]
    assert listed(("a",), after=("a", 10), reverse=True) == [("a", 2), ("a", -1)]
    assert listed((), after=("a", 10)) == keys[4:]
    assert store.list_current(Allowance, ("a",), limit=2).next == ("a", 2)


@case_keeping_all(Allowance)
def a_key_of_several_columns_is_a_tuple(store: Store) -> None:
    one, two = (Allowance(owner="a", slot=slot, amount=slot) for slot in (1, 2))
    store.apply_block(block(1), [one, two])
    store.apply_block(block(2), [Delete(Allowance, ("a", 1))])
    assert store.get_many(Allowance, [("a", 1), ("a", 2)]) == [None, two]
    assert store.get_as_of(Allowance, ("a", 1), 1) == one
    assert [change.key for change in store.diff(Allowance, 1, 2)] == [("a", 1)]


@case_keeping_all(Account, Allowance)
def a_malformed_read_is_refused(store: Store) -> None:
    count_up(store, [1])
    keys: list[Any] = ["a", ("a",), ("a", 1, 2), (1, "a"), ("a", None)]
    for key in keys:
        with pytest.raises(InvalidValueError):
            store.get_current(Allowance, key)
    limits: list[Any] = [0, -1, True, 100_001, "5"]
    for limit in limits:
        with pytest.raises(InvalidValueError):
            store.list_current(Account, limit=limit)
    references: list[Any] = [None, True, -1, 1.0]
    for at in references:
        with pytest.raises(InvalidValueError):
            store.get_as_of(Account, "k", at)
    with pytest.raises(InvalidValueError):
        store.list_current(Allowance, ("a", 1, 2))
    with pytest.raises(InvalidValueError):
        store.get_current(Counter, "k")


@case(Account)
def a_read_above_the_tip_is_refused(store: Store) -> None:
    assert_reads_refused(store, 0, BlockNotCoveredError)
    count_up(store, [5])
    assert_reads_refused(store, 6, BlockNotCoveredError)


@case_keeping_all(Account)
def a_scan_gives_every_row_of_one_block_in_key_order(store: Store) -> None:
    names = [f"{index:04}" for index in range(1200)]
    store.apply_block(block(1), [put(name, 1) for name in names])
    store.apply_block(block(2), [remove(name) for name in names[1:-1]])
    assert amounts(store.scan(Account, 1)) == [(name, 1) for name in names]
    assert amounts(store.scan(Account)) == [(names[0], 1), (names[-1], 1)]


@case_keeping_all(Claim)
def a_filter_on_past_state_sees_only_the_version_of_that_height(store: Store) -> None:
    store.apply_block(block(1000), [Claim(id=1, status="PENDING")])
    store.apply_block(block(2000), [Claim(id=1, status="CLAIMED")])
    store.apply_block(block(3000))
    assert [row.status for row in store.scan(Claim, 1500)] == ["PENDING"]
    assert [row.status for row in store.scan(Claim, 3000)] == ["CLAIMED"]


@case_keeping_all(Account)
def a_history_lists_the_versions_that_hold_within_its_bounds(store: Store) -> None:
    count_up(store, [10, 20])
    store.apply_block(block(30), [remove("k"), put("other", 1)])
    count_up(store, [40])
    first, second, third = (10, 10, 20), (20, 20, 30), (40, 40, None)
    assert versions(store) == [first, second, third]
    assert versions(store, "k", 20) == [second, third]
    assert versions(store, "k", 19, 20) == [first, second]
    assert versions(store, "k", 12, 15) == [first]
    assert versions(store, "k", 30, 39) == []
    assert versions(store, "never written") == []


@case_keeping_all(Account)
def a_diff_lists_the_keys_whose_rows_differ(store: Store) -> None:
    store.apply_block(block(1), [put(name, 1) for name in ("changed", "gone", "restored", "same")])
    store.apply_block(block(2), [put("restored", 2), put("brief", 2), put("changed", 2)])
    store.apply_block(block(3), [put("restored", 1), remove("brief"), remove("gone")])
    store.apply_block(block(4), [put("new", 4), put("changed", 4)])
    store.apply_block(block(5), [put("later", 5)])
    expected = [
        ("changed", put("changed", 1), put("changed", 4)),
        ("gone", put("gone", 1), None),
        ("new", None, put("new", 4)),
    ]
    assert [(c.key, c.before, c.after) for c in store.diff(Account, 1, 4)] == expected
    assert [(c.key, c.after, c.before) for c in store.diff(Account, 4, 1)] == expected
    assert list(store.diff(Account, 4, 4)) == []


@heavy_case(Account)
def a_history_in_reverse_is_the_same_over_several_pages(store: Store) -> None:
    tip = 2 * PAGE + 500
    store.apply_blocks((block(h), [put("k", h) if h % 7 else remove("k")]) for h in range(tip + 1))
    for first, last in (0, tip), (10, PAGE + 300), (7, 7):
        found = store.history(Account, "k", first, last, reverse=True)
        assert [(it.row.amount, it.lower, it.upper) for it in found] == [
            (h, h, h + 1 if h < tip else None) for h in range(last, first - 1, -1) if h % 7
        ]
