"""Commits that fail half way, replies that are lost, and writers that are killed."""

import multiprocessing
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any

import pytest

from state_store import (
    BackendError,
    BlockNotRetainedError,
    BlockOrderError,
    CommitUnknownError,
    Cursor,
    NoSuchBlockError,
    Store,
    connect,
)
from state_store.storage import Commit, DuplicateError, Insert, Upsert
from state_store_conformance.checks import amounts, covered, current, feed, observe, refused
from state_store_conformance.probe import StorageProbe
from state_store_conformance.stores import Stores
from state_store_conformance.tables import (
    Account,
    Counter,
    Transfer,
    block,
    count_up,
    hash_of,
    put,
    remove,
    transfer,
)
from state_store_conformance.variants import case, case_keeping_all, heavy_case

Send = Callable[[Commit], bool]


class _FailingWrite:
    """Makes the engine reject a commit, by adding a duplicate key after the write at `position`."""

    def __init__(self, position: int) -> None:
        self.position = position
        self.failed = False

    def __call__(self, send: Send, commit: Commit) -> bool:
        done, rest = commit.writes[: self.position + 1], commit.writes[self.position + 1 :]
        if len(done) <= self.position:
            return send(commit)
        self.failed = True
        # Duplicate a row of the table written last, in case the backend commits each table alone.
        model = next(w for w in [*done[::-1], *rest] if isinstance(w, Insert | Upsert) and w.values)
        twice = Insert(model.table, model.values[: len(model.table.columns)] * 2)
        try:
            send(Commit(commit.expected, commit.revision, commit.head, [*done, twice, *rest]))
        except DuplicateError:
            raise BackendError("the writer died") from None
        pytest.fail(f"{model.table.name} took two rows with one primary key")


def _assert_all_or_nothing(stores: Stores, write: Callable[[Store], object]) -> Store:
    """Fail `write` at each of its statements in turn, and then let it through."""
    setup = stores.open(Account, Transfer)
    for height in 3, 4:
        rows: list[Any] = [put("k", height), put("gone", height), transfer(0)]
        setup.apply_block(block(height), rows, cursor=Cursor("sync", str(height)))

    def everything(store: Store) -> list[object]:
        return [observe(store), list(store.events(Transfer)), list(store.bundles(Account))]

    before = everything(setup)
    probe = StorageProbe()
    for position in count():
        writer = stores.connect([Account, Transfer], wrap=probe.attach)
        probe.on_commit = fault = _FailingWrite(position)
        with suppress(BackendError):
            write(writer)
        if not fault.failed:
            break
        assert everything(setup) == everything(writer) == before, f"after write {position}"
        stores.close(writer)
    assert position > 1
    return setup


@case()
def a_block_that_dies_at_any_statement_leaves_nothing(stores: Stores) -> None:
    rows: list[Any] = [put("k", 5), remove("gone"), put("new", 5), transfer(0)]
    store = _assert_all_or_nothing(
        stores, lambda writer: writer.apply_block(block(5), rows, cursor=Cursor("sync", "5"))
    )
    assert amounts(store.scan(Account)) == [("k", 5), ("new", 5)]
    assert (store.read_cursor("sync"), len(feed(store))) == ("5", 3)


@case_keeping_all()
def a_revert_that_dies_at_any_statement_leaves_nothing(stores: Stores) -> None:
    store = _assert_all_or_nothing(stores, lambda w: w.revert_to(3, cursor=Cursor("sync", "back")))
    assert (store.tip(), current(store), store.read_cursor("sync")) == (3, 3, "back")


@case_keeping_all()
def a_range_that_dies_at_any_statement_leaves_nothing(stores: Stores) -> None:
    store = _assert_all_or_nothing(
        stores, lambda w: w.write_range(4, 6, [(block(5), [put("k", 5)])])
    )
    assert (store.tip(), amounts(store.scan(Account))) == (6, [("gone", 3), ("k", 5)])


@case_keeping_all()
def a_migration_that_dies_at_any_statement_adds_no_table(stores: Stores) -> None:
    count_up(stores.open(Account), [1])
    probe = StorageProbe()
    store = stores.connect([Account, Counter, Transfer], wrap=probe.attach)
    for position in count():
        probe.on_commit = fault = _FailingWrite(position)
        with suppress(BackendError):
            store.migrate()
        if not fault.failed:
            break
        assert set(stores.connect().entities) == {"account"}
    assert position > 1
    assert set(stores.connect().entities) == {"account", "counter", "transfer"}


@case_keeping_all(Account)
def no_block_is_applied_above_one_whose_commit_failed(store: Store, probe: StorageProbe) -> None:
    probe.on_commit = _FailingWrite(0)
    with pytest.raises(BackendError):
        count_up(store, [1])
    probe.on_commit = None
    with refused(store, BlockOrderError):
        count_up(store, [2])
    count_up(store, [1, 2])
    assert current(store) == 2


