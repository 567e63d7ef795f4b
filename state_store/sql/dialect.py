"""What differs between SQL engines."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

import sqlalchemy as sa

from state_store.fields.types import FieldType
from state_store.limits import MAX_NAME
from state_store.storage import DuplicateError

#: Leaves room for the store's own tables and indexes to keep their names whole.
_MAX_NAMESPACE = 36
# This clears the low bits of a version's last height for as long as the version still holds there.
_CLEARING = (f"WHEN (_upper - 1) & {-2 << bit} < _lower THEN {-1 << bit}" for bit in range(62))
_ANCHOR = f"((_upper - 1) & CASE {' '.join(_CLEARING)} ELSE 0 END)"


@dataclass(frozen=True)
class Native:
    """Converts stored values to and from the database's own type. Neither function gets a null."""

    to_database: Callable[[Any], Any]
    from_database: Callable[[Any], Any]


@dataclass(frozen=True)
class Dialect:
    """One engine's types and syntax. Its `compiler` must use `?` placeholders."""

    compiler: sa.Dialect
    column_type: Callable[[FieldType], sa.types.TypeEngine[Any]]
    #: The engine's own INSERT construct, for ON CONFLICT.
    insert: Callable[[sa.Table], Any]
    #: SQL that gives the name of each table in the database.
    list_tables: str | None = None
    #: Keep rows in their primary key's own tree (SQLite's WITHOUT ROWID).
    clustered: bool = False
    #: The engine takes no index hints, so each index gets an order that no other one has.
    marks_indexes: bool = False
    #: `storage.versions.anchor` as SQL in brackets, which an index can be made on.
    anchor: str = _ANCHOR
    #: By `FieldType.name`, the types that the database does not hold in their stored form.
    natives: Mapping[str, Native] = field(default_factory=dict, compare=False)

    def text(self, statement: sa.ClauseElement) -> str:
        return str(statement.compile(dialect=self.compiler))


def stored_name(namespace: str | None, table: str, index: str | None = None) -> sa.quoted_name:
    """The database's name for a table or an index: `state__balance`, `state__balance$_live`.

    A namespace has no double or trailing underscore, so no two stores can spell the same name.
    """
    store = "state" if namespace is None else f"state_{_fit(namespace, _MAX_NAMESPACE)}"
    name = f"{store}__{table}"
    if index is not None:
        name += f"${index}"
    return sa.quoted_name(_fit(name, MAX_NAME), quote=True)


def namespaces_in(tables: Iterable[str]) -> list[str | None]:
    """The namespaces whose heads are among these tables. A very long one comes shortened."""
    return [head[1] for name in tables if (head := re.fullmatch("state(?:_(.+))?___head", name))]


def duplicate_in(name: str) -> DuplicateError:
    """The error for a broken unique index, given the database's name for it or for its table."""
    return DuplicateError(name.partition("__")[2].partition("$")[0])


def _fit(name: str, limit: int) -> str:
    if len(name) <= limit:
        return name
    return f"{name[: limit - 13].rstrip('_')}~{sha256(name.encode()).hexdigest()[:12]}"
