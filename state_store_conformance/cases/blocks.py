"""Applying blocks."""

from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from typing import Any

import pytest

from state_store import (
    BatchBounds,
    Block,
    BlockOrderError,
    Committed,
    Cursor,
    ForkError,
    InvalidValueError,
    OversizedBlockWarning,
    Store,
)
from state_store_conformance.checks import (
    amounts,
    assert_timeline,
    current,
    feed,
    heights,
    refused,
    versions,
)
from state_store_conformance.stores import Stores
from state_store_conformance.tables import Account, Counter, block, count_up, hash_of, put, remove
from state_store_conformance.variants import case, case_keeping_all


@case(Account)
def a_new_store_has_no_tip_rows_blocks_or_cursor(store: Store) -> None:
    assert store.tip() is None
    assert current(store) is None
    assert list(store.list_current(Account).rows) == []
    assert heights(store) == []
    assert store.read_cursor("sync") is None


@case(Account, Counter)
def a_block_its_rows_and_its_cursor_survive_reopening(store: Store, stores: Stores) -> None:
    rows = [put("k", 5), Counter(name="k", amount=1)]
    store.apply_block(block(100), rows, cursor=Cursor("sync", "100"))
    store = stores.reopen(store, Account, Counter)
    assert [store.get_current(Account, "k"), store.get_current(Counter, "k")] == rows
    assert (store.tip(), store.read_cursor("sync")) == (100, "100")
    assert store.get_block(100) == block(100)


@case(Account)
def height_zero_is_a_block_like_any_other(store: Store) -> None:
    count_up(store, [0])
    assert store.tip() == 0
    with refused(store, BlockOrderError):
        store.apply_block(block(0))
    count_up(store, [1])
    assert_timeline(store, {0: 0, 1: 1})
    store.revert_to(0)
    assert (store.tip(), current(store)) == (0, 0)


@case(Account)
def nothing_happens_between_sparse_blocks(store: Store) -> None:
    store.apply_blocks([(Block(height), [put("k", height)]) for height in (10, 15, 2**40)])
    assert_timeline(store, {0: None, 9: None, 10: 10, 14: 10, 15: 15, 2**40 - 1: 15, 2**40: 2**40})


@case(Account)
def the_last_write_to_a_key_in_a_block_wins(store: Store) -> None:
    store.apply_block(block(1), [put("k", 1), put("k", 3), put("k", 2)])
    assert current(store) == 2
    assert versions(store, "k", 1, 1) == [(2, 1, None)]


@case(Account)
def a_row_set_and_deleted_in_one_block_never_existed(store: Store) -> None:
    store.apply_block(block(1), [put("k", 1), remove("k")])
    assert versions(store, "k", 1, 1) == []
    store.apply_block(block(2))
    assert current(store) is None
    assert_timeline(store, {0: None, 1: None, 2: None})


@case(Account)
def a_row_deleted_and_set_in_one_block_is_replaced(store: Store) -> None:
    store.apply_block(block(1), [put("k", 1)])
    store.apply_block(block(2), [remove("k"), put("k", 2)])
    assert_timeline(store, {1: 1, 2: 2})
    store.revert_to(1)
    assert current(store) == 1


@case()
def a_batch_gives_the_same_state_as_block_by_block(stores: Stores) -> None:
    writes: list[Any] = [put("k", 1), remove("k"), remove("k"), put("k", 4), put("k", 5)]
    updates = [(block(height), [write]) for height, write in enumerate(writes, 1)]
    expected = {1: 1, 2: None, 3: None, 4: 4, 5: 5}
    batched, single = stores.open(Account), stores.neighbour().open(Account)
    batched.apply_blocks(updates)
    for update in updates:
        single.apply_block(*update)
    for store in batched, single:
        assert_timeline(store, expected)
        if store.capabilities.retention is None:
            assert versions(store) == [(1, 1, 2), (4, 4, 5), (5, 5, None)]
        for height in 4, 3, 2, 1:
            store.revert_to(height)
            assert current(store) == expected[height]


@case_keeping_all(Account)
def empty_blocks_and_writes_that_change_nothing_are_recorded(store: Store) -> None:
    store.apply_block(block(1), [put("k", 1)])
    store.apply_block(block(2), [put("k", 1)])
    store.apply_block(block(3))
    assert heights(store) == [1, 2, 3]
    assert versions(store) == [(1, 1, 2), (1, 2, None)]


@case(Account)
def a_block_at_or_below_the_tip_is_refused(store: Store) -> None:
    count_up(store, [5, 10])
    for height in 10, 7, 5:
        with refused(store, BlockOrderError):
            store.apply_block(block(height), [put("k", 0)], cursor=Cursor("sync", "no"))
    count_up(store, [11])
    assert current(store) == 11


@case(Account)
def no_block_is_applied_above_one_that_failed(store: Store) -> None:
    count_up(store, [100])
    with refused(store, InvalidValueError):
        store.apply_block(block(101), [put("fine", 1), put("k", "bad")])
    with refused(store, BlockOrderError):
        store.apply_block(block(102))
    with refused(store, BlockOrderError):
        count_up(store, [102])
    count_up(store, [101, 102])
    assert current(store) == 102


@case(Account)
def a_revert_forgets_the_block_that_failed(store: Store) -> None:
    count_up(store, [99, 100])
    with pytest.raises(InvalidValueError):
        store.apply_block(block(101), [put("k", "bad")])
    store.revert_to(99)
    count_up(store, [102])
    assert heights(store) == [99, 102]


