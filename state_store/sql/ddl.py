"""The SQL that creates, alters and drops tables and indexes."""

from __future__ import annotations

from typing import Any

import sqlalchemy as sa
from sqlalchemy.schema import CreateColumn, CreateIndex, CreateTable, DropIndex, DropTable

from state_store.fields.types import INT, STR
from state_store.sql import versions
from state_store.sql.dialect import Dialect, stored_name
from state_store.storage import ANCHOR, Column, Index, Table

#: The table of the store's head. It has one row, whose id is 0.
HEAD = Table("_head", (Column("id", INT), Column("revision", INT), Column("head", STR)), 1, ("id",))


def describe(dialect: Dialect, namespace: str | None, table: Table) -> sa.Table:
    # A single integer key is SQLite's rowid, which is clustered already.
    rowid = len(table.primary) == 1 and table.columns[0].type is INT
    columns = [
        sa.Column(
            column.name,
            dialect.column_type(column.type),
            nullable=column.nullable,
            autoincrement=False,
            quote=True,
        )
        for column in table.columns
    ]
    options: dict[str, Any] = (
        {"sqlite_with_rowid": False} if dialect.clustered and not rowid else {}
    )
    primary = sa.PrimaryKeyConstraint(
        *table.primary, name=stored_name(namespace, table.name, "_key")
    )
    return sa.Table(stored_name(namespace, table.name), sa.MetaData(), *columns, primary, **options)


def condition(described: sa.FromClause, index: Index) -> sa.ColumnElement[bool] | None:
    """What a partial index keeps. A query must repeat it to use that index."""
    match index.only:
        case "live":
            return versions.is_live(described)
        case "closed":
            return versions.is_closed(described)
        case "deleted":
            return versions.is_delete(described)
        case "present":
            return described.c[index.columns[0]].is_not(None)
    return None


def order(dialect: Dialect, described: sa.FromClause, index: Index) -> list[sa.ColumnElement[Any]]:
    """What an index sorts by.

    With `marks_indexes` it ends in an expression that changes no order. A query that sorts by that
    expression too can use no other index.
    """
    columns: list[sa.ColumnElement[Any]] = [
        sa.literal_column(dialect.anchor) if name == ANCHOR else described.c[name]
        for name in index.columns
    ]
    if dialect.marks_indexes and index.only not in ("present", "closed"):
        columns.append(sa.Grouping(columns[0].is_(None)))
    return columns


def create(
    dialect: Dialect, namespace: str | None, table: Table, existing: Table | None
) -> list[str]:
    described = describe(dialect, namespace, table)
    if existing is None:
        statements = [dialect.text(CreateTable(described))]
    else:
        name = dialect.compiler.identifier_preparer.format_table(described)
        statements = [
            f"ALTER TABLE {name} ADD COLUMN {dialect.text(CreateColumn(column))}"
            for column in described.columns
            if all(column.name != old.name for old in existing.columns)
        ]
    for index in table.indexes:
        if existing is None or all(index.name != old.name for old in existing.indexes):
            where: dict[str, Any] = {f"{dialect.compiler.name}_where": condition(described, index)}
            columns = order(dialect, described, index)
            name = stored_name(namespace, table.name, index.name)
            statements.append(
                dialect.text(CreateIndex(sa.Index(name, *columns, unique=index.unique, **where)))
            )
    # These go last, because on PostgreSQL a drop keeps readers out until the commit.
    return statements + [
        dialect.text(DropIndex(sa.Index(stored_name(namespace, table.name, old.name))))
        for old in (existing.indexes if existing else ())
        if all(old.name != index.name for index in table.indexes)
    ]


def drop(dialect: Dialect, namespace: str | None, table: Table) -> str:
    return dialect.text(DropTable(describe(dialect, namespace, table), if_exists=True))
