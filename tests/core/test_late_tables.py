"""A backfill through `process` never harms the tables and heights of the process at the tip."""

import threading

import pytest

from state_store import (
    Block,
    BlockOrderError,
    Entity,
    ForkError,
    InvalidValueError,
    Key,
    Revert,
    connect,
)


class Old(Entity):
    id: Key[int]


class New(Entity):
    id: Key[int]


def write_new(state, payload):
    state.set(New(id=state.block.number))


def stream(*heights):
    return [(Block(height), None) for height in heights]


@pytest.fixture
def store(path):
    """Old has blocks 1 to 10, and New has just been added."""
    with connect(path, [Old]) as first:
        first.migrate()
        first.apply_blocks((Block(n), [Old(id=n)]) for n in range(1, 11))
    with connect(path, [Old, New]) as store:
        store.migrate()
        yield store


def test_a_backfill_refuses_to_revert_the_other_tables(store):
    with pytest.raises(InvalidValueError, match="cannot revert"):
        store.process([*stream(1, 2), Revert(1)], write_new, entities=[New])
    assert (store.tip(), store.at().count(Old)) == (10, 10)


def test_a_backfill_leaves_alone_what_the_follower_wrote_above_the_gap(store):
    store.apply_blocks((Block(n), [New(id=100 + n)]) for n in range(11, 16))
    assert store.process(stream(5, 12, 15), write_new, entities=[New]) == 1
    assert [row.id for row in store.scan(New)] == [5, 111, 112, 113, 114, 115]


def test_a_block_above_the_tip_closes_the_gap_and_ends_the_backfill(store):
    store.process(stream(2, 4, 15, 16), write_new, entities=[New])
    assert (store.tip(), store.coverage(New).gaps) == (10, [])
    assert [row.id for row in store.scan(New)] == [2, 4]


def test_a_second_piece_of_the_block_that_closed_the_gap_is_refused(store):
    def pieces():
        yield Block(10), None
        store.tip()  # commits it
        yield Block(10), None

    with pytest.raises(BlockOrderError):
        store.process(pieces(), write_new, entities=[New])


def test_a_revert_through_the_same_handle_stops_a_backfill_of_the_dead_branch(store):
    def reverted_meanwhile():
        yield from stream(1, 8)
        follower = threading.Thread(target=store.revert_to, args=(5,))
        follower.start()
        follower.join()
        store.tip()
        yield from stream(9)

    with pytest.raises(ForkError):
        store.process(reverted_meanwhile(), write_new, entities=[New])
    assert store.tip() == 5


def test_tables_that_lack_different_heights_are_not_backfilled_together(store):
    with pytest.raises(InvalidValueError, match="one at a time"):
        store.process(stream(1, 10), write_new, entities=[Old, New])
    assert store.at().count(Old) == 10


def test_a_backfill_of_a_stores_only_table_ends_at_the_tip_too():
    with connect("memory://", [New]) as store:
        store.migrate()
        store.write_block(Block(10))
        store.process(stream(5, 10, 11), write_new, entities=[New])
        assert (store.tip(), store.coverage(New).gaps) == (10, [])
