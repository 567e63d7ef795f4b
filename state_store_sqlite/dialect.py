"""SQLite's SQL."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite
from sqlalchemy.dialects.sqlite.base import SQLiteCompiler, SQLiteDialect

from state_store.errors import NotMigratedError, SchemaMismatchError
from state_store.sql.dialect import Dialect, duplicate_in

_TYPES: dict[type, sa.types.TypeEngine[Any]] = {
    int: sa.INTEGER(),
    bool: sa.INTEGER(),
    float: sa.REAL(),
    str: sa.TEXT(),
    bytes: sa.BLOB(),
}


class _Compiler(SQLiteCompiler):
    """Fixes the index and the join order, because a wrong guess reads a key's whole history."""

    def get_from_hint_text(self, table: Any, text: str | None) -> str | None:
        return text

    def visit_join(self, join: Any, *args: Any, **keywords: Any) -> str:
        text: str = super().visit_join(join, *args, **keywords)  # type: ignore[no-untyped-call]
        return text if join.isouter else text.replace(" JOIN ", " CROSS JOIN ", 1)

    def visit_tuple(self, clauselist: Any, **keywords: Any) -> Any:
        # Turso takes even `(a) > (?)` for a comparison of rows, and those it never seeks.
        if len(clauselist) == 1:
            return self.process(clauselist.clauses[0], **keywords)
        return super().visit_tuple(clauselist, **keywords)  # type: ignore[no-untyped-call]


class _Dialect(SQLiteDialect):
    statement_compiler = _Compiler


SQLITE = Dialect(
    _Dialect(),
    lambda type: _TYPES[type.stored],
    sqlite.insert,
    list_tables="SELECT name FROM sqlite_master WHERE type = 'table'",
    clustered=True,
)
#: Turso's engine has no WITHOUT ROWID tables.
LIBSQL = replace(SQLITE, clustered=False)


def known_error(message: str, place: str) -> Exception | None:
    """The error that one of SQLite's messages stands for, if it means the same everywhere."""
    if "no such table" in message:
        return NotMigratedError(f"there is no store in {place}; check the name, or call migrate()")
    if "already exists" in message or "already a" in message:
        return SchemaMismatchError(f"a name that the store needs is taken in {place}: {message}")
    if "UNIQUE constraint failed" in message:
        return duplicate_in(message.partition("failed: ")[2].partition(".")[0])
    return None
