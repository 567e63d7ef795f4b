"""Reads and commits on a PostgreSQL server."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import psycopg
import sqlalchemy as sa

from state_store.errors import (
    BackendError,
    ClosedError,
    CommitTooLargeError,
    CommitUnknownError,
    NotMigratedError,
    SchemaMismatchError,
)
from state_store.options import BatchBounds, Options
from state_store.sql.dialect import duplicate_in
from state_store.sql.statements import Building, Statement
from state_store.sql.storage import Driver
from state_store.storage import StoredRow
from state_store.storage.retry import Backoff
from state_store_postgres.connection import COMMIT, Connection
from state_store_postgres.encoding import Command, command, copy_data, stored_rows
from state_store_postgres.endpoint import Endpoint
from state_store_postgres.engine import async_reading_engine, reading_engine
from state_store_postgres.pool import Pool
from state_store_postgres.statements import STALE_REVISION, Loading, Reading

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

T = TypeVar("T")

#: Fewer rows than this do not repay COPY's extra round trips.
COPY_ROWS = 500


class _Held(threading.local):
    #: The connection on which this thread has the head locked.
    connection: Connection | None = None


class PostgresDriver(Driver):
    name = "postgresql"
    local = False

    def __init__(self, url: str, options: Options, lock_head: Statement) -> None:
        self.batch = options.batch or BatchBounds()
        self._endpoint = Endpoint(url, options.timeout)
        self._lock_head = Command(lock_head.sql)
        self._held = _Held()
        self._engine: sa.Engine | None = None
        self._opening = threading.Lock()
        self._closed = False
        try:
            self._pool = Pool(self._endpoint)
        except psycopg.Error as error:
            raise _translate(error, self._endpoint.place) from None

    def read(self, statements: Sequence[Statement]) -> list[list[StoredRow]]:
        commands = list(map(command, statements))
        results = self._run(lambda connection: connection.read(commands))
        return [
            stored_rows(statement.returns, rows) if isinstance(statement, Reading) else rows
            for statement, rows in zip(statements, results, strict=True)
        ]

    def write(self, replace_head: Statement | None, statements: Sequence[Statement]) -> bool:
        try:
            return self._run(
                partial(self._write, [replace_head, *statements] if replace_head else statements)
            )
        finally:
            self._release()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        def lock(connection: Connection) -> None:
            connection.exchange([*connection.begin_write(), self._lock_head])
            self._held.connection = connection

        try:
            if self._held.connection is None:
                self._run(lock)
            yield
        finally:
            self._release()

    def engine(self) -> sa.Engine:
        """An engine on the same database. It only reads; each statement sees the last commit."""
        with self._opening:
            self._check_open()
            if self._engine is None:
                self._engine = reading_engine(self._connect_for_engine, self._endpoint)
            return self._engine

    def async_engine(self) -> AsyncEngine:
        return async_reading_engine(self._endpoint)

    def size(self) -> int:
        return int(self.read([Statement("SELECT pg_database_size(current_database())")])[0][0][0])

    def close(self) -> None:
        with self._opening:
            self._closed = True
        self._pool.close()
        if self._engine is not None:
            self._engine.dispose()

    def _check_open(self) -> None:
        if self._closed:
            raise ClosedError("this handle is closed; connect again")

    def _connect_for_engine(self) -> Connection:
        self._check_open()
        connection = self._endpoint.connect({})
        connection.autocommit, connection.read_only = False, True
        return connection

    def _write(self, statements: Sequence[Statement], connection: Connection) -> bool:
        commands = connection.begin_write()
        committing = False
        try:
            for statement in statements:
                columns, rows = statement.columns, statement.rows
                if isinstance(statement, Loading) and len(rows) >= COPY_ROWS * len(columns):
                    if commands:
                        connection.exchange(commands)
                    commands = []
                    connection.copy(statement.copy, copy_data(columns, rows))
                elif isinstance(statement, Building):
                    connection.exchange(commands)
                    commands = []
                    connection.run_long(statement.sql, self._endpoint.milliseconds)
                elif rows or not columns:
                    commands.append(command(statement))
            committing = True
            connection.exchange([*commands, COMMIT])
        except psycopg.Error as error:
            if error.sqlstate == STALE_REVISION:
                return False
            if committing and connection.closed:
                raise CommitUnknownError(f"{self._endpoint.place}: {_said(error)}") from None
            raise
        return True

    def _run(self, work: Callable[[Connection], T]) -> T:
        """Do work, again on another connection if its own is lost, until the timeout.

        A lost connection loses the head's lock. That is safe, as each commit checks the revision.
        """
        backoff = Backoff(self._endpoint.timeout, 0.01, 0.02)
        held = self._held
        while True:
            connection = None
            try:
                connection, held.connection = held.connection, None
                locked = connection is not None
                connection = connection or self._pool.take(backoff)
                result = work(connection)
                if locked:
                    held.connection = connection
                return result
            except psycopg.Error as error:
                failure = _translate(error, self._endpoint.place)
                if not (connection and connection.closed) and error.sqlstate not in _COLLISIONS:
                    raise failure from None
            finally:
                if connection is not None and connection is not held.connection:
                    self._pool.give_back(connection)
            if not backoff.wait():
                raise failure

    def _release(self) -> None:
        connection, self._held.connection = self._held.connection, None
        if connection is not None:
            self._pool.give_back(connection)


#: A deadlock with a migration, or a standby's conflict with its primary.
_COLLISIONS = {"40P01", "40001"}
#: The classes of SQLSTATE for connections, rollbacks, resources, locks, operators and disks.
_TRANSIENT = {"08", "40", "53", "55", "57", "58"}
_NAME_TAKEN = {"42P07", "42710", "42701"}
_OTHER_SHAPE = {"42703", "42804", "42809", "42883"}
_PERMANENT = (
    *("authentication failed", "does not exist", "no password", "pg_hba.conf", "invalid "),
    *("no such database", "no such user", "unsupported startup parameter"),  # from PgBouncer
)
_ADVICE = {
    "57014": "another session may hold a lock; if the work is just large, raise the timeout",
    "42501": "grant the role CREATE on the schema to migrate, and its tables' rights to use them",
    "53100": "nothing was written, so free some space and try again",
}


def _said(error: psycopg.Error) -> str:
    """The message on one line, without the details, which may quote rows."""
    return error.diag.message_primary or " ".join(str(error).split())


def _translate(error: psycopg.Error, place: str) -> Exception:
    state, said = error.sqlstate, _said(error)
    if state is None:
        # Libpq gives no SQLSTATE for a failure to connect.
        permanent = any(words in said for words in _PERMANENT)
        return BackendError(f"{place}: {said}", retryable=not permanent)
    if state == "42P01":
        return NotMigratedError(f"there is no store in {place}; check the name, or call migrate()")
    # Two sessions that create one name at once collide in the catalog's own index.
    if state in _NAME_TAKEN or (state == "23505" and error.diag.schema_name == "pg_catalog"):
        return SchemaMismatchError(f"a name that the store needs is taken in {place}: {said}")
    if state == "23505":
        return duplicate_in(error.diag.table_name or "")
    if state in _OTHER_SHAPE or error.diag.source_function == "RevalidateCachedQuery":
        return SchemaMismatchError(
            f"a table in {place} is not the one that the store made ({said}); "
            "connect again, or choose another namespace"
        )
    if state == "54000":
        return CommitTooLargeError(f"{place}: {said}")
    advice = _ADVICE.get(state, "")
    retryable = state[:2] in _TRANSIENT or state == "25P03"
    return BackendError(f"{place}: {said}{advice and '; '}{advice}", retryable=retryable)
