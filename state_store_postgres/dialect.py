"""PostgreSQL's types, and the values that it holds in another form than the stored one."""

from __future__ import annotations

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql
from sqlalchemy.dialects.postgresql.base import PGDialect

from state_store.fields.types import DECIMAL, INT256, UINT256, ValueType
from state_store.sql.dialect import Dialect, Native

_NUMERIC = {UINT256.name, INT256.name, DECIMAL.name}
_TYPES: dict[type, sa.types.TypeEngine[Any]] = {
    int: sa.BIGINT(),
    bool: sa.BOOLEAN(),
    float: sa.DOUBLE_PRECISION(),
    str: sa.TEXT(collation="C"),
    bytes: postgresql.BYTEA(),
}


def _column_type(type: ValueType) -> sa.types.TypeEngine[Any]:
    return sa.NUMERIC() if type.name in _NUMERIC else _TYPES[type.stored]


def _escape(text: str) -> str:
    """Text cannot hold NUL. Escaped this way, it sorts as it did."""
    return text.replace("\x01", "\x01\x02").replace("\x00", "\x01\x01")


def _unescape(text: str) -> str:
    if "\x01" not in text:
        return text
    return text.replace("\x01\x01", "\x00").replace("\x01\x02", "\x01")


def _integer(type: ValueType) -> Native:
    assert type.decode is not None
    encode = type.encode
    return Native(type.decode, lambda number: encode(int(number)))


assert DECIMAL.decode is not None
# JSON needs no escape, because it spells its control characters out.
_NATIVES = {
    "str": Native(_escape, _unescape),
    "enum": Native(_escape, _unescape),
    UINT256.name: _integer(UINT256),
    INT256.name: _integer(INT256),
    DECIMAL.name: Native(DECIMAL.decode, DECIMAL.encode),
}

POSTGRES = Dialect(
    PGDialect(paramstyle="qmark"),  # type: ignore[no-untyped-call]
    _column_type,
    postgresql.insert,
    list_tables="SELECT relname::text FROM pg_class WHERE pg_table_is_visible(oid)",
    marks_indexes=True,
    natives=_NATIVES,
)


def type_name(type: ValueType) -> str:
    """A type as a cast spells it."""
    return _column_type(type).compile(POSTGRES.compiler).partition(" COLLATE")[0]
