"""`process`, `block` and the state that a handler sees."""

import asyncio
import time
from collections.abc import Iterator
from typing import Any

import pytest

from state_store import (
    BlockOrderError,
    BlockState,
    Cursor,
    ForkError,
    InvalidValueError,
    Revert,
    Store,
    WriterConflictError,
)
from state_store_conformance.checks import amounts, assert_timeline, current, feed, heights, refused
from state_store_conformance.stores import Stores
from state_store_conformance.tables import Account, Allowance, block, count_up, credit, hash_of, put
from state_store_conformance.variants import case, case_keeping_all


class CrashError(Exception):
    """Raised by a handler or a stream."""


@case(Account)
def a_block_context_commits_on_a_clean_exit_and_not_before(store: Store, stores: Stores) -> None:
    reader = stores.open(Account)
    with store.block(block(1)) as state:
        assert state.block == block(1)
        state.set(put("k", 1))
        state.set_cursor(Cursor("sync", "1"))
        assert (reader.tip(), current(reader)) == (None, None)
    assert (reader.tip(), current(reader), reader.read_cursor("sync")) == (1, 1, "1")


@case(Account)
def a_block_context_that_raises_writes_nothing_and_cannot_be_skipped(store: Store) -> None:
    count_up(store, [1])
    with pytest.raises(CrashError), store.block(block(2)) as state:
        state.set(put("k", 2))
        raise CrashError
    with refused(store, BlockOrderError):
        store.apply_block(block(3))
    with store.block(block(2)) as state:
        credit(state, 10)
    assert current(store) == 11


@case(Account)
def a_handler_reads_its_own_writes(store: Store) -> None:
    store.apply_block(block(1), [put("a", 1), put("b", 1)])
    with store.block(block(2)) as state:
        state.delete(Account, "a")
        state.update(Account, "b", amount=2)
        state.set(put("c", 3))
        assert state.get(Account, "a") is None
        assert state.get_many(Account, ["c", "a", "b"]) == [put("c", 3), None, put("b", 2)]
    assert amounts(store.scan(Account)) == [("b", 2), ("c", 3)]


@case(Account)
def a_handlers_page_is_full_after_it_deletes_a_row(store: Store) -> None:
    store.apply_block(block(1), [put(name, 1) for name in "abc"])
    with store.block(block(2)) as state:
        state.delete(Account, "a")
        page = state.list(Account, limit=2)
        assert (amounts(page.rows), page.next) == ([("b", 1), ("c", 1)], None)


@case_keeping_all(Allowance)
def a_handlers_listing_merges_stored_and_uncommitted_rows(store: Store) -> None:
    store.apply_block(block(1), [Allowance(owner="a", slot=slot, amount=0) for slot in (1, 3, 5)])
    pages: list[object] = []

    def handler(state: BlockState, slot: int) -> None:
        state.set(Allowance(owner="a", slot=slot, amount=0))
        state.set(Allowance(owner="b", slot=slot, amount=0))
        state.delete(Allowance, ("a", 3))
        forward = state.list(Allowance, ("a",), after=("a", 1), limit=2)
        backward = state.list(Allowance, ("a",), reverse=True, limit=3)
        pages.extend(([row.slot for row in page.rows], page.next) for page in (forward, backward))

    store.process([(block(2), 2), (block(3), 10)], handler)
    assert pages == [([2, 5], None), ([5, 2, 1], None), ([2, 5], ("a", 5)), ([10, 5, 2], ("a", 2))]


@case_keeping_all(Account)
def an_update_needs_a_row_a_field_and_a_valid_value(store: Store) -> None:
    count_up(store, [1])
    updates: list[tuple[str, dict[str, Any]]] = [
        ("absent", {"amount": 1}),
        ("k", {"no_such_field": 1}),
        ("k", {"amount": "bad"}),
    ]
    for key, fields in updates:
        with refused(store, InvalidValueError), store.block(block(2)) as state:
            state.update(Account, key, **fields)


@case(Account)
def process_shares_commits_and_each_block_sees_the_ones_before(store: Store) -> None:
    store.process([(block(height), 1) for height in range(1, 31)], credit)
    assert_timeline(store, {1: 1, 25: 25, 30: 30})
    assert len(feed(store)) < 30


@case(Account)
def a_revert_in_the_stream_undoes_committed_and_uncommitted_blocks(store: Store) -> None:
    store.process([(block(1), 1), (block(2), 10)], credit)
    stream: list[Any] = [
        (block(3), 100),
        Revert(1),
        (block(2, branch=1), 1000),
        (block(3, branch=1), 10_000),
        Revert(hash_of(2, branch=1), cursor=Cursor("sync", "2")),
        (block(4, branch=2), 100_000),
    ]
    store.process(stream, credit)
    assert_timeline(store, {1: 1, 2: 1001, 3: 1001, 4: 101_001})
    assert (heights(store), store.read_cursor("sync")) == ([1, 2, 4], "2")


