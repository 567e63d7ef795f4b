"""Hashes and parents: what is one chain, and what is a fork."""

from typing import Any

import pytest

from state_store import Block, BlockNotRetainedError, ForkError, Store
from state_store_conformance.checks import current, heights, refused
from state_store_conformance.stores import Stores
from state_store_conformance.tables import Account, count_up, credit, hash_of, put
from state_store_conformance.variants import case_keeping_all

_FELT = "5e1" * 21


def _child(height: int, parent: int, branch: int = 0) -> Block:
    return Block(height, hash_of(height, branch), parent_hash=hash_of(parent))


@case_keeping_all(Account)
def a_parent_below_the_newest_record_is_a_fork_over_a_skipped_slot(store: Store) -> None:
    count_up(store, [9, 10, 11])
    fork = _child(13, parent=10, branch=1)
    writes: list[Any] = [
        lambda: store.apply_block(fork),
        lambda: store.apply_blocks([(fork, [])]),
        lambda: store.process([(fork, 1)], credit),
        lambda: store.write_block(fork),
    ]
    for write in writes:
        with refused(store, ForkError) as caught:
            write()
        assert "which is block 10" in str(caught.value)
    assert store.rewind({10: hash_of(10)}.get).tip == 10
    store.apply_block(fork)
    assert (heights(store), current(store)) == ([9, 10, 13], 10)


@case_keeping_all(Account)
def a_fork_within_a_batch_leaves_the_blocks_before_it(store: Store) -> None:
    blocks = [_child(1, 0), _child(3, 1), _child(6, 5), _child(8, 3), _child(9, 8)]
    with pytest.raises(ForkError, match="block 8"):
        store.apply_blocks([(each, []) for each in blocks])
    assert heights(store) == [1, 3, 6]


@case_keeping_all()
def an_orphan_is_refused_in_whatever_order_its_neighbours_came(stores: Stores) -> None:
    parent, orphan, child = _child(10, 9), Block(11, hash_of(11)), _child(13, 10)
    for *earlier, last in (parent, child, orphan), (child, orphan, parent):
        store = stores.neighbour().open(Account)
        for each in earlier:
            store.write_block(each)
        with refused(store, ForkError):
            store.write_block(last)
        with refused(store, ForkError):
            store.record_blocks([last])


@case_keeping_all(Account)
def hashes_that_differ_in_leading_zeros_are_one_hash(store: Store) -> None:
    short, padded, long = "0x" + _FELT, "0x0" + _FELT, "0x" + _FELT.zfill(101)
    store.apply_block(Block(1, short), [put("k", 1)])
    store.apply_block(Block(2, "0x0002", parent_hash=padded))
    assert [each.hash for each in store.recent_blocks()] == ["0x0002", short]
    for spelling in short, padded, long:
        assert store.get_block(spelling) == Block(1, spelling)
        assert store.get_as_of(Account, "k", spelling) == put("k", 1)
        assert store.process([(Block(1, spelling), 1)], credit) == 0
        with refused(store, ForkError):
            store.apply_block(Block(3, spelling))
    assert store.rewind({2: "0x2"}.get).blocks == 0
    assert store.resolve_block_number("0x20") is None
    assert store.revert_to(long).tip == 1


@case_keeping_all(Account)
def a_repeated_hash_is_refused_with_both_heights(store: Store) -> None:
    store.apply_block(Block(701, "0x0000"))
    again = Block(702, "0x00")
    writes: list[Any] = [store.apply_block, store.write_block]
    for write in *writes, lambda each: store.apply_blocks([(each, [])]):
        with pytest.raises(ForkError, match="block 702 has the hash 0x00, which block 701"):
            write(again)
    with pytest.raises(ForkError, match="block 704 has the hash 0x07, which block 703"):
        store.write_range(702, 704, [(Block(703, "0x07"), []), (Block(704, "0x07"), [])])


@case_keeping_all(Account, retention=100, finality_depth=10)
def rewind_stops_at_the_floor_unless_the_fork_is_seen_below_it(store: Store) -> None:
    count_up(store, [400, 500, 1000])
    assert store.prune().floor == 900
    with refused(store, BlockNotRetainedError):
        store.rewind({400: hash_of(400)}.get)
    assert store.rewind({500: hash_of(500)}.get).tip == 900
    count_up(store, [901])
    assert heights(store) == [400, 500, 901]
