"""Cursors, and when they go stale."""

import pytest

from state_store import Cursor, StaleCursorError, Store
from state_store_conformance.stores import Stores
from state_store_conformance.tables import Account, block, count_up
from state_store_conformance.variants import case, case_keeping_all


@case_keeping_all(Account)
def cursors_are_written_replaced_and_cleared_by_key(store: Store) -> None:
    for key, value in ("a", "first"), ("A", ""), ("a", "x\0\u2028\U0001f600"):
        store.write_cursor(Cursor(key, value))
    assert (store.read_cursor("a"), store.read_cursor("A")) == ("x\0\u2028\U0001f600", "")
    store.clear_cursor("a")
    store.clear_cursor("never written")
    assert (store.read_cursor("a"), store.read_cursor("A")) == (None, "")
    assert store.tip() is None


@case()
def a_cursor_above_a_revert_is_stale_until_it_is_written_again(stores: Stores) -> None:
    store = stores.open(Account)
    count_up(store, [5])
    store.apply_block(block(10), cursor=Cursor("sync", "ten"))
    store.revert_to(5)
    store = stores.reopen(store, Account)
    with pytest.raises(StaleCursorError) as caught:
        store.read_cursor("sync")
    assert caught.value.value == "ten"
    store.write_cursor(Cursor("sync", "five"))
    assert store.read_cursor("sync") == "five"


@case(Account)
def a_stale_cursor_stays_stale_when_the_tip_passes_it_again(store: Store) -> None:
    store.apply_block(block(10), cursor=Cursor("sync", "ten"))
    store.revert_to(5)
    store.apply_block(block(12, branch=1))
    with pytest.raises(StaleCursorError):
        store.read_cursor("sync")
    store.clear_cursor("sync")
    assert store.read_cursor("sync") is None


@case(Account)
def a_revert_moves_only_the_cursor_that_it_is_handed(store: Store, stores: Stores) -> None:
    store.apply_block(block(5), cursor=Cursor("slow", "five"))
    store.apply_block(block(10), cursor=Cursor("sync", "ten"))
    store.revert_to(5, cursor=Cursor("sync", "back"))
    store = stores.reopen(store, Account)
    assert (store.read_cursor("sync"), store.read_cursor("slow")) == ("back", "five")
    store.revert_to(4)
    with pytest.raises(StaleCursorError):
        store.read_cursor("sync")


@case(Account)
def a_cursors_height_is_its_own_else_its_blocks_else_the_tip(store: Store) -> None:
    store.apply_blocks([(block(4), [], Cursor("block", "4")), (block(6), [])])
    store.write_cursor(Cursor("tip", "6"))
    store.write_cursor(Cursor("own", "2", height=2))
    for key, height in ("tip", 6), ("block", 4), ("own", 2):
        store.revert_to(height)
        assert store.read_cursor(key) == str(height)
        store.revert_to(height - 1)
        with pytest.raises(StaleCursorError):
            store.read_cursor(key)
