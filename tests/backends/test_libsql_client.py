"""`libsql-client`: ours over a WebSocket, and the caller's own."""

import asyncio
import math
import multiprocessing
import sqlite3
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
import sqlalchemy as sa

libsql_client = pytest.importorskip("libsql_client")

from state_store import (  # noqa: E402
    BackendError,
    BatchBounds,
    Block,
    ClosedError,
    CommitTooLargeError,
    CommitUnknownError,
    ConfigurationError,
    WriterConflictError,
    connect,
    connect_async,
    declare,
)
from state_store_conformance import Backend, variants  # noqa: E402
from tests.backends.test_libsql import TABLES, TOKEN, Cell, Count, Note, floats  # noqa: E402
from tests.support.servers.hrana import Hrana  # noqa: E402
from tests.support.servers.turso import Front, Turso  # noqa: E402


@pytest.fixture
def front():
    with Turso() as turso, Front(turso) as front:
        yield front


@pytest.fixture
def hrana(front):
    with Hrana(front) as hrana:
        yield hrana


@pytest.mark.parametrize(
    "variant",
    [
        variant
        for variant in variants()
        if variant.topic in ("reverts", "rivals", "references", "values")
        and str(variant).endswith("blocking-keep_all")
        and "seventy_thousand" not in variant.sentence
    ],
    ids=str,
)
def test_a_websocket_passes_the_cases_on_values_and_rivals(hrana, variant):
    variant.run(Backend(hrana.url))


def test_a_websocket_carries_the_token_and_no_error_repeats_it(front):
    with Hrana(front, TOKEN) as hrana:
        with connect(f"{hrana.url}?authToken={TOKEN}", TABLES) as store:
            store.migrate()
        wrong = TOKEN[::-1]
        with pytest.raises(BackendError, match="check the auth token") as caught:
            connect(hrana.url, auth_token=wrong)
    assert wrong not in "".join(traceback.format_exception(caught.value))


def test_a_websocket_reads_more_than_one_message_holds_but_cannot_commit_it(hrana):
    with connect(hrana.url, TABLES, batch=BatchBounds()) as store:
        store.migrate()
        rows = [Cell(x=x, y=0, text="t" * 2**20) for x in range(5)]
        for n, row in enumerate(rows):
            store.apply_block(Block(n), [row])
        assert list(store.scan(Cell)) == rows
        with pytest.raises((CommitTooLargeError, CommitUnknownError)):
            store.apply_block(Block(9), rows)
        assert store.tip() == 4


def test_closing_ends_the_thread_and_forgetting_to_does_not_hang_the_exit(hrana):
    with connect(hrana.url, TABLES) as store:
        store.migrate()
        (thread,) = (it for it in threading.enumerate() if it.name == "state-store-libsql")
    thread.join(30)
    assert not thread.is_alive()
    program = f"import state_store; store = state_store.connect({hrana.url!r}); print(store.tip())"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"None\n", b"")


@pytest.mark.parametrize("over", ["file", "websocket"])
def test_a_blocking_client_is_used_and_left_open(request, path, over):
    url = path.as_uri() if over == "file" else request.getfixturevalue("hrana").url[7:]
    rows = [Cell(x=x, y=0, real=real) for x, real in enumerate([*floats(), -math.inf])]
    with libsql_client.create_client_sync(url) as client:
        with connect("libsql://", TABLES, client=client) as store:
            store.migrate()
            store.apply_block(Block(1), rows)
            assert list(store.scan(Cell)) == rows
        assert client.batch(["SELECT count(*) FROM state__cell"])[0][0][0] == len(rows)
    with pytest.raises(BackendError, match="closed"):
        connect("libsql://", client=client)


def test_an_async_client_works_on_its_own_loop_and_refuses_to_block_it(hrana):
    async def main():
        async with libsql_client.create_client(hrana.url.removeprefix("libsql+")) as client:
            async with connect_async("libsql://", TABLES, client=client) as store:
                await store.migrate()
                await store.apply_block(Block(1), [Count(rowid=1, value=2)])
                assert (await store.get_current(Count, 1)).value == 2
            assert not client.closed
            with pytest.raises(ConfigurationError, match="connect_async"):
                connect("libsql://", client=client)

    asyncio.run(main())


def test_a_client_that_stalls_times_out():
    released = threading.Event()

    class Stalled:
        closed = False

        def batch(self, statements):
            released.wait()

    with pytest.raises(BackendError, match="timed out"):
        connect("libsql://", client=Stalled(), timeout=0.05)
    released.set()


def test_a_client_goes_on_with_a_file_that_the_local_backend_made(path):
    with connect(path, TABLES) as local:
        local.migrate()
        local.apply_block(Block(1), [Count(rowid=1, value=1)])
        with connect("libsql://", TABLES, client=libsql_client.create_client(path.as_uri())) as it:
            it.apply_blocks((Block(n), [Count(rowid=1, value=n)]) for n in (2, 3))
            it.revert_to(2)
        assert [version.row.value for version in local.history(Count, 1)] == [1, 2]
        with pytest.raises(WriterConflictError):
            local.apply_block(Block(3))


def on_connect(monkeypatch, prepare):
    """Call `prepare` with each connection that a `file:` client opens."""
    open_file = sqlite3.connect

    def open_and_prepare(*args, **keywords):
        prepare(connection := open_file(*args, **keywords))
        return connection

    monkeypatch.setattr(sqlite3, "connect", open_and_prepare)


