"""A storage over any driver that runs statements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

from sqlalchemy import Engine

from state_store.errors import (
    BackendError,
    ConfigurationError,
    NotMigratedError,
    SchemaMismatchError,
)
from state_store.options import BatchBounds
from state_store.sql import ddl
from state_store.sql.dialect import namespaces_in
from state_store.sql.statements import Statement, Statements
from state_store.storage import (
    Commit,
    Create,
    Insert,
    Query,
    Seeker,
    Snapshot,
    Storage,
    StoredRow,
    Table,
)

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine


class Driver(Protocol):
    """Runs statements. What `Storage` says of its attributes and errors holds here too.

    A missing table raises `NotMigratedError`, and a name that is taken `SchemaMismatchError`.
    """

    name: str
    local: bool
    batch: BatchBounds

    def read(self, statements: Sequence[Statement]) -> list[list[StoredRow]]:
        """The rows of each statement, all from one snapshot."""
        ...

    def write(self, replace_head: Statement | None, statements: Sequence[Statement]) -> bool:
        """Run `replace_head` and, unless it changes no row, the statements, in one transaction.

        Returns whether it committed. Only a write without `replace_head` may create the database.
        """
        ...

    def exclusive(self) -> AbstractContextManager[object]: ...

    def close(self) -> None: ...

    def engine(self) -> Engine:
        """A read-only SQLAlchemy engine on the same database, for the query tier."""
        ...

    def async_engine(self) -> AsyncEngine:
        """The same for asyncio. It must keep no idle connections, since nothing disposes of it."""
        raise ConfigurationError(f"the {self.name} backend has no async engine; use store.engine")

    def size(self) -> int | None:
        return None

    def seeker(self, sql: Callable[[], str], table: Table) -> Seeker | None:
        return None


class SqlStorage(Storage):
    durable = True

    def __init__(self, driver: Driver, statements: Statements) -> None:
        self.driver = driver
        self.statements = statements
        self.name, self.local, self.batch = driver.name, driver.local, driver.batch

    def read(self, known: int | None, queries: Sequence[Query]) -> Snapshot:
        statements = self.statements
        heads, *results = self.driver.read(
            [statements.read_head(known), *map(statements.query, queries)]
        )
        if len(heads) != 1:
            raise BackendError("the store's head is missing; restore a copy")
        return Snapshot(heads[0][0], heads[0][1], results)

    def commit(self, commit: Commit) -> bool:
        statements, writes = self.statements, commit.writes
        replace_head = None
        if commit.expected is None:
            head: list[Any] = [0, commit.revision, commit.head]
            writes = [Create(ddl.HEAD), Insert(ddl.HEAD, head), *writes]
        else:
            replace_head = statements.replace_head(commit.expected, commit.revision, commit.head)
        try:
            return self.driver.write(
                replace_head, [s for write in writes for s in statements.write(write)]
            )
        except SchemaMismatchError:
            if replace_head is None and self._exists():
                return False  # another handle made the store first
            raise

    def exclusive(self) -> AbstractContextManager[object]:
        return self.driver.exclusive()

    def drop(self, tables: Sequence[Table]) -> None:
        dialect, namespace = self.statements.dialect, self.statements.namespace
        self.driver.write(
            None, [Statement(ddl.drop(dialect, namespace, t)) for t in (ddl.HEAD, *tables)]
        )

    def close(self) -> None:
        self.driver.close()

    def seeker(self, table: Table) -> Seeker | None:
        return self.driver.seeker(lambda: self.statements.point(table), table)

    def size(self) -> int | None:
        return self.driver.size()

    def namespaces(self) -> list[str | None]:
        sql = self.statements.dialect.list_tables
        tables = self.driver.read([Statement(sql)])[0] if sql else []
        return namespaces_in(row[0] for row in tables)

    def _exists(self) -> bool:
        try:
            self.read(None, ())
        except NotMigratedError:
            return False
        return True