@case(Account)
def a_parent_hash_must_match_the_block_recorded_just_below(store: Store) -> None:
    count_up(store, [1])
    with refused(store, ForkError):
        store.apply_block(Block(2, hash=hash_of(2), parent_hash=hash_of(1, 1)), [put("k", 2)])
    store.apply_block(Block(2, hash=hash_of(2), parent_hash=hash_of(1)))
    store.apply_block(Block(9, parent_hash=hash_of(8)))
    store.apply_block(Block(10, parent_hash=hash_of(9)))
    assert heights(store) == [1, 2, 9, 10]


@case_keeping_all(Account)
def a_parent_hash_is_checked_inside_a_batch_too(store: Store) -> None:
    with pytest.raises(ForkError):
        store.apply_blocks([(block(1), []), (Block(2, parent_hash=hash_of(1, 1)), [put("k", 2)])])
    assert store.get_block(2) is None
    assert current(store) is None


@case_keeping_all(Account)
def time_never_runs_backwards(store: Store, stores: Stores) -> None:
    store.apply_block(Block(1, timestamp=1000))
    store.apply_block(Block(2))
    store = stores.reopen(store, Account)
    with refused(store, ForkError):
        store.apply_block(Block(3, timestamp=999))
    store.apply_block(Block(3, timestamp=1000))
    assert store.tip() == 3


@case_keeping_all(Account)
def one_hash_cannot_be_at_two_heights(store: Store) -> None:
    count_up(store, [1, 2])
    with refused(store, ForkError):
        store.apply_block(Block(3, hash=hash_of(1)))


@case_keeping_all(Account)
def hex_hashes_are_lower_cased_and_others_keep_their_case(store: Store) -> None:
    given: list[Any] = [b"\xab\xcd", "0xABCE", "5eyKt4Us", "5EYkT4uS"]
    store.apply_blocks([(Block(height, hash=text), []) for height, text in enumerate(given)])
    stored = [found.hash for found in store.recent_blocks(4)][::-1]
    assert stored == ["0xabcd", "0xabce", "5eyKt4Us", "5EYkT4uS"]
    asked: list[Any] = ["0xABcd", b"\xab\xce", "5eyKt4Us", "5EYkT4uS", "5eykt4us"]
    assert [store.resolve_block_number(text) for text in asked] == [0, 1, 2, 3, None]


@case_keeping_all(Account)
def every_spelling_of_a_timestamp_reads_back_as_an_int(store: Store) -> None:
    in_india = datetime.fromtimestamp(5000, timezone(timedelta(hours=5, minutes=30)))
    given: list[Any] = [999, "1000", "0x1000", in_india, None]
    store.apply_blocks([(Block(height, timestamp=t), []) for height, t in enumerate(given)])
    assert [found.timestamp for found in store.recent_blocks(5)] == [None, 5000, 4096, 1000, 999]


@case_keeping_all(Account)
def a_malformed_block_is_refused(store: Store) -> None:
    malformed: list[dict[str, Any]] = [
        {"number": -1},
        {"number": True},
        {"number": 2**63},
        {"number": 1, "hash": 7},
        {"number": 1, "timestamp": "noon"},
        {"number": 1, "timestamp": datetime(2024, 1, 1)},
    ]
    for fields in malformed:
        with refused(store, InvalidValueError):
            store.apply_block(Block(**fields))


@case_keeping_all(Account)
def a_mutation_that_is_no_row_of_a_declared_table_is_refused(store: Store) -> None:
    strangers: list[Any] = [Counter(name="k", amount=1), {"name": "k", "amount": 1}, None]
    for stranger in strangers:
        with refused(store, InvalidValueError):
            store.apply_block(block(1), [put("k", 1), stranger])


@case(Account, batch=BatchBounds(bytes=20_000))
def a_stream_of_blocks_shares_commits_and_never_splits_a_block(store: Store) -> None:
    names = [f"{index:0100}" for index in range(10)]

    def updates() -> Iterator[Any]:
        for height in range(1, 41):
            yield block(height), [put(n, height) for n in names], Cursor("sync", str(height))

    store.apply_blocks(updates())
    commits = [item for item in feed(store) if isinstance(item, Committed)]
    assert 1 < len(commits) < 40
    assert [h for item in commits for h in range(item.first, item.last + 1)] == list(range(1, 41))
    assert amounts(store.scan(Account)) == [(name, 40) for name in names]
    assert store.read_cursor("sync") == "40"


@case_keeping_all(Account)
def a_bad_block_in_a_stream_leaves_only_whole_earlier_blocks(store: Store) -> None:
    count_up(store, [1])

    def updates() -> Iterator[Any]:
        yield block(2), [put("k", 2)]
        yield block(3), [put("k", 3), put("other", "bad")]
        yield block(4), [put("k", 4)]

    with pytest.raises(InvalidValueError):
        store.apply_blocks(updates())
    assert store.tip() in (1, 2)
    assert current(store) == store.tip()
    with refused(store, BlockOrderError):
        store.apply_block(block(4))


@case_keeping_all(Account)
def a_block_that_arrives_in_two_pieces_is_refused(store: Store) -> None:
    with pytest.raises(BlockOrderError):
        store.apply_blocks([(block(1), [put("a", 1)]), (block(1), [put("b", 1)])])
    assert current(store, "b") is None


@case_keeping_all(Account, batch=BatchBounds(bytes=1000, rows_per_statement=7))
def a_block_over_the_batch_bound_goes_whole_with_a_warning(store: Store) -> None:
    with pytest.warns(OversizedBlockWarning):
        store.apply_blocks([(block(1), [put(f"{index:050}", 1) for index in range(100)])])
    assert store.at().count(Account) == 100
    assert len(feed(store)) == 1
