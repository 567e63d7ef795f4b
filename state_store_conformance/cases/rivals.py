"""Several handles, threads and processes on one store."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import suppress
from threading import Barrier
from typing import Any

import pytest

from state_store import (
    BlockOrderError,
    Cursor,
    NoSuchBlockError,
    Store,
    WriterConflictError,
    connect,
)
from state_store_conformance.checks import amount_of, current, feed, refused
from state_store_conformance.stores import Stores
from state_store_conformance.tables import (
    Account,
    Label,
    Price,
    block,
    count_up,
    credit,
    hash_of,
    put,
    time_of,
)
from state_store_conformance.variants import case, case_keeping_all, heavy_case


def _shift(store: Store, height: int) -> None:
    """Apply a block that moves an amount between two accounts, which always total 1000."""
    store.apply_block(block(height), [put("a", 1000 - height), put("z", height)])


@case()
def the_second_of_two_writers_is_refused_and_writes_nothing(stores: Stores) -> None:
    first = stores.open(Account)
    first.apply_block(block(10), [put("k", 100)])
    second = stores.open(Account)
    assert current(first) == current(second) == 100
    first.apply_block(block(11), [put("k", 110)])
    with refused(second, WriterConflictError):
        second.apply_block(block(12), [put("k", 105)], cursor=Cursor("sync", "12"))
    with refused(second, WriterConflictError):
        second.revert_to(10)
    successor = stores.reopen(second, Account)
    successor.process([(block(12), 5)], credit)
    assert current(successor) == 115


@case()
def a_writer_notices_a_rival_that_left_the_tip_at_the_same_height(stores: Stores) -> None:
    writer = stores.open(Account)
    count_up(writer, [1, 2])
    rival = stores.open(Account)
    rival.revert_to(1)
    rival.apply_block(block(2, branch=1))
    with refused(writer, WriterConflictError):
        writer.apply_block(block(3))


@case_keeping_all()
def a_range_that_raises_the_tip_stops_another_writer(stores: Stores) -> None:
    writer = stores.open(Account)
    count_up(writer, [1])
    stores.open(Account).write_range(2, 5, [])
    with refused(writer, WriterConflictError):
        writer.apply_block(block(6))


@case()
def work_that_leaves_the_tip_alone_does_not_stop_the_writer(stores: Stores) -> None:
    writer = stores.open(Account)
    count_up(writer, [1, 2, 20])
    other = stores.open(Account, Label, Price)
    other.write_block(block(19), [put("j", 19)])
    other.record_blocks([block(18)])
    other.upsert_rows([Label(name="a", text="a")])
    other.upsert_time_rows(Price, {"eth": 1.0}, time_of(1))
    other.write_cursor(Cursor("other", "x"))
    other.prune()
    writer.apply_block(block(21), [put("j", 21)])
    writer.revert_to(20)
    assert (current(writer, "j"), current(writer, "k")) == (19, 20)


@case_keeping_all()
def exactly_one_of_several_racing_writers_wins(stores: Stores) -> None:
    count_up(stores.open(Account), [0])
    handles = [stores.open(Account) for _ in range(4)]
    start = Barrier(len(handles))

    def race(height: int) -> list[int]:
        start.wait(20)
        with suppress(WriterConflictError, BlockOrderError):
            count_up(handles[height - 1], [height])
            return [height]
        return []

    with ThreadPoolExecutor(len(handles)) as pool:
        winners = [height for won in pool.map(race, range(1, 5)) for height in won]
    assert winners == [handles[0].tip()] == [current(handles[0])]


@case_keeping_all()
def concurrent_ranges_all_land(stores: Stores) -> None:
    shared = stores.open(Account)
    handles = [shared, shared, stores.open(Account), stores.open(Account)]

    def backfill(lane: int) -> None:
        for height in reversed(range(lane, 16, 4)):
            handles[lane].write_block(block(height), [put("k", height)])

    with ThreadPoolExecutor(len(handles)) as pool:
        list(pool.map(backfill, range(4)))
    assert [amount_of(shared.get_as_of(Account, "k", h)) for h in range(16)] == list(range(16))
    assert len(feed(shared)) == 16


@case_keeping_all(Account)
def readers_that_share_the_writers_handle_never_see_half_a_block(store: Store) -> None:
    _shift(store, 0)

    def write() -> None:
        for height in range(1, 30):
            _shift(store, height)

    totals: set[int] = set()
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        while not totals or not writing.done():
            view = store.at()
            for rows in (
                [view.get(Account, "a"), view.get(Account, "z")],
                store.get_many(Account, ["a", "z"]),
                store.list_current(Account).rows,
                store.scan(Account),
            ):
                totals.add(sum(row.amount for row in rows if row))
    writing.result()
    assert totals == {1000}


@case_keeping_all(Account)
def a_long_scan_keeps_to_one_block_and_one_branch(store: Store) -> None:
    store.apply_block(block(0), [put(f"m{index:05}", 0) for index in range(2500)])
    _shift(store, 1)
    rows = iter(store.scan(Account))
    first = next(rows)
    _shift(store, 2)
    assert first.amount + sum(row.amount for row in rows) == 1000
    rows = iter(store.scan(Account))
    first = next(rows)
    store.revert_to(1)
    store.apply_block(block(2, branch=1), [put("a", 500), put("z", 500)])
    with suppress(NoSuchBlockError):
        assert first.amount + sum(row.amount for row in rows) == 1000


@case_keeping_all()
def a_read_by_hash_that_races_reorgs_is_right_or_refused(stores: Stores) -> None:
    writer, reader = stores.open(Account), stores.open(Account)
    count_up(writer, [9, 10])

    def reorganise() -> None:
        for turn in range(1, 21):
            writer.revert_to(9)
            writer.apply_block(block(10, branch=turn % 2), [put("k", -1 if turn % 2 else 10)])

    answers = set()
    with ThreadPoolExecutor(1) as pool:
        reorganising = pool.submit(reorganise)
        while not reorganising.done():
            with suppress(NoSuchBlockError):
                answers.add(amount_of(reader.get_as_of(Account, "k", hash_of(10))))
    reorganising.result()
    answers.add(amount_of(reader.get_as_of(Account, "k", hash_of(10))))
    assert answers == {10}


def _follow(url: str, options: dict[str, Any]) -> tuple[list[int], set[int]]:
    """Read each block that the feed tells of, while a scan stays open, until the last one."""
    heard, totals = [], set()
    with connect(url, [Account], **options) as store:
        held = iter(store.scan(Account))
        next(held)
        store.write_cursor(Cursor("reader", "ready"))
        item: Any
        for item in store.subscribe(after=0, timeout=60):
            heard.append(item.last)
            totals.add(store.at(item.last).sum(Account, "amount"))
            if item.last == 40:
                break
    return heard, totals


@heavy_case()
def a_reader_in_another_process_hears_every_block_and_never_fails_the_writer(
    stores: Stores,
) -> None:
    store = stores.open(Account)
    if not store.capabilities.durable:
        pytest.skip("this store lives in one process")
    _shift(store, 0)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        following = pool.submit(_follow, stores.backend.url, stores.backend.portable_options)
        while store.read_cursor("reader") is None and not following.done():
            wait([following], timeout=0.02)
        for height in range(1, 41):
            _shift(store, height)
    assert following.result() == (list(range(41)), {1000})
