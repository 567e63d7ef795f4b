"""A SQLite file, through the standard library's driver."""

from __future__ import annotations

import io
import os
import sqlite3
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from pathlib import Path
from threading import get_ident
from typing import Any, TypeVar

from sqlalchemy import Engine, make_url
from sqlalchemy.exc import ArgumentError

from state_store.errors import BackendError, ClosedError, ConfigurationError, NotMigratedError
from state_store.options import BatchBounds, Options
from state_store.sql.statements import ROWS, Statement, Statements
from state_store.sql.storage import Driver, SqlStorage
from state_store.storage import Column, Seeker, Storage, StoredKey, StoredRow, Table
from state_store_sqlite.dialect import SQLITE, known_error
from state_store_sqlite.files import Files
from state_store_sqlite.links import Link, close_links
from state_store_sqlite.pool import Pool
from state_store_sqlite.statistics import ignore_statistics

T = TypeVar("T")

_PRAGMAS = """
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA wal_autocheckpoint = 8000;
PRAGMA temp_store = MEMORY;
PRAGMA journal_size_limit = 67108864;
"""
#: SQLite's own wait backs off to 100 ms, which a busy rival starves. This one is asked again.
_BUSY_SECONDS = 0.003
#: A commit writes out every page that it touches, all over a large table, so few are best.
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
        self._pool = Pool(self._open_link)
        self._closed = False

    def read(self, statements: Sequence[Statement]) -> list[list[StoredRow]]:
        return self._patiently(self._read, statements)

    def write(self, guard: Statement | None, statements: Sequence[Statement]) -> bool:
        return self._patiently(self._write, guard, statements)

    def exclusive(self) -> AbstractContextManager[object]:
        return self._patiently(lambda: _entered(self._transaction()))

    def close(self) -> None:
        self._closed = True
        close_links(self._pool)

    def seeker(self, sql: Callable[[], str], table: Table) -> Seeker:
        text, pool, several = sql(), self._pool, table.width > 1
        large, small, binary = pool.large, pool.small, _binary(table.columns[:1])

        def seek(key: StoredKey, height: int) -> StoredRow | None:
            # `Pool.for_reading` without its call, and with no connection to open.
            args = (*key, height) if several else (bytearray(key) if binary else key, height)
            try:
                stack = None if get_ident() == pool.writing_thread else large or small
                link: Any = pool.writer if stack is None else stack.pop()
                with link.lock:
                    row: StoredRow | None = link.cursor.execute(text, args).fetchone()
            except (IndexError, sqlite3.Error):
                return None
            if stack is not None:
                stack.append(link)
            return row

        return seek

    def size(self) -> int:
        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(self.read([Statement(size)])[0][0][0])

    def engine(self) -> Engine:
        from state_store_sqlite.engine import local_engine  # only the query tier needs it

        return local_engine(
            lambda: Link(self._pool, lambda: self._connect("ro", self._options.timeout))
        )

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

    def _open_link(self, cache_kib: int, create: bool) -> Link:
        mode = "ro" if self._options.read_only else "rwc" if create else "rw"
        link = Link(self._pool, lambda: self._connect(mode))
        with link.lock:
            link.cursor.executescript(f"{_PRAGMAS} PRAGMA cache_size = -{cache_kib}")
            link.files = Files(self.path)
            link.files.check_whole(link.cursor.execute("PRAGMA page_size").fetchall()[0][0])
        return link

    def _begin(self, link: Link) -> None:
        self._pool.writing_thread = get_ident()
        link.cursor.execute("BEGIN IMMEDIATE")
        ((version,),) = link.cursor.execute("PRAGMA schema_version").fetchall()
        if version != link.schema_version:
            ignore_statistics(link.cursor)
            link.schema_version = version

    def _transaction(self) -> Generator[None, None, None]:
        """Holds the writer's link, in a write transaction, until it is closed."""
        link = self._pool.for_writing()
        with link.lock:
            try:
                self._begin(link)
                yield
            finally:
                if not link.closed:
                    link.connection.rollback()

    def _read(self, statements: Sequence[Statement]) -> list[list[StoredRow]]:
        link, stack = self._pool.for_reading()
        with link.lock:
            cursor = link.cursor
            link.files.check_database()
            if len(statements) == 1 or link.connection.in_transaction:
                found = [self._run(cursor, statement) for statement in statements]
            else:
                try:
                    cursor.execute("BEGIN")
                    found = [self._run(cursor, statement) for statement in statements]
                finally:
                    link.connection.rollback()
        if stack is not None:
            stack.append(link)
        return found

    def _write(self, guard: Statement | None, statements: Sequence[Statement]) -> bool:
        link = self._pool.for_writing(create=guard is None)
        with link.lock:
            cursor, connection = link.cursor, link.connection
            try:
                if not connection.in_transaction:
                    if guard is None:
                        _use_wal(cursor)
                    self._begin(link)
                if guard and not cursor.execute(guard.sql, guard.args).rowcount:
                    return False
                for statement in statements:
                    if statement.sql.lstrip().startswith(("CREATE", "DROP")):
                        _run_on_disk(cursor, statement.sql)
                    else:
                        self._run(cursor, statement)
                link.files.check_all()
                cursor.execute("COMMIT")
                return True
            finally:
                connection.rollback()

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
            # Few distinct row counts, so that each prepared statement is used again.
            count = min(most, left if left <= 16 else 1 << left.bit_length() - 1)
            values = list(rows[start : (start := start + count * width)])
            for n in binary:
                values[n::width] = map(bytearray, values[n::width])
            found += cursor.execute(_with_rows(sql, width, count), [*values, *args]).fetchall()
            left -= count
        return found

    def _patiently(self, work: Callable[..., T], *args: Any) -> T:
        """Do work, waiting out other writers, and turn the driver's errors into the store's."""
        deadline = None
        while True:
            try:
                return work(*args)
            except sqlite3.Error as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                deadline = deadline or time.monotonic() + self._options.timeout
                forked = "closed database" in str(error) and not self._closed
                if not (forked or code == sqlite3.SQLITE_BUSY) or time.monotonic() > deadline:
                    raise self._translate(error, code) from None
                time.sleep(0.0005)

    def _translate(self, error: sqlite3.Error, code: int) -> Exception:
        if self._closed:
            return ClosedError("this handle is closed; connect again")
        advice = _ADVICE.get(code, "")
        return known_error(str(error), str(self.path)) or BackendError(
            f"{self.path}: {error}{advice and '; '}{advice}", retryable=code in _PASSING
        )


_PASSING = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR}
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


def _entered(steps: Generator[None, None, None]) -> AbstractContextManager[object]:
    """Run a generator to its `yield`, and return a context manager that closes it.

    Ctrl-C can land as a Python `__exit__` starts, which would leave the file locked. `IOBase` has
    one in C, which calls `close`.
    """
    manager = io.IOBase()
    vars(manager)["close"] = steps.close
    try:
        next(steps)
    except BaseException:
        steps.close()
        raise
    return manager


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
