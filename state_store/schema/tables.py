"""The stored table, with its columns and indexes, that a declaration stands for."""

from __future__ import annotations

from collections.abc import Mapping

from state_store.fields.types import FieldType
from state_store.schema.stored import BLOCK, Declaration
from state_store.storage import ANCHOR, Column, Index, Table
from state_store.storage.layout import LOWER, UPPER


def column_of(field: str) -> str:
    return LOWER.name if field == BLOCK else field


def table_of(declaration: Declaration, types: Mapping[str, FieldType]) -> Table:
    """The table behind a declaration: its id, then its heights, then its other fields.

    Each index of an entity is kept as two, so that no read has to pass over a key's history.
    """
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
    for fields in declaration.all_indexes:
        name = "+".join(fields)
        order = tuple(dict.fromkeys((*map(column_of, fields), *primary)))
        if kind == "entity":
            indexes += (
                Index(f"{name}.live", order, only="live", fields=fields),
                Index(f"{name}.closed", (ANCHOR, *order, "_upper"), only="closed", fields=fields),
            )
        else:
            indexes += (Index(name, order, fields=fields),)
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
