"""After a write has failed, no later block passes over it."""

from collections.abc import Iterator
from typing import Any

import pytest

from state_store import (
    BackendError,
    BlockOrderError,
    InvalidValueError,
    NoSuchBlockError,
    Revert,
    Store,
)
from state_store_conformance.checks import covered, current, refused
from state_store_conformance.probe import StorageProbe
from state_store_conformance.tables import Account, block, count_up, credit, hash_of, put
from state_store_conformance.variants import case_keeping_all


def _assert_barred(store: Store, height: int) -> None:
    with refused(store, BlockOrderError):
        store.apply_block(block(height))
    with refused(store, BlockOrderError):
        count_up(store, [height])
    with refused(store, BlockOrderError):
        store.process([(block(height), 1)], credit)
    with refused(store, BlockOrderError), store.block(block(height)):
        pass


def _fail(*_: object) -> Any:
    raise BackendError("the database is away")


@case_keeping_all(Account)
def no_block_passes_a_write_block_that_failed_above_the_tip(store: Store) -> None:
    count_up(store, [1])
    with pytest.raises(InvalidValueError):
        store.write_block(block(2), [put("k", "bad")])
    _assert_barred(store, 3)
    store.write_block(block(2), [put("k", 2)])
    count_up(store, [3])
    assert covered(store) == ([(0, 3)], [], 3)


@case_keeping_all(Account)
def no_block_passes_any_part_of_a_range_that_failed_above_the_tip(store: Store) -> None:
    count_up(store, [5])

    def cut_short() -> Iterator[Any]:
        yield block(7), [put("k", 7)]
        raise ConnectionError

    with pytest.raises(ConnectionError):
        store.write_range(3, 20, cut_short())
    store.write_range(6, 10, [(block(7), [put("k", 7)])])
    _assert_barred(store, 21)
    store.write_range(11, 20, [])
    count_up(store, [21])
    assert covered(store) == ([(0, 21)], [], 21)


@case_keeping_all(Account)
def a_backfill_that_fails_holds_nothing_back(store: Store, probe: StorageProbe) -> None:
    probe.on_commit = _fail
    with pytest.raises(BackendError):
        store.process([(block(1), 1)], credit, entities=[Account])
    probe.on_commit = None
    count_up(store, [5])
    assert store.tip() == 5


@case_keeping_all(Account)
def a_rewrite_that_fails_below_the_tip_holds_nothing_back(store: Store) -> None:
    count_up(store, [1, 5])
    with pytest.raises(InvalidValueError):
        store.write_block(block(3), [put("k", "bad")])
    count_up(store, [9])
    assert current(store) == 9


@case_keeping_all(Account)
def no_block_follows_a_revert_that_failed(store: Store, probe: StorageProbe) -> None:
    count_up(store, [1])
    ways: list[tuple[Any, type[Exception]]] = [
        (lambda: store.revert_to(1), BackendError),
        (lambda: store.process([Revert(1)], credit), BackendError),
        (lambda: store.rewind({1: hash_of(1)}.get), BackendError),
        (lambda: store.rewind(lambda height: None if height == 2 else _fail()), BackendError),
        (lambda: store.revert_to("0xdead"), NoSuchBlockError),
        (lambda: store.revert_to(-1), InvalidValueError),
    ]
    for revert, error in ways:
        count_up(store, [2])
        probe.on_commit = _fail
        with pytest.raises(error):
            revert()
        probe.on_commit = None
        _assert_barred(store, 3)
        with refused(store, BlockOrderError):
            store.write_block(block(3))
        store.revert_to(1)
    assert current(store) == 1


@case_keeping_all(Account)
def a_revert_that_was_only_asked_about_holds_nothing_back(store: Store) -> None:
    count_up(store, [1])
    with pytest.raises(NoSuchBlockError):
        store.revert_to("0xdead", dry_run=True)
    with pytest.raises(BackendError):
        store.rewind(_fail)
    count_up(store, [2])
    assert current(store) == 2


@case_keeping_all(Account)
def a_bad_value_is_refused_with_its_block_and_its_key(store: Store) -> None:
    def handler(state: Any, amount: Any) -> None:
        state.set(put("first", 1))
        state.set(put("ann", amount))

    message = r"account\.amount cannot be 'x'.*block 7, key 'ann'"
    with pytest.raises(InvalidValueError, match=message):
        store.process([(block(6), 1), (block(7), "x")], handler)
    with pytest.raises(InvalidValueError, match=message):
        store.apply_block(block(7), [put("ann", "x")])
