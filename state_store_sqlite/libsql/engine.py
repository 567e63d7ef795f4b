"""The query tier's engines on a libSQL server, over the driver's reads."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from state_store.errors import ReadOnlyError
from state_store.query.exactness import names_in
from state_store.query.tier import EXACT_SUMS
from state_store.sql.statements import Statement
from state_store.storage import StoredRow
from state_store_sqlite import dbapi
from state_store_sqlite.libsql.transport import Result

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

_OPTIONS = {EXACT_SUMS: False}
_VERB = re.compile(r"\s*(select|with)\b", re.IGNORECASE)


def remote_engine(select: Callable[[Statement], Result]) -> sa.Engine:
    connect = partial(_connect, select)
    return sa.create_engine(
        "sqlite://", creator=connect, poolclass=sa.NullPool, execution_options=_OPTIONS
    )


def remote_async_engine(select: Callable[[Statement], Result]) -> AsyncEngine:
    from state_store_sqlite.async_engine import async_engine

    return async_engine(partial(_connect, select), execution_options=_OPTIONS)


def _connect(select: Callable[[Statement], Result]) -> dbapi.Connection:
    def run(sql: str, args: Any) -> tuple[Sequence[str | None], Sequence[StoredRow]]:
        if sql == "PRAGMA read_uncommitted":  # SQLAlchemy asks this when it first connects
            return ["read_uncommitted"], [(0,)]
        # The server has no read-only transactions, and WITH can lead to a write.
        verb = _VERB.match(sql)
        if not verb or (verb[1].lower() == "with" and names_in(sql) & {"into", "update", "delete"}):
            raise ReadOnlyError("the store's engine only runs SELECT statements")
        result = select(Statement(sql, [bytes(a) if type(a) is memoryview else a for a in args]))
        return result.names, result.rows

    return dbapi.Connection(run)
