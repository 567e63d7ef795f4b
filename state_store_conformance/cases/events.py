"""Events: immutable rows, identified by height and id."""

from typing import Any

import pytest

from state_store import BlockNotCoveredError, Delete, InvalidValueError, Store
from state_store_conformance.checks import current, refused
from state_store_conformance.tables import Account, Transfer, block, put, transfer
from state_store_conformance.variants import case, case_keeping_all


def _listed(store: Store, *bounds: Any, **options: Any) -> list[tuple[int, int]]:
    return [(at.number, row.position) for at, row in store.events(Transfer, *bounds, **options)]


@case(Transfer)
def events_come_with_their_block_in_order_of_height_then_id(store: Store) -> None:
    store.apply_block(block(1), [transfer(10), transfer(9)])
    store.apply_blocks([(block(5), [transfer(9, amount=5)]), (block(7), [transfer(0)])])
    assert list(store.events(Transfer, 5, 5)) == [(block(5), transfer(9, amount=5))]
    assert _listed(store) == [(1, 9), (1, 10), (5, 9), (7, 0)]
    assert _listed(store, reverse=True) == [(7, 0), (5, 9), (1, 10), (1, 9)]
    assert _listed(store, 2) == [(5, 9), (7, 0)]
    assert _listed(store, None, 4) == [(1, 9), (1, 10)]
    assert store.get_current(Transfer, 9) == transfer(9, amount=5)


@case_keeping_all(Transfer)
def a_long_run_of_events_loses_none_in_either_direction(store: Store) -> None:
    rows = [transfer(position, "ab"[position % 7 == 0]) for position in range(700)]
    store.apply_blocks([(block(height), rows) for height in (1, 2)])
    expected = [(height, position) for height in (1, 2) for position in range(700)]
    assert _listed(store) == expected
    from_a = [event for event in expected if event[1] % 7]
    assert _listed(store, where={"sender": "a"}, reverse=True) == from_a[::-1]


@case_keeping_all(Transfer)
def events_are_filtered_by_equality_on_indexed_fields_only(store: Store) -> None:
    store.apply_block(block(1), [transfer(0, "a", "b"), transfer(1, "b", "a")])
    store.apply_block(block(2), [transfer(0, "a", "c"), transfer(1, "A", "b")])
    assert _listed(store, where={"sender": "a"}) == [(1, 0), (2, 0)]
    assert _listed(store, 2, where={"sender": "a"}) == [(2, 0)]
    assert _listed(store, where={"sender": "a", "receiver": "b"}) == [(1, 0)]
    assert _listed(store, where={"receiver": "nobody"}) == []
    for where in {"amount": 1}, {"no_such_field": 1}, {"sender": 5}:
        with pytest.raises(InvalidValueError):
            _listed(store, where=where)


@case_keeping_all(Account, Transfer)
def an_event_is_never_written_twice_in_a_block_or_deleted(store: Store) -> None:
    table: Any = Transfer
    with refused(store, InvalidValueError):
        store.apply_block(block(1), [put("k", 1), transfer(0), transfer(0, amount=2)])
    with refused(store, InvalidValueError), store.block(block(1)) as state:
        state.set(transfer(0))
        state.set(transfer(0))
    with refused(store, InvalidValueError):
        store.apply_block(block(1), [Delete(table, 0)])
    assert _listed(store) == []


@case(Account, Transfer)
def events_are_committed_and_reverted_with_state(store: Store) -> None:
    for height in 1, 2:
        with store.block(block(height)) as state:
            state.set(put("k", height))
            state.set(transfer(0, amount=height))
    store.revert_to(1)
    assert (current(store), store.get_current(Transfer, 0)) == (1, transfer(0, amount=1))
    assert _listed(store, where={"sender": "a"}) == [(1, 0)]


@case(Transfer)
def retention_does_not_apply_to_events(store: Store) -> None:
    store.apply_blocks([(block(height), [transfer(0)]) for height in (1, 2, 100)])
    assert store.prune().versions_deleted == 0
    assert _listed(store, 1, 2) == [(1, 0), (2, 0)]


@case(Transfer)
def ranges_of_events_come_in_any_order_and_replace_what_was_there(store: Store) -> None:
    store.write_range(5, 9, [(block(5), [transfer(0, amount=5), transfer(1)])])
    store.write_range(0, 4, [(block(2), [transfer(0, amount=2)])])
    assert store.get_current(Transfer, 0) == transfer(0, amount=5)
    store.write_block(block(5), [transfer(2)])
    assert _listed(store) == _listed(store, where={"sender": "a"}) == [(2, 0), (5, 2)]
    assert store.get_current(Transfer, 0) == transfer(0, amount=2)


@case_keeping_all(Transfer)
def events_of_heights_that_were_not_processed_are_refused(store: Store) -> None:
    store.write_range(0, 4, [(block(2), [transfer(0)])])
    store.write_range(8, 9, [(block(8), [transfer(0)])])
    assert _listed(store, 0, 4) == [(2, 0)]
    for first, last in (0, 9), (5, 7), (8, 10):
        with pytest.raises(BlockNotCoveredError):
            _listed(store, first, last)
