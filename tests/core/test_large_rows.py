"""Whatever reads a whole table holds a bounded number of bytes, however large its values are."""

import asyncio
import tracemalloc
from collections import deque
from datetime import timedelta

import pytest

from state_store import Block, Entity, Event, Key, Record, Series, connect, connect_async
from state_store.cli import output
from state_store_conformance.probe import StorageProbe
from tests.support.sample_store import NOON

MB = 2**20
#: Small rows come first, so that a page which grows while all goes well would be caught out.
SMALL, LARGE = 1200, 200


class Code(Entity):
    id: Key[int]
    data: bytes


class Changing(Entity):
    id: Key[int]
    data: bytes


class Trace(Event):
    id: Key[int]
    data: bytes


class Image(Record):
    id: Key[int]
    data: bytes


class Book(Series):
    id: Key[int]
    value: bytes


def data(n):
    return bytes(1 if n < SMALL else MB)


ALL = range(SMALL + LARGE)
WRITES = {
    Code: lambda store: store.apply_blocks((Block(n), [Code(id=n, data=data(n))]) for n in ALL),
    Changing: lambda store: store.apply_blocks(
        (Block(n), [Changing(id=0, data=data(n))]) for n in ALL
    ),
    Trace: lambda store: store.apply_blocks((Block(n), [Trace(id=0, data=data(n))]) for n in ALL),
    Image: lambda store: store.upsert_rows(Image(id=n, data=data(n)) for n in ALL),
    Book: lambda store: store.upsert_rows(
        Book(id=0, time_at=NOON + timedelta(minutes=n), value=data(n)) for n in ALL
    ),
}


def count(items):
    return deque(enumerate(items, 1), maxlen=1)[0][0]


def peak(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1] / MB
    finally:
        tracemalloc.stop()


async def scan_async(path):
    async with connect_async(path, [Code]) as store:
        return sum([1 async for _ in store.scan(Code)])


READS = {
    Code: [
        lambda store, path: count(store.scan(Code)),
        lambda store, path: count(store.diff(Code, 0, ALL[-1])) + 1,
        lambda store, path: asyncio.run(scan_async(path)),
        lambda store, path: len(ALL) + len(store.verify()),
    ],
    Changing: [lambda store, path: count(store.history(Changing, 0))],
    Trace: [
        lambda store, path: count(store.events(Trace)),
        lambda store, path: count(store.scan(Trace)),
    ],
    Image: [lambda store, path: count(store.scan(Image))],
    Book: [lambda store, path: count(store.series(Book, 0, NOON, NOON + timedelta(days=1)))],
}


@pytest.mark.parametrize("table", WRITES, ids=lambda table: table.__name__)
def test_a_table_of_large_rows_is_read_a_few_at_a_time(path, table):
    with connect(path, [table]) as writer:
        writer.migrate()
        with connect(path, [table]) as store:
            WRITES[table](writer)
            for read in READS[table]:
                rows, megabytes = peak(lambda: read(store, path))  # noqa: B023
                assert (rows, megabytes < 140) == (len(ALL), True), megabytes


def test_a_copy_holds_only_some_of_the_newest_blocks_if_they_are_large(path, tmp_path):
    with connect(path, [Code]) as store:
        store.migrate()
        store.apply_blocks(
            (Block(n), [Code(id=6 * n + k, data=bytes(MB)) for k in range(6)]) for n in range(64)
        )
        assert peak(lambda: store.copy_to(tmp_path / "copy.db"))[1] < 250
    probe = StorageProbe()
    with connect(tmp_path / "copy.db", [Code], wrap=probe.attach) as copy:
        assert copy.at().count(Code) == 384
        assert probe.work(lambda: next(copy.scan(Code)))[0] == 32


def test_a_few_large_rows_leave_pages_as_long_as_ever():
    probe = StorageProbe()
    with connect("memory://", [Code], wrap=probe.attach) as store:
        store.migrate()
        store.apply_block(Block(1), [Code(id=n, data=data(n)) for n in range(SMALL + 5)])
        assert probe.work(lambda: next(store.scan(Code)))[0] == 1000


def test_the_command_prints_large_rows_a_few_at_a_time(monkeypatch):
    written = []
    monkeypatch.setattr(output, "write", lambda text, end="": written.append(len(text) // MB))
    output.write_json_array("x" * MB for _ in range(20))
    assert written == [4, 4, 4, 4, 4, 0]
