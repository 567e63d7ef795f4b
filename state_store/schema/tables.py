"""The stored table, with its columns and indexes, that a declaration stands for."""

from __future__ import annotations

from collections.abc import Mapping

from state_store.fields.types import FieldType
from state_store.schema.declarations import Declaration
from state_store.storage import Column, Index, Table
from state_store.storage.layout import LOWER, UPPER


def table_of(declaration: Declaration, types: Mapping[str, FieldType]) -> Table:
    """The table behind a declaration: its id, then its heights, then its other fields."""
    kind = declaration.kind
    id = tuple(field.name for field in declaration.id)
    heights: tuple[Column, ...] = (LOWER,)
    primary = (*id, "_lower")
    indexes: tuple[Index, ...] = ()
    if kind == "entity":
        heights = (LOWER, UPPER)
        indexes = (
            Index("_live", id, unique=True, only="live"),
            Index("_deleted", primary, only="deleted"),
        )
    elif kind == "event":
        indexes = (Index("_id", primary),)
        primary = ("_lower", *id)
    elif kind == "record":
        heights, primary = (), id
    indexes += tuple(
        Index(field.name, tuple(dict.fromkeys((field.name, *primary))))
        for field in declaration.id + declaration.fields
        if field.indexed
    )
    columns = (
        *(Column(name, types[name]) for name in id),
        *heights,
        # The row that records a delete has no values.
        *(
            Column(field.name, types[field.name], field.optional or kind == "entity")
            for field in declaration.fields
        ),
    )
    return Table(declaration.name, columns, len(id), primary, indexes)
