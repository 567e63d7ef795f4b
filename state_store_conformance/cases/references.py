"""Naming a block by height, hash or time."""

from datetime import timedelta, timezone
from typing import Any

import pytest

from state_store import Block, BlockNotRetainedError, NoSuchBlockError, Store
from state_store_conformance.checks import assert_reads_refused, retains
from state_store_conformance.stores import Stores
from state_store_conformance.tables import (
    GENESIS_TIME,
    Account,
    block,
    count_up,
    hash_of,
    put,
    time_of,
)
from state_store_conformance.variants import case, case_keeping_all


def _assert_no_such_block(store: Store, at: Any, reason: str) -> None:
    assert_reads_refused(store, at, NoSuchBlockError)
    with pytest.raises(NoSuchBlockError) as caught:
        store.get_as_of(Account, "k", at)
    assert caught.value.reason == reason
    assert (store.resolve_block_number(at), store.get_block(at)) == (None, None)


@case(Account)
def a_height_a_hash_and_a_time_name_the_same_block(store: Store) -> None:
    count_up(store, [1, 10, 15])
    for height in 1, 10, 15:
        elsewhere = time_of(height).astimezone(timezone(timedelta(hours=-7)))
        as_bytes = bytes.fromhex(hash_of(height)[2:])
        references: list[Any] = [height, hash_of(height), as_bytes, elsewhere]
        for at in references:
            assert (store.resolve_block_number(at), store.get_block(at)) == (height, block(height))
            if retains(store, height):
                assert store.get_as_of(Account, "k", at) == put("k", height)
            else:
                with pytest.raises(BlockNotRetainedError):
                    store.get_as_of(Account, "k", at)


@case_keeping_all(Account)
def a_time_is_the_highest_block_at_or_before_it(store: Store) -> None:
    store.apply_blocks(
        [(Block(h, timestamp=GENESIS_TIME + t), []) for h, t in [(1, 0), (2, 5), (3, 5), (9, 10)]]
    )
    found = [store.resolve_block_number(time_of(0, plus)) for plus in (0, 4.999, 5, 9, 10)]
    assert found == [1, 1, 3, 3, 9]


@case(Account)
def an_unknown_hash_or_a_time_before_the_first_block_is_refused(store: Store) -> None:
    count_up(store, [5])
    _assert_no_such_block(store, hash_of(5, branch=1), "unknown-hash")
    _assert_no_such_block(store, time_of(5, plus=-1), "before-first-block")


@case_keeping_all(Account)
def a_time_that_missing_timestamps_leave_open_is_refused(store: Store) -> None:
    store.apply_blocks([(b, []) for b in (block(1), Block(2), block(3), block(4), Block(5))])
    _assert_no_such_block(store, time_of(2), "missing-timestamps")
    _assert_no_such_block(store, time_of(6), "missing-timestamps")
    assert store.resolve_block_number(time_of(3, plus=1)) == 3


@case_keeping_all(Account)
def a_height_stands_for_itself_whether_recorded_or_not(store: Store) -> None:
    count_up(store, [5, 10])
    assert (store.resolve_block_number(7), store.get_block(7)) == (7, None)
    assert (store.resolve_block_number(11), store.get_block(11)) == (None, None)


@case(Account)
def the_hash_of_a_replaced_block_is_unknown(store: Store, stores: Stores) -> None:
    count_up(store, [9, 10])
    assert store.get_as_of(Account, "k", hash_of(10)) == put("k", 10)
    other = stores.open(Account)
    other.revert_to(9)
    other.apply_block(block(10, branch=1), [put("k", -10)])
    _assert_no_such_block(store, hash_of(10), "unknown-hash")
    assert store.get_as_of(Account, "k", hash_of(10, branch=1)) == put("k", -10)


@case(Account)
def recent_blocks_come_newest_first_with_all_their_fields(store: Store) -> None:
    blocks = [block(1), Block(2, hash_of(2), GENESIS_TIME + 99, hash_of(1)), Block(30)]
    store.apply_blocks([(each, []) for each in blocks])
    assert list(store.recent_blocks(2)) == [blocks[2], blocks[1]]
    assert list(store.recent_blocks(9)) == blocks[::-1]