@pytest.mark.parametrize("made_by", ["libsql", "sqlite"])
@pytest.mark.parametrize("key", [(bytes,), (int,), (int, str), (bytes, int)], ids=str)
def test_sqlites_engine_does_no_work_that_grows_with_the_table(path, monkeypatch, made_by, key):
    fields = {f"k{n}": kind for n, kind in enumerate(key)}
    table = declare("item", id=list(fields), fields=fields | {"value": int})
    spell = {int: int, str: str, bytes: lambda n: n.to_bytes(20)}

    def rows(count, value):
        keys = ({name: spell[kind](n) for name, kind in fields.items()} for n in range(count))
        return [table(**it, value=value) for it in keys]

    options = {"retention": 3, "finality_depth": 2, "batch": BatchBounds()}
    remote = {"client": libsql_client.create_client(path.as_uri()), **options}
    first = (
        connect("libsql://", [table], **remote) if made_by == "libsql" else connect(path, [table])
    )
    with first:
        first.migrate()
        first.apply_block(Block(1), rows(5000, 1))
    with connect("libsql://", [table], **remote) as store:
        store.apply_blocks((Block(n), rows(50, n)) for n in range(2, 6))
        store.prune()
        hundreds = []
        on_connect(monkeypatch, lambda it: it.set_progress_handler(lambda: hundreds.append(1), 100))
        for count in 1, 5:
            store.apply_block(Block(store.tip() + 1), rows(count, 0))
        store.write_block(Block(6), rows(5, -1))
        store.revert_to(6)
        store.prune()
        assert store.list_current(table, limit=1).rows == rows(1, -1)
    # One pass over the table would take at least three steps for each of its rows.
    assert 0 < 100 * len(hundreds) < 3 * 5000


@pytest.mark.filterwarnings("ignore::state_store.OversizedBlockWarning")
def test_the_largest_row_that_is_let_through_fits_sqlds_limit(path, monkeypatch):
    on_connect(monkeypatch, lambda it: it.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 5_000_000))
    with connect("libsql://", [Note], client=libsql_client.create_client(path.as_uri())) as store:
        store.migrate()
        for size in range(2_000_000, 1_999_900, -1):
            row = Note(id=2**62, title="t" * 3_000_000, body="b" * size)
            try:
                store.apply_block(Block(2**61), [row])
                break
            except CommitTooLargeError as error:
                assert "5,000,000" in str(error)
        store.apply_block(Block(2**61 + 1), [Note(id=row.id)])  # the old row gains its upper height
        assert store.get_as_of(Note, row.id, 2**61) == row


@pytest.fixture(params=["http", "websocket", "file"])
def store(request, path):
    if request.param == "file":
        url, client = "libsql://", libsql_client.create_client(path.as_uri())
    else:
        server = request.getfixturevalue("front" if request.param == "http" else "hrana")
        url, client = server.url, None
    with connect(url, TABLES, client=client) as store:
        store.migrate()
        store.apply_block(Block(1), [Count(rowid=n, value=1) for n in range(3)])
        yield store


@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_unfinished_result_outlasts_a_fork_and_keeps_no_later_query_in_the_past(store):
    with store.engine.connect() as connection:
        result = connection.execute(sa.select(store.table(Count).c.value))
        assert result.fetchone() == (1,)
        child = multiprocessing.get_context("fork").Process(target=store.close)
        child.start()
        child.join()
        assert result.fetchone() == (1,)
    store.apply_block(Block(2), [Count(rowid=0, value=2)])
    assert store.query_current(Count)[0].value == store.query_as_of(Count, 2)[0].value == 2


def test_closing_a_handle_ends_the_queries_of_other_threads_with_a_typed_error(store):
    running = threading.Barrier(4)

    def query():
        store.query_current(Count)
        running.wait()
        while True:
            assert len(store.query_current(Count)) == 3

    with ThreadPoolExecutor(3) as pool:
        queries = [pool.submit(query) for _ in range(3)]
        running.wait(30)
        store.close()
        assert [type(it.exception()) for it in queries] == [ClosedError] * 3


def _apply_block_2(path):
    client = libsql_client.create_client(path.as_uri())
    with connect("libsql://", TABLES, client=client, timeout=5) as store:
        store.apply_block(Block(2))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("store", ["file"], indirect=True)
def test_a_child_forked_during_a_query_on_a_file_can_write_to_it(store, path):
    slow = sa.text(
        "WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 1000000) "
        "SELECT count(*) FROM state__count, up"
    )
    with store.engine.connect() as connection, ThreadPoolExecutor(1) as pool:
        query = pool.submit(connection.scalar, slow)
        # The file can be locked until the query has begun to read it.
        with closing(sqlite3.connect(path, timeout=0)) as probe, suppress(sqlite3.OperationalError):
            while not query.done():
                probe.executescript("BEGIN EXCLUSIVE; COMMIT")
                time.sleep(0.01)
        child = multiprocessing.get_context("fork").Process(target=_apply_block_2, args=[path])
        child.start()
        child.join()
        assert query.result() == 3_000_000
    assert store.tip() == 2


def test_a_client_is_refused_beside_an_address_and_so_is_something_else(path):
    with pytest.raises(ConfigurationError, match="its own address"):
        connect("libsql://127.0.0.1", client=libsql_client.create_client(path.as_uri()))
    with pytest.raises(ConfigurationError, match="libsql_client"):
        connect("libsql://", client="file:state.db")
