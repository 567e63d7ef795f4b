"""The query tier's engines on a local file. Their sums are exact, and they hold no snapshot."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from sqlalchemy.dialects.sqlite.base import SQLiteCompiler

from state_store.fields.encodings import EXACT, encode_big
from state_store.fields.types import DECIMAL, INT256, FieldType
from state_store.storage import StoredRow
from state_store_sqlite import dbapi
from state_store_sqlite.connections import Connection
from state_store_sqlite.spool import spooled

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

_SUMS = {"big integer": "sum_big_integers", "decimal": "sum_decimals"}


class _Sum:
    """An aggregate that adds encoded numbers exactly. Its result is encoded too, so it sorts."""

    def __init__(self, value_type: FieldType, encode: Callable[[Any], bytes]) -> None:
        assert value_type.decode
        self._decode, self._encode = value_type.decode, encode
        self._total: Any = 0
        self._count = 0

    def step(self, stored: bytes | None, sign: int = 1) -> None:
        if stored is not None:
            value, self._count = self._decode(stored), self._count + sign
            exact = type(value) is int
            self._total = (
                self._total + sign * value if exact else EXACT.fma(sign, value, self._total)
            )

    def inverse(self, stored: bytes | None) -> None:
        self.step(stored, -1)

    def value(self) -> bytes | None:
        return self._encode(self._total) if self._count else None

    finalize = value


class _Compiler(SQLiteCompiler):
    def visit_sum_func(self, call: Any, **keywords: Any) -> str:
        name = _SUMS.get(getattr(call.type, "family", ""), "sum")
        return name + self.function_argspec(call, **keywords)


class _QueryConnection(dbapi.Connection):
    """Runs each statement to its end under the connection's lock.

    SQLite keeps a snapshot for as long as a result is unfinished. Later statements would read that
    old state, the log could not be emptied, and a fork would close the connection under the result.
    """

    def __init__(self, open_connection: Callable[[], Connection]) -> None:
        super().__init__(self._run)
        self._open_connection = open_connection
        self._connection: Connection | None = None
        #: These define the SQL functions. They are kept for the connection opened after a fork.
        self._definitions: list[Callable[[sqlite3.Connection], None]] = [_define_sums]

    def create_function(self, *args: Any, **keywords: Any) -> None:
        self._definitions.append(lambda it: it.create_function(*args, **keywords))
        self.close()

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _run(self, sql: str, args: Any) -> tuple[list[str], Iterator[StoredRow]]:
        while True:
            connection = (
                self._connection
                if self._connection and not self._connection.closed
                else self._open_connection()
            )
            with connection.lock:
                if connection.closed:
                    continue
                if connection is not self._connection:
                    for define in self._definitions:
                        define(connection.raw)
                    self._connection = connection
                return _query(connection, sql, args)


def _query(connection: Connection, sql: str, args: Any) -> tuple[list[str], Iterator[StoredRow]]:
    cursor = connection.raw.cursor()
    try:
        connection.querying_thread = threading.get_ident()
        if connection.interrupted:
            raise sqlite3.OperationalError("interrupted")
        cursor.execute(sql, args)
        return [column[0] for column in cursor.description or ()], spooled(cursor)
    finally:
        connection.querying_thread = None
        cursor.close()
        if connection.closed:
            connection.raw.close()
        else:
            connection.raw.rollback()  # after a user's BEGIN


def _define_sums(raw: sqlite3.Connection) -> None:
    for family, total in (
        ("big integer", partial(_Sum, INT256, encode_big)),
        ("decimal", partial(_Sum, DECIMAL, DECIMAL.encode)),
    ):
        raw.create_window_function(_SUMS[family], 1, total)


def local_engine(open_connection: Callable[[], Connection]) -> sa.Engine:
    engine = sa.create_engine(
        "sqlite://",
        creator=lambda: _QueryConnection(open_connection),
        poolclass=sa.QueuePool,
        max_overflow=-1,
    )
    engine.dialect.statement_compiler = _Compiler
    return engine


def local_async_engine(open_connection: Callable[[], Connection]) -> AsyncEngine:
    from state_store_sqlite.async_engine import async_engine

    engine = async_engine(lambda: _QueryConnection(open_connection))
    engine.dialect.statement_compiler = _Compiler
    return engine
