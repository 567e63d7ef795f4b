"""Statements and rows as they cross the wire. Values are spelled a column at a time, for speed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from state_store.fields.types import FieldType
from state_store.sql.statements import ROWS, Statement
from state_store.storage import Column, StoredRow
from state_store_postgres.dialect import POSTGRES, type_name

#: Rows to a piece of a COPY. The server loads one while the next is spelled.
_PIECE = 500


class Command(NamedTuple):
    sql: str
    values: Sequence[bytes] = ()
    #: Whether it is worth preparing.
    repeats: bool = True


def command(statement: Statement) -> Command:
    """A statement with numbered placeholders. Its rows go last, as an array for each column."""
    columns, rows = statement.columns, statement.rows
    values = [_argument(value).encode() for value in statement.args]
    for n, column in enumerate(columns):
        items = _spell(column, rows[n :: len(columns)], _quote, "NULL")
        values.append(f"{{{','.join(items)}}}".encode())
    sql = _numbered(statement.sql, *[column.type for column in columns])
    return Command(sql, values, bool(values))


def copy_data(columns: Sequence[Column], rows: Sequence[Any]) -> Iterator[bytes]:
    """A flat list of values in COPY's text format, piece by piece."""
    width = len(columns)
    for start in range(0, len(rows), _PIECE * width):
        end = start + _PIECE * width
        fields = [
            _spell(column, rows[start + n : end : width], _escape, r"\N")
            for n, column in enumerate(columns)
        ]
        yield ("\n".join(map("\t".join, zip(*fields, strict=True))) + "\n").encode()


def stored_rows(columns: Sequence[Column], rows: list[StoredRow]) -> list[StoredRow]:
    """Rows from the database, with their leading columns in stored form."""
    natives = POSTGRES.natives
    changing = [(n, it.type.name) for n, it in enumerate(columns) if it.type.name in natives]
    if not (rows and changing):
        return rows
    fields: list[Sequence[Any]] = list(zip(*rows, strict=True))
    for n, name in changing:
        convert = natives[name].from_database
        fields[n] = [None if value is None else convert(value) for value in fields[n]]
    return list(zip(*fields, strict=True))


@lru_cache(maxsize=2048)
def _numbered(sql: str, *types: FieldType) -> str:
    first, *rest = sql.split("?")
    sql = first + "".join(f"${n}{text}" for n, text in enumerate(rest, 1))
    arrays = ", ".join(f"${n}::{type_name(it)}[]" for n, it in enumerate(types, len(rest) + 1))
    names = ", ".join(f"column{n + 1}" for n in range(len(types)))
    return sql.replace(ROWS, f"SELECT * FROM unnest({arrays}) AS listed ({names})")


def _argument(value: Any) -> str:
    return rf"\x{value.hex()}" if type(value) is bytes else str(value)


def _spell(
    column: Column, values: Sequence[Any], protect: Callable[[str], str], null: str
) -> Iterable[str]:
    """One column's values as the items of an array or the fields of a COPY."""
    if column.nullable and None in values:
        present = [value for value in values if value is not None]
        following = iter(_spell(column, present, protect, null)).__next__
        return [null if value is None else following() for value in values]
    native = POSTGRES.natives.get(column.type.name)
    converted = map(native.to_database, values) if native else values
    if column.type.stored is str:
        return map(protect, converted)
    if column.type.stored is bytes and not native:
        return [rf"\\x{value.hex()}" for value in values]
    return map(str, converted)


def _quote(text: str) -> str:
    return '"' + text.replace("\\", r"\\").replace('"', r"\"") + '"'


def _escape(text: str) -> str:
    return text.replace("\\", r"\\").replace("\t", r"\t").replace("\n", r"\n").replace("\r", r"\r")
