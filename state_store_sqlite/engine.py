"""The query tier's engine on a local file: exact sums, and no snapshot that outlives a call."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.sqlite.base import SQLiteCompiler

from state_store.fields.types import DECIMAL, EXACT, INT256, ValueType, encode_big
from state_store.storage import StoredRow
from state_store_sqlite import dbapi
from state_store_sqlite.links import Link
from state_store_sqlite.spool import spooled

_SUMS = {"big integer": "sum_big_integers", "decimal": "sum_decimals"}


class _Sum:
    """An exact sum of stored forms, which is a stored form too, and so sorts."""

    def __init__(self, value_type: ValueType, encode: Callable[[Any], bytes]) -> None:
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


class _Connection(dbapi.Connection):
    """Runs each statement to its end under the link's lock.

    SQLite keeps a snapshot for as long as a result is unfinished. Later statements would read that
    old state, the log could not be emptied, and a fork would close the connection under the result.
    """

    def __init__(self, open_link: Callable[[], Link]) -> None:
        super().__init__(self._run)
        self._open_link = open_link
        self._link: Link | None = None
        #: What gives a connection its functions. One that is opened after a fork needs them too.
        self._definitions: list[Callable[[sqlite3.Connection], None]] = [_define_sums]

    def create_function(self, *args: Any, **keywords: Any) -> None:
        self._definitions.append(lambda it: it.create_function(*args, **keywords))
        self.close()

    def close(self) -> None:
        if self._link:
            self._link.close()

    def _run(self, sql: str, args: Any) -> tuple[list[str], Iterator[StoredRow]]:
        while True:
            link = self._link if self._link and not self._link.closed else self._open_link()
            with link.lock:
                if link.closed:
                    continue
                if link is not self._link:
                    for define in self._definitions:
                        define(link.connection)
                    self._link = link
                return _query(link, sql, args)


def _query(link: Link, sql: str, args: Any) -> tuple[list[str], Iterator[StoredRow]]:
    cursor = link.connection.cursor()
    try:
        link.querying_thread = threading.get_ident()
        if link.interrupted:
            raise sqlite3.OperationalError("interrupted")
        cursor.execute(sql, args)
        return [column[0] for column in cursor.description or ()], spooled(cursor)
    finally:
        link.querying_thread = None
        cursor.close()
        if link.closed:
            link.connection.close()
        else:
            link.connection.rollback()  # after a user's BEGIN


def _define_sums(connection: sqlite3.Connection) -> None:
    for family, total in (
        ("big integer", partial(_Sum, INT256, encode_big)),
        ("decimal", partial(_Sum, DECIMAL, DECIMAL.encode)),
    ):
        connection.create_window_function(_SUMS[family], 1, total)


def local_engine(open_link: Callable[[], Link]) -> sa.Engine:
    engine = sa.create_engine(
        "sqlite://", creator=lambda: _Connection(open_link), poolclass=sa.QueuePool, max_overflow=-1
    )
    engine.dialect.statement_compiler = _Compiler
    return engine
