"""PostgreSQL's types, and the values that it holds in another form than the stored one."""

from __future__ import annotations

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql
from sqlalchemy.dialects.postgresql.base import PGDialect

from state_store.fields.types import ENUM, TYPES, FieldType
from state_store.sql.dialect import Dialect, Native

_COLUMNS: dict[type, sa.types.TypeEngine[Any]] = {
    int: sa.BIGINT(),
    bool: sa.BOOLEAN(),
    float: sa.DOUBLE_PRECISION(),
    str: sa.TEXT(collation="C"),
    bytes: postgresql.BYTEA(),
}


def _column_type(type: FieldType) -> sa.types.TypeEngine[Any]:
    return sa.NUMERIC() if type.name in _NUMBERS else _COLUMNS[type.stored]


def _escape(text: str) -> str:
    """PostgreSQL's text cannot hold NUL. This escape keeps the order of the text."""
    return text.replace("\x01", "\x01\x02").replace("\x00", "\x01\x01")


def _unescape(text: str) -> str:
    if "\x01" not in text:
        return text
    return text.replace("\x01\x01", "\x00").replace("\x01\x02", "\x01")


def _number(type: FieldType) -> Native:
    assert type.decode is not None
    encode, python = type.encode, type.python
    return Native(type.decode, lambda number: encode(python(number)))


#: Numbers that are stored as bytes elsewhere are NUMERIC here, so the server can add them up.
_NUMBERS = {name: _number(it) for name, it in TYPES.items() if it.numeric and it.stored is bytes}
# JSON needs no escape, because it spells its control characters out.
_TEXTS = [ENUM, *(name for name, it in TYPES.items() if it.stored is str and not it.document)]

POSTGRES = Dialect(
    PGDialect(paramstyle="qmark"),  # type: ignore[no-untyped-call]
    _column_type,
    postgresql.insert,
    list_tables="SELECT relname::text FROM pg_class WHERE pg_table_is_visible(oid)",
    marks_indexes=True,
    anchor="((_upper - 1) & ((-1)::bigint << "
    "(64 - position(B'1' IN ((_lower - 1) # (_upper - 1))::bit(64)))))",
    natives=_NUMBERS | dict.fromkeys(_TEXTS, Native(_escape, _unescape)),
)


def type_name(type: FieldType) -> str:
    """A type as a cast spells it."""
    return _column_type(type).compile(POSTGRES.compiler).partition(" COLLATE")[0]
