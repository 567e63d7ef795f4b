"""A SQLite file, through the standard library's driver."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from threading import get_ident
from typing import TYPE_CHECKING, Any, TypeVar

from sqlalchemy import Engine, make_url
from sqlalchemy.exc import ArgumentError

from state_store.errors import BackendError, ClosedError, ConfigurationError, NotMigratedError
from state_store.options import BatchBounds, Options
from state_store.sql.statements import ROWS, Statement, Statements
from state_store.sql.storage import Driver, SqlStorage
from state_store.storage import Column, Seeker, Storage, StoredKey, StoredRow, Table
from state_store.storage.retry import Backoff
from state_store_sqlite.connections import Connection, close_connections
from state_store_sqlite.dialect import SQLITE, known_error
from state_store_sqlite.file_checks import FileChecks
from state_store_sqlite.pool import Pool
from state_store_sqlite.statistics import ignore_statistics

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

T = TypeVar("T")

_PRAGMAS = """
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA wal_autocheckpoint = 8000;
PRAGMA temp_store = MEMORY;
PRAGMA journal_size_limit = 67108864;
"""
#: SQLite's own wait for a lock slows to one try in 100 ms, and a busy writer then always wins.
#: So SQLite waits only this long, and the driver tries again after a short pause.
_BUSY_SECONDS = 0.003
_RETRY_SECONDS = 0.0007
#: A commit writes out every page that it touches, so a few large commits beat many small ones.
_BOUNDS = BatchBounds(statements=4000)
_MAX_VARIABLES = 32_000
_OLDEST_SQLITE = (3, 35)


class LocalDriver(Driver):
    name = "sqlite"
    local = True

    def __init__(self, path: Path, options: Options) -> None:
        self.path = path
        self.batch = options.batch or _BOUNDS
        self._options = options
        self._pool = Pool(self._open_connection)
        self._closed = False

    def read(self, statements: Sequence[Statement]) -> list[list[StoredRow]]:
        return self._retrying(self._read, statements)

    def write(self, replace_head: Statement | None, statements: Sequence[Statement]) -> bool:
        return self._retrying(self._write, replace_head, statements)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        transaction: Iterator[None] = iter(())

        def begin() -> None:
            nonlocal transaction
            next(transaction := self._transaction())

        try:
            self._retrying(begin)
            yield
        finally:
            next(transaction, None)

    def close(self) -> None:
        self._closed = True
        close_connections(self._pool)

    def seeker(self, sql: Callable[[], str], table: Table) -> Seeker:
        text, pool, several = sql(), self._pool, table.width > 1
        large, small, binary = pool.large, pool.small, _binary(table.columns[:1])

        def seek(key: StoredKey, height: int) -> StoredRow | None:
            # This inlines `Pool.for_reading` for speed, but gives up if no connection is idle.
            args = (*key, height) if several else (bytearray(key) if binary else key, height)
            try:
                stack = None if get_ident() == pool.writing_thread else large or small
                connection: Any = pool.writer if stack is None else stack.pop()
                with connection.lock:
                    row: StoredRow | None = connection.cursor.execute(text, args).fetchone()
            except (IndexError, sqlite3.Error):
                return None
            if stack is not None:
                stack.append(connection)
            return row

        return seek

    def size(self) -> int:
        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(self.read([Statement(size)])[0][0][0])

    def engine(self) -> Engine:
        from state_store_sqlite.engine import local_engine  # only the query tier needs it

        return local_engine(self._open_for_queries)

    def async_engine(self) -> AsyncEngine:
        from state_store_sqlite.engine import local_async_engine

        return local_async_engine(self._open_for_queries)

    def _open_for_queries(self) -> Connection:
        return Connection(self._pool, lambda: self._connect("ro", self._options.timeout))

    def _connect(self, mode: str, timeout: float = _BUSY_SECONDS) -> sqlite3.Connection:
        if self._closed:
            raise ClosedError("this handle is closed; connect again")
        if mode != "rwc" and not self.path.exists():
            raise NotMigratedError(
                f"there is no file {self.path}; check the path, or call migrate()"
            )
        if self.path.is_dir():
            raise BackendError(f"{self.path} is a folder; name a file in it")
        return sqlite3.connect(
            f"{self.path.as_uri()}?mode={mode}",
            uri=True,
            timeout=timeout,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=1024,
        )

    def _open_connection(self, cache_kib: int, create: bool) -> Connection:
        mode = "ro" if self._options.read_only else "rwc" if create else "rw"
        connection = Connection(self._pool, lambda: self._connect(mode))
        with connection.lock:
            connection.cursor.executescript(f"{_PRAGMAS} PRAGMA cache_size = -{cache_kib}")
            connection.files = FileChecks(self.path)
            connection.files.check_whole(
                connection.cursor.execute("PRAGMA page_size").fetchall()[0][0]
            )
        return connection

    def _begin(self, connection: Connection) -> None:
        self._pool.writing_thread = get_ident()
        connection.cursor.execute("BEGIN IMMEDIATE")
        ((version,),) = connection.cursor.execute("PRAGMA schema_version").fetchall()
        if version != connection.schema_version:
            ignore_statistics(connection.cursor)
            connection.schema_version = version

    def _transaction(self) -> Iterator[None]:
        """Holds the writer's connection, in a write transaction, between its two steps."""
        connection = self._pool.for_writing()
        with connection.lock:
            try:
                self._begin(connection)
                yield
            finally:
                if not connection.closed:
                    connection.raw.rollback()

    def _read(self, statements: Sequence[Statement]) -> list[list[StoredRow]]:
        connection, stack = self._pool.for_reading()
        with connection.lock:
            cursor = connection.cursor
            connection.files.check_database()
            if len(statements) == 1 or connection.raw.in_transaction:
                found = [self._run(cursor, statement) for statement in statements]
            else:
                try:
                    cursor.execute("BEGIN")
                    found = [self._run(cursor, statement) for statement in statements]
                finally:
                    connection.raw.rollback()
        if stack is not None:
            stack.append(connection)
        return found

    def _write(self, replace_head: Statement | None, statements: Sequence[Statement]) -> bool:
        connection = self._pool.for_writing(create=replace_head is None)
        with connection.lock:
            cursor = connection.cursor
            try:
                if not connection.raw.in_transaction:
                    if replace_head is None:
                        _use_wal(cursor)
                    self._begin(connection)
                if (
                    replace_head
                    and not cursor.execute(replace_head.sql, replace_head.args).rowcount
                ):
                    return False
                for statement in statements:
                    if statement.sql.lstrip().startswith(("CREATE", "DROP")):
                        _run_on_disk(cursor, statement.sql)
                    else:
                        self._run(cursor, statement)
                connection.files.check_all()
                cursor.execute("COMMIT")
                return True
            finally:
                connection.raw.rollback()

    def _run(self, cursor: sqlite3.Cursor, statement: Statement) -> list[StoredRow]:
        sql, args, rows, width = (
            statement.sql,
            statement.args,
            statement.rows,
            len(statement.columns),
        )
        if not width:
            return cursor.execute(sql, args).fetchall()
        found: list[StoredRow] = []
        start, left = 0, len(rows) // width
        most = min(self.batch.rows_per_statement, _MAX_VARIABLES // width)
        binary = _binary(statement.columns) if left > 16 else ()
        while left:
            # Large row counts are powers of two, so that prepared statements get reused.
            count = min(most, left if left <= 16 else 1 << left.bit_length() - 1)
            values = list(rows[start : (start := start + count * width)])
            for n in binary:
                values[n::width] = map(bytearray, values[n::width])
            found += cursor.execute(_with_rows(sql, width, count), [*values, *args]).fetchall()
            left -= count
        return found

    def _retrying(self, work: Callable[..., T], *args: Any) -> T:
        """Do work, waiting out other writers, and turn the driver's errors into the store's."""
        backoff = None
        while True:
            try:
                return work(*args)
            except sqlite3.Error as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                backoff = backoff or Backoff(self._options.timeout, _RETRY_SECONDS, _RETRY_SECONDS)
                forked = "closed database" in str(error) and not self._closed
                if not (forked or code == sqlite3.SQLITE_BUSY) or not backoff.wait():
                    raise self._translate(error, code) from None

    def _translate(self, error: sqlite3.Error, code: int) -> Exception:
        if self._closed:
            return ClosedError("this handle is closed; connect again")
        advice = _ADVICE.get(code, "")
        return known_error(str(error), str(self.path)) or BackendError(
            f"{self.path}: {error}{advice and '; '}{advice}", retryable=code in _TRANSIENT
        )


_TRANSIENT = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR}
_ADVICE = {
    sqlite3.SQLITE_BUSY: "another process has held it for longer than the timeout",
    sqlite3.SQLITE_FULL: "nothing was written, so free some space and try again",
    sqlite3.SQLITE_IOERR: "check the disk and its free space",
    sqlite3.SQLITE_READONLY: "check the permissions of the file and of its folder",
    sqlite3.SQLITE_CANTOPEN: "check that its folder exists, and the permissions",
    sqlite3.SQLITE_NOTADB: "check the path",
    sqlite3.SQLITE_CORRUPT: "the file is damaged or cut short, so restore a copy",
}


