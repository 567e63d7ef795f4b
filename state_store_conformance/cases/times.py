"""Blocks' times: fractions of a second, the newest time, and windows of events."""

from dataclasses import replace
from datetime import datetime
from typing import Any

import pytest

from state_store import (
    Block,
    BlockNotCoveredError,
    ForkError,
    InvalidValueError,
    NoSuchBlockError,
    Store,
)
from state_store_conformance.checks import amount_of, assert_reads_refused, refused
from state_store_conformance.stores import Stores
from state_store_conformance.tables import (
    GENESIS_TIME,
    Account,
    Transfer,
    block,
    count_up,
    hash_of,
    put,
    time_of,
    transfer,
)
from state_store_conformance.variants import case, case_keeping_all


def _at(milliseconds: float) -> datetime:
    return time_of(0, plus=milliseconds / 1000)


def _between(store: Store, first: Any, last: Any) -> list[int]:
    found = [at.number for at, _ in store.events(Transfer, first, last)]
    assert [at.number for at, _ in store.events(Transfer, first, last, reverse=True)] == found[::-1]
    return found


@case()
def a_time_after_the_newest_blocks_is_refused_until_it_is_reached(stores: Stores) -> None:
    store, soon = stores.open(Account, Transfer), time_of(1, plus=0.001)
    assert_reads_refused(store, soon, BlockNotCoveredError)
    count_up(store, [1])
    assert_reads_refused(store, soon, BlockNotCoveredError)
    assert (store.resolve_block_number(soon), store.get_block(soon)) == (None, None)
    for first, last in (time_of(1), soon), (soon, None):
        with pytest.raises(BlockNotCoveredError, match="newest block, 1,"):
            _between(store, first, last)
    assert store.get_as_of(Account, "k", time_of(1)) == put("k", 1)
    assert store.revert_to(soon).blocks == 0
    count_up(store, [2])
    assert store.resolve_block_number(soon) == 1


@case_keeping_all(Account)
def a_block_keeps_its_fraction_of_a_second(store: Store, stores: Stores) -> None:
    given = [Block(1, timestamp=_at(0)), Block(2, timestamp=_at(250.001)), Block(3)]
    store.apply_blocks([(each, []) for each in given])
    found = stores.reopen(store, Account).recent_blocks()[::-1]
    assert found == given
    assert [each.time for each in found] == [_at(0), _at(250.001), None]
    assert [each.timestamp for each in found] == [GENESIS_TIME, GENESIS_TIME, None]
    assert found[1] != Block(2, timestamp=GENESIS_TIME)
    assert replace(found[1], hash="0x02").time == _at(250.001)


@case_keeping_all(Account)
def a_time_is_placed_among_the_blocks_of_one_second(store: Store) -> None:
    times = [-500, *range(100, 1000, 10), 990, 1500]
    store.apply_blocks([(Block(n, timestamp=_at(t)), [put("k", n)]) for n, t in enumerate(times)])
    for asked in -500, 0, 99.999, 100, 105, 555, 990, 1000, 1499, 1500:
        expected = max(n for n, time in enumerate(times) if time <= asked)
        assert amount_of(store.get_as_of(Account, "k", _at(asked))) == expected, asked
    with pytest.raises(NoSuchBlockError, match="before the first"):
        store.get_as_of(Account, "k", _at(-501))


@case_keeping_all(Account)
def time_never_steps_back_within_a_second(store: Store) -> None:
    store.apply_blocks([(Block(n, timestamp=_at(100 * n)), []) for n in (2, 6, 8)])
    store.record_blocks([Block(3), Block(5)])
    store.revert_to(7)
    with refused(store, ForkError):
        store.apply_block(Block(8, timestamp=_at(599)))
    for time in 199, 601:
        with refused(store, ForkError):
            store.record_blocks([Block(4, timestamp=_at(time))])
    store.apply_block(Block(8, timestamp=_at(600)))
    assert store.resolve_block_number(_at(600)) == 8


@case_keeping_all(Account)
def whole_seconds_agree_with_any_fraction_of_that_second(store: Store) -> None:
    whole, exact = Block(1, timestamp=GENESIS_TIME), Block(1, timestamp=_at(300))
    store.apply_block(whole)
    assert store.process([(exact, None)], lambda state, payload: None) == 0
    store.record_blocks([exact])
    store.record_blocks([whole])
    assert store.get_block(1) == exact
    with refused(store, ForkError):
        store.record_blocks([Block(1, timestamp=_at(301))])
    with refused(store, ForkError):
        store.apply_block(Block(2, timestamp=_at(299)))


@case_keeping_all(Account)
def a_time_that_steps_back_is_no_fork_if_the_parent_link_holds(store: Store) -> None:
    count_up(store, [1, 5])
    store.revert_to(2)  # No block is recorded at this height.
    early = Block(3, hash_of(3), time_of(1, plus=-20), hash_of(1))
    with refused(store, InvalidValueError) as caught:
        store.apply_block(early)
    assert "median time" in str(caught.value)
    with refused(store, InvalidValueError):
        store.apply_blocks([(early, [])])
    with refused(store, InvalidValueError):
        store.write_block(early)
    store.apply_block(replace(early, timestamp=GENESIS_TIME + 12))
    assert store.tip() == 3


@case_keeping_all(Transfer)
def events_between_two_times_are_those_of_the_blocks_within_them(store: Store) -> None:
    times = {2: 100, 3: 100, 4: 400, 9: 5000, 10: 5001}
    store.apply_blocks([(Block(n, timestamp=_at(t)), [transfer(0)]) for n, t in times.items()])
    bounds = [-9000, 99, 100, 101, 400, 1000, 4999, 5000, 5001]
    for n, first in enumerate(bounds):
        for last in bounds[n:]:
            expected = [height for height, time in times.items() if first <= time <= last]
            assert _between(store, _at(first), _at(last)) == expected, (first, last)
    assert _between(store, _at(101), None) == [4, 9, 10]
    assert _between(store, _at(401), 8) == _between(store, 5, _at(4999)) == []
    assert _between(store, 3, _at(400)) == [3, 4]
    with pytest.raises(InvalidValueError):
        _between(store, _at(400), _at(399))


@case_keeping_all(Transfer)
def a_window_of_time_is_refused_where_its_edge_is_not_known(store: Store) -> None:
    store.write_range(0, 4, [(block(2), [transfer(0)])])
    store.write_range(8, 12, [(each, [transfer(0)]) for each in (block(8), block(9), Block(10))])
    store.apply_block(block(13))
    assert _between(store, time_of(8, plus=1), time_of(8, plus=2)) == []
    assert _between(store, time_of(9), time_of(13)) == [9, 10]
    for first, last in (7, 8), (2, 3), (5, 6):
        with pytest.raises(BlockNotCoveredError, match="5 to 7"):
            _between(store, time_of(first), time_of(last))
    with pytest.raises(NoSuchBlockError, match="block 10 has no timestamp"):
        _between(store, time_of(10), time_of(13))
