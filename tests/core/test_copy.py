"""`copy_to` gives the store as it stood at one moment, whatever happens to it meanwhile."""

import sqlite3
from contextlib import closing

import pytest

from state_store import (
    BackendError,
    Block,
    BlockNotRetainedError,
    ConfigurationError,
    NotMigratedError,
    connect,
)
from tests.support.sample_store import TABLES, Position, contents, fill, update

TIP = 100


@pytest.fixture
def source(path):
    with connect(path, TABLES) as store:
        fill(store, TIP)
        yield store


@pytest.fixture
def target(tmp_path):
    return tmp_path / "copy.db"


def meanwhile(action):
    """A progress callback that acts once, after the copy has begun and before any rows are read."""
    waiting = [action]
    return lambda what, rows: waiting and waiting.pop()()


def test_a_copy_is_equal_at_every_height_and_reverts_alike(source, target):
    source.copy_to(target)
    with connect(target) as copy:
        assert (contents(copy), copy.verify()) == (contents(source), [])
        assert list(copy.subscribe(after=0, timeout=0)) == list(
            source.subscribe(after=0, timeout=0)
        )
        assert copy.revert_to(20) == source.revert_to(20)
        assert (contents(copy), copy.verify()) == (contents(source), [])


def test_new_blocks_and_a_shallow_reorg_do_not_reach_the_copy(source, target):
    def reorganise():
        source.revert_to(TIP - 10)
        source.apply_blocks(update(height, 2) for height in range(TIP - 9, TIP + 20))

    before = contents(source)
    source.copy_to(target, progress=meanwhile(reorganise))
    with connect(target) as copy:
        assert (contents(copy), copy.verify()) == (before, [])


def test_a_deep_revert_makes_the_copy_begin_again(source, target):
    source.copy_to(target, progress=meanwhile(lambda: source.revert_to(10)))
    with connect(target) as copy:
        assert (contents(copy), copy.verify()) == (contents(source), [])


def test_a_gap_that_is_filled_meanwhile_stays_a_gap_in_the_copy(path, target):
    with connect(path, TABLES) as source:
        source.migrate()
        for first, last in (0, 10), (21, TIP):
            source.write_range(first, last, map(update, range(first, last + 1)))
        before = contents(source)
        source.copy_to(
            target,
            progress=meanwhile(lambda: source.write_range(11, 20, map(update, range(11, 21)))),
        )
        with connect(target, TABLES) as copy:
            assert (contents(copy)["position"], copy.verify()) == (before["position"], [])
            copy.write_range(11, 20, map(update, range(11, 21)))
            assert contents(copy) == contents(source)


@pytest.mark.parametrize("depth", [80, 10])
def test_pruning_meanwhile_raises_the_copys_floor(source, path, target, depth):
    with connect(path, retention=depth, finality_depth=1) as pruner:
        source.copy_to(target, progress=meanwhile(pruner.prune))
    with connect(target) as copy:
        assert (contents(copy), copy.verify()) == (contents(source), [])


@pytest.mark.parametrize("start", [3, 20, 90, TIP])
def test_a_copy_from_a_height_has_its_floor_there(source, target, start):
    source.copy_to(target, start=start)
    with connect(target, TABLES) as copy:
        assert (contents(copy, start), copy.verify()) == (contents(source, start), [])
        with pytest.raises(BlockNotRetainedError):
            copy.list_as_of(Position, start - 1)
        assert copy.revert_to(start) == source.revert_to(start)
        assert contents(copy, start) == contents(source, start)


def test_a_copy_never_overwrites_a_store(source, path):
    with pytest.raises(ConfigurationError, match="already"):
        source.copy_to(path)
    assert source.tip() == TIP


def test_an_unfinished_copy_is_refused_and_a_failed_one_is_removed(source, target):
    def fail():
        with connect(target, TABLES) as early:
            with pytest.raises(NotMigratedError, match="not finished"):
                early.list_current(Position)
            with pytest.raises(NotMigratedError, match="not finished"):
                early.apply_block(Block(1))
        raise BackendError("the disk is full")

    with pytest.raises(BackendError, match="full"):
        source.copy_to(target, progress=meanwhile(fail))
    source.copy_to(target)
    with connect(target) as copy:
        assert copy.tip() == TIP


def test_a_store_without_blocks_is_copied_too(path, target):
    with connect(path, TABLES) as source:
        source.migrate()
        source.copy_to(target)
    with connect(target) as copy:
        assert (copy.tip(), len(copy.entities), copy.verify()) == (None, len(TABLES), [])


@pytest.mark.parametrize("after", ["_blocks", "_journal", "position", "tally"])
def test_what_a_prune_deletes_during_a_copy_can_be_pruned_from_the_copy(path, target, after):
    settings, stored = {"retention": 10, "finality_depth": 10}, []
    with connect(path, TABLES, **settings) as store:
        fill(store, TIP)
        store.copy_to(target, progress=lambda table, rows: table == after and store.prune())
    for file in path, target:
        with connect(file, **settings) as store, closing(sqlite3.connect(file)) as database:
            assert store.prune().floor == TIP - 10
            counts = [f"SELECT count(*) FROM state__{name}" for name in ("position", "tally")]
            stored.append([database.execute(sql).fetchone() for sql in counts])
    assert stored[0] == stored[1]