def _use_wal(cursor: sqlite3.Cursor) -> None:
    if cursor.execute("PRAGMA page_count").fetchall() == [(0,)]:
        # Or a kill in the switch would leave a journal, which read-only handles cannot roll back.
        cursor.execute("PRAGMA journal_mode = MEMORY").fetchall()
    cursor.execute("PRAGMA journal_mode = WAL").fetchall()


def _run_on_disk(cursor: sqlite3.Cursor, sql: str) -> None:
    """Run a statement whose scratch data, such as the sort for an index, grows with its table."""
    cursor.execute("PRAGMA temp_store = FILE")
    try:
        cursor.execute(sql)
    finally:
        cursor.execute("PRAGMA temp_store = MEMORY")


def _binary(columns: Sequence[Column]) -> list[int]:
    """The columns to bind as `bytearray`: `sqlite3` looks for an adapter for each `bytes`."""
    return [n for n, it in enumerate(columns) if it.type.stored is bytes and not it.nullable]


@lru_cache(maxsize=2048)
def _with_rows(sql: str, width: int, count: int) -> str:
    row = f"({','.join('?' * width)})"
    return sql.replace(ROWS, f"VALUES {','.join([row] * count)}")


def _path_of(url: str) -> Path:
    name: str | None = url
    if url.lower().startswith("sqlite:"):
        try:
            parsed = make_url(url)
        except (ArgumentError, ValueError):
            parsed = None
        if parsed is None or parsed.host or parsed.query:
            raise ConfigurationError(
                "a SQLite URL is sqlite:///relative/path or sqlite:////absolute/path, and no more"
            )
        name = parsed.database
    if not name or name == ":memory:" or "\0" in name:
        raise ConfigurationError("a SQLite store needs a file; for one in memory, use memory://")
    return Path(os.path.expanduser(name)).absolute()


def open_storage(url: str, options: Options) -> Storage:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise ConfigurationError(f"SQLite {sqlite3.sqlite_version} is too old; 3.35 is the oldest")
    return SqlStorage(
        LocalDriver(_path_of(url), options), Statements.shared(SQLITE, options.namespace)
    )