@case_keeping_all()
def a_prune_killed_half_way_leaves_no_read_of_partly_deleted_history(stores: Stores) -> None:
    probe = StorageProbe()
    store = stores.open(Account, retention=2, finality_depth=2, wrap=probe.attach)
    store.apply_blocks([(block(h), [put(name, h) for name in "abc"]) for h in range(1, 9)])
    reader = stores.open(Account)

    def die_after_one_commit(send: Send, commit: Commit) -> bool:
        send(commit)
        raise BackendError("the pruner died")

    probe.on_commit = die_after_one_commit
    for _ in range(20):
        with suppress(BackendError):
            store.prune(max_versions=4)
        for height in range(1, 9):
            try:
                assert amounts(reader.scan(Account, height)) == [(name, height) for name in "abc"]
            except BlockNotRetainedError:
                assert height < 6
        if probe.stored_rows("account") == 9:
            return
    pytest.fail("the prune never got to its end")


@case_keeping_all()
def a_read_is_right_or_refused_wherever_a_reorg_interrupts_it(stores: Stores) -> None:
    # The writer is blocking, because the hook that calls it may run on the event loop.
    with Stores(stores.backend, stores.mode, asynchronous=False) as blocking:
        writer = blocking.open(Account)
        count_up(writer, [9, 10])
        probe = StorageProbe()
        reader = stores.open(Account, wrap=probe.attach)
        countdown = 0

        def switch_to(branch: int) -> None:
            writer.revert_to(9)
            writer.apply_block(block(10, branch), [put("k", 10 - branch)])

        def reorganise() -> None:
            nonlocal countdown
            countdown -= 1
            if countdown == 0:
                switch_to(1)

        reads: list[Callable[[], object]] = [
            lambda: [reader.get_as_of(Account, "k", hash_of(10))],
            lambda: reader.list_as_of(Account, hash_of(10)).rows,
            lambda: list(reader.scan(Account, hash_of(10))),
            lambda: reader.at(hash_of(10)).get_many(Account, ["k"]),
        ]
        probe.before_read = reorganise
        for read in reads:
            for position in range(1, 20):
                switch_to(0)
                countdown = position
                try:
                    assert read() == [put("k", 10)]
                except NoSuchBlockError:
                    assert countdown <= 0, "a read was refused although no reorg interrupted it"
                if countdown > 0:
                    break
            assert countdown > 0, "the read never ran to its end without a reorg"
            assert position > 1, "no reorg interrupted the read"


def _lose_one_reply(probe: StorageProbe, *, delivered: bool) -> None:
    def lose(send: Send, commit: Commit) -> bool:
        probe.on_commit = None
        if delivered:
            send(commit)
        raise CommitUnknownError("the reply was lost")

    probe.on_commit = lose


@case_keeping_all()
def a_commit_whose_reply_is_lost_takes_effect_once_and_is_reported_done(stores: Stores) -> None:
    probe = StorageProbe()
    store = stores.open(Account, wrap=probe.attach)
    for height, delivered in enumerate([True, False, True]):
        _lose_one_reply(probe, delivered=delivered)
        store.apply_block(block(height), [put("k", height)])
    _lose_one_reply(probe, delivered=True)
    assert store.revert_to(1).blocks == 1
    count_up(store, [5])
    assert [version.lower for version in store.history(Account, "k")] == [0, 1, 5]
    assert len(feed(store)) == 5


@case_keeping_all()
def a_lost_reply_that_cannot_be_looked_up_is_reported_as_unknown(stores: Stores) -> None:
    probe = StorageProbe()
    store = stores.open(Account, wrap=probe.attach)

    def unreachable() -> None:
        raise BackendError("the server is unreachable")

    def lose_the_connection(send: Send, commit: Commit) -> bool:
        send(commit)
        probe.before_read = unreachable
        raise CommitUnknownError("the reply was lost")

    probe.on_commit = lose_the_connection
    with pytest.raises(CommitUnknownError):
        count_up(store, [1])
    assert len(feed(stores.open(Account))) == 1


def _write_until_killed(url: str, options: dict[str, Any]) -> None:
    with connect(url, [Account], **options) as store:
        for height in count():
            rows = [put(f"{index:02}", height) for index in range(50)]
            store.apply_block(block(height), rows, cursor=Cursor("sync", str(height)))


@heavy_case()
def a_killed_writer_leaves_rows_cursor_coverage_and_feed_at_one_block(stores: Stores) -> None:
    store = stores.open(Account)
    if not store.capabilities.durable:
        pytest.skip("this store lives in one process")
    writer = multiprocessing.get_context("spawn").Process(
        target=_write_until_killed, args=(stores.backend.url, stores.backend.portable_options)
    )
    writer.start()
    try:
        while (store.tip() or 0) < 5:
            writer.join(0.01)
            assert writer.is_alive()
    finally:
        writer.kill()
        writer.join()
    store = stores.reopen(store, Account)
    # A server may still be finishing the killed writer's last commit. This write waits for it.
    store.write_cursor(Cursor("survivor", ""))
    tip = store.tip()
    assert tip is not None
    assert [row.amount for row in store.scan(Account)] == [tip] * 50
    assert (store.read_cursor("sync"), len(feed(store))) == (str(tip), tip + 1)
    assert covered(store) == ([(0, tip)], [], tip)