@case(Account)
def a_failing_handler_keeps_every_earlier_block_and_none_of_its_own(store: Store) -> None:
    def handler(state: BlockState, amount: int) -> None:
        credit(state, amount)
        state.set_cursor(Cursor("sync", str(state.block.number)))
        if state.block.number == 3:
            raise CrashError

    stream = [(block(height), 1) for height in range(1, 6)]
    with pytest.raises(CrashError):
        store.process(stream, handler)
    assert (store.tip(), current(store), store.read_cursor("sync")) == (2, 2, "2")
    store.process(stream, credit)
    assert (store.tip(), current(store)) == (5, 5)


@case(Account)
def a_failing_stream_keeps_every_block_that_it_gave(store: Store) -> None:
    def stream() -> Iterator[Any]:
        yield from [(block(1), 1), (block(2), 1)]
        raise CrashError

    with pytest.raises(CrashError):
        store.process(stream(), credit)
    assert (store.tip(), current(store)) == (2, 2)


@case_keeping_all(Account)
def a_finished_block_is_committed_while_the_stream_waits(store: Store, stores: Stores) -> None:
    reader = stores.open(Account)
    seen = []

    def stream() -> Iterator[Any]:
        yield from [(block(1), 1), (block(2), 1)]
        give_up = time.monotonic() + 20
        while reader.tip() != 2 and time.monotonic() < give_up:
            time.sleep(0.005)
        seen.append(current(reader))

    store.process(stream(), credit)
    assert seen == [2]


@case_keeping_all(Account)
def the_stream_may_call_the_store(store: Store) -> None:
    def stream() -> Iterator[Any]:
        yield from [(block(1), 1), (block(2), 10)]
        store.write_cursor(Cursor("other", "x", height=0))
        store.rewind(lambda height: hash_of(height, branch=int(height > 1)))
        assert store.tip() == 1
        yield block(2, branch=1), 100

    store.process(stream(), credit)
    assert (current(store), store.read_cursor("other")) == (101, "x")


@case(Account)
def a_restart_skips_the_blocks_that_are_already_in(store: Store, stores: Stores) -> None:
    stream = [(block(height), height) for height in (1, 10, 100, 1000)]
    store.process(stream[:3], credit)
    store = stores.reopen(store, Account)
    handled = []

    def handler(state: BlockState, amount: int) -> None:
        handled.append(amount)
        credit(state, amount)

    store.process(stream, handler)
    assert (handled, current(store)) == ([1000], 1111)


@case(Account)
def a_restart_on_another_chain_is_a_fork(store: Store, stores: Stores) -> None:
    store.process([(block(100), 1), (block(500), 1)], credit)
    store = stores.reopen(store, Account)
    for stranger in block(350), block(500, branch=1):
        with refused(store, ForkError):
            store.process([(block(100), 1), (stranger, 1), (block(600), 1)], credit)


@case(Account)
def the_second_piece_of_a_block_is_refused_and_not_skipped(store: Store) -> None:
    with pytest.raises(BlockOrderError):
        store.process([(block(1), 1), (block(2), 10), (block(2), 100), (block(3), 1000)], credit)
    assert (store.tip(), current(store)) == (2, 11)


@case_keeping_all(Account)
def a_block_that_read_a_table_since_rewritten_is_refused(store: Store, stores: Stores) -> None:
    count_up(store, [1])
    other = stores.open(Account)

    def handler(state: BlockState, amount: int) -> None:
        credit(state, amount)
        other.write_block(block(1), [put("k", 50)])

    with pytest.raises(WriterConflictError):
        store.process([(block(2), 1)], handler)
    assert (other.tip(), current(other)) == (1, 50)


@case_keeping_all(Account)
def a_handler_never_reads_a_cached_row_that_was_overwritten(store: Store, stores: Stores) -> None:
    store.process([(block(1), 1)], credit)
    store.apply_block(block(2), [put("k", 20)])
    store.process([(block(3), 1)], credit)
    assert current(store) == 21
    stores.open(Account).write_block(block(3), [put("k", 300)])
    store.process([(block(4), 1)], credit)
    assert current(store) == 301


@case_keeping_all()
def a_store_works_in_a_thread_that_already_runs_an_event_loop(stores: Stores) -> None:
    async def notebook_cell() -> int | None:
        store = stores.open(Account)
        store.process([(block(1), 1), (block(2), 10)], credit)
        return current(store)

    assert asyncio.run(notebook_cell()) == 11
