"""Just enough of a DB-API for SQLAlchemy, over statements that end before any row is fetched."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeAlias

from state_store.errors import ReadOnlyError
from state_store.storage import StoredRow

#: Runs SQL with its arguments, and gives the names of the columns and the rows.
Select: TypeAlias = Callable[[str, Any], tuple[Sequence[str | None], Iterable[StoredRow]]]


class Cursor:
    arraysize = 1
    rowcount = -1
    lastrowid = None

    def __init__(self, select: Select) -> None:
        self._select = select
        self._rows: Iterator[StoredRow] = iter(())
        self.description: list[tuple[Any, ...]] | None = None

    def execute(self, sql: str, args: Any = ()) -> Cursor:
        names, rows = self._select(sql, args)
        self._rows = iter(rows)
        self.description = [(name, *[None] * 6) for name in names] or None
        return self

    def __iter__(self) -> Iterator[StoredRow]:
        return self._rows

    def executemany(self, sql: str, args: Any) -> None:
        raise ReadOnlyError("the store's engine only reads, so it takes one set of arguments")

    def fetchone(self) -> StoredRow | None:
        return next(self._rows, None)

    def fetchmany(self, size: int = 1) -> list[StoredRow]:
        return list(islice(self._rows, size))

    def fetchall(self) -> list[StoredRow]:
        return list(self._rows)

    def close(self) -> None:
        self._rows = iter(())


class Connection:
    """Each statement is a transaction of its own, so there is nothing to begin or end."""

    def __init__(self, select: Select) -> None:
        self._select = select

    def cursor(self) -> Cursor:
        return Cursor(self._select)

    def commit(self) -> None:
        pass

    def rollback(self) -> None:
        pass

    def close(self) -> None:
        pass

    def create_function(self, *args: Any, **keywords: Any) -> None:
        pass
