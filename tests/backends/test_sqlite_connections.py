"""A SQLite store's connections: their memory, and what a fork or a close does to a query."""

import json
import multiprocessing
import signal
import sqlite3
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import sqlalchemy as sa

from state_store import Block, ClosedError, Entity, FormatVersionError, Key, UInt256, connect
from tests.support.sqlite_trace import Wire, raw

ROWS = 1000
PATIENCE = 30
#: Calls `started` once, and then counts for ever.
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT started() UNION ALL SELECT i + 1 FROM n) "
ENDLESS += "SELECT count(*) FROM n"


class Note(Entity):
    id: Key[int]
    amount: UInt256
    text: str = ""


@pytest.fixture
def wire(monkeypatch):
    return Wire(monkeypatch)


@pytest.fixture
def store(wire, path):
    with connect(path, [Note]) as store:
        store.migrate()
        store.apply_block(Block(1), [Note(id=n, amount=n) for n in range(ROWS)])
        yield store


def fork():
    child = multiprocessing.get_context("fork").Process(target=int)
    child.start()
    child.join()


def run_with(store, sql, started):
    """Run SQL in which `started()` calls back."""
    with store.engine.connect() as connection:
        connection.connection.create_function("started", 0, lambda: started() or 0)
        return connection.scalar(sa.text(sql))


def caches_in_kib(wire):
    """The page cache that each open connection may fill."""
    sizes = []
    for connection in wire.connections:
        with suppress(sqlite3.ProgrammingError):  # it is closed
            sizes.append(-connection.execute("PRAGMA cache_size").fetchone()[0])
    return sizes


def test_a_result_and_its_connection_outlive_a_fork(store):
    table = store.table(Note)
    with store.engine.connect() as connection:
        result = connection.execute(sa.select(table.c.amount).order_by(table.c.id)).scalars()
        first = result.fetchmany(10)
        fork()
        assert first + result.all() == list(range(ROWS))
        assert connection.scalar(sa.select(sa.func.sum(table.c.amount))) == sum(range(ROWS))


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_fork_waits_for_a_running_query(store):
    running, forked = threading.Event(), threading.Event()

    def started():
        running.set()
        return forked.wait(0.2)

    with ThreadPoolExecutor(1) as thread:
        saw_the_fork = thread.submit(run_with, store, "SELECT started()", started)
        assert running.wait(PATIENCE)
        fork()
        forked.set()
        assert saw_the_fork.result() == 0


def test_closing_stops_a_query_that_another_thread_is_running(store):
    running = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        query = thread.submit(run_with, store, ENDLESS, running.set)
        assert running.wait(PATIENCE)
        store.close()
        with pytest.raises(ClosedError):
            query.result()


def test_a_signal_handler_can_close_the_store_in_the_middle_of_a_query(store, wire):
    before = signal.signal(signal.SIGUSR1, lambda *_: store.close())
    try:
        with pytest.raises(ClosedError):
            run_with(store, ENDLESS, lambda: signal.raise_signal(signal.SIGUSR1))
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert caches_in_kib(wire) == []


@pytest.mark.parametrize("begun", [False, True])
def test_an_unfinished_result_does_not_keep_the_log_from_being_emptied(store, path, begun):
    with store.engine.connect() as connection, raw(path) as db:
        if begun:
            connection.exec_driver_sql("BEGIN")
        result = connection.execute(sa.select(store.table(Note)))
        assert result.fetchone()
        store.apply_block(Block(2), [Note(id=0, amount=1)])
        assert db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone() == (0, 0, 0)


def test_a_large_result_waits_on_disk_and_comes_back_whole(store):
    table, text = store.table(Note), "x" * 40_000
    select = sa.select(table.c.id, sa.literal(text)).order_by(table.c.id)
    with store.engine.connect() as connection:
        tracemalloc.start()
        try:
            ids = [id for id, found in connection.execute(select) if found == text]
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert ids == list(range(ROWS))
    assert peak < ROWS * len(text) * 0.75


def test_queries_refuse_a_store_that_has_moved_to_a_newer_format(store, path):
    assert len(store.query_current(Note)) == ROWS
    with raw(path) as db:
        head = json.loads(db.execute("SELECT head FROM state___head").fetchone()[0])
        head["format"] += 1
        db.execute("UPDATE state___head SET revision = revision + 1, head = ?", [json.dumps(head)])
    with pytest.raises(FormatVersionError):
        store.query_current(Note)


def test_threads_that_take_turns_share_a_connection(store, wire):
    turn, all_have_read = threading.Lock(), threading.Barrier(40, timeout=PATIENCE)

    def read(id):
        with turn:
            found = store.get_current(Note, id), store.tip()
        all_have_read.wait()
        return found

    with ThreadPoolExecutor(40) as threads:
        found = list(threads.map(read, range(40)))
        assert len(caches_in_kib(wire)) == 2  # and the writer has its own
    assert found == [(Note(id=id, amount=id), 1) for id in range(40)]


def test_reads_never_wait_for_each_other_and_few_have_a_large_cache(store, wire):
    all_are_reading = threading.Barrier(40, timeout=PATIENCE)

    class Meeting(list):
        def append(self, statement):
            if statement[0].startswith("SELECT"):
                all_are_reading.wait()

    with ThreadPoolExecutor(40) as threads:
        wire.heard = Meeting()
        assert list(threads.map(lambda _: store.tip(), range(40))) == [1] * 40
        wire.heard = None
        caches = caches_in_kib(wire)
    assert len(caches) < 20
    assert sum(caches) < 4 * max(caches)


def test_only_a_change_of_schema_keeps_its_scratch_data_on_disk(wire, path):
    on_disk, in_memory, places = 1, 2, {}

    class Asking(list):
        def append(self, statement):
            (place,) = wire.connections[-1].execute("PRAGMA temp_store").fetchone()
            places.setdefault(statement[0].split()[0], set()).add(place)

    with connect(path, [Note]) as store:
        store.migrate()
        wire.heard = Asking()
        store.drop()
        store.migrate()
        store.apply_block(Block(1), [Note(id=0, amount=0)])
    assert places["CREATE"] == places["DROP"] == {on_disk}
    assert places["INSERT"] == {in_memory}
