"""A declaration as the store keeps it, and the rules that it must meet."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from state_store.errors import DeclarationError, show
from state_store.fields.types import FieldType
from state_store.limits import MAX_FIELDS, MAX_HEIGHT, MAX_INDEX_FIELDS, MAX_KEY_COLUMNS, MAX_NAME

#: Each index is the name of a field, or several.
Indexes: TypeAlias = Iterable[str | Sequence[str]]
Kind: TypeAlias = Literal["entity", "event", "record", "series"]

#: Stands, like a field's name, for the height that wrote a row.
BLOCK = "_block"

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


class Field(Struct, frozen=True, omit_defaults=True):
    name: str
    type: str
    optional: bool = False
    indexed: bool = False
    members: tuple[str, ...] = ()
    #: The table whose keys the field holds.
    ref: str | None = None

    def describe(self) -> str:
        members = f" of {', '.join(self.members)}" if self.members else ""
        return f"{self.type}{members}{' | None' * self.optional}"


class Declaration(Struct, frozen=True):
    """A table as the store keeps it."""

    name: str
    kind: Kind
    id: tuple[Field, ...]
    fields: tuple[Field, ...]
    start: int | None = None
    #: The indexes that are not just one field. The others are marked on their field.
    indexes: tuple[tuple[str, ...], ...] = ()

    @property
    def all_indexes(self) -> tuple[tuple[str, ...], ...]:
        return *((it.name,) for it in self.id + self.fields if it.indexed), *self.indexes

    @property
    def in_blocks(self) -> bool:
        return self.kind in ("entity", "event")


def with_indexes(
    declaration: Declaration, types: Mapping[str, FieldType], given: Indexes
) -> Declaration:
    """Add indexes to a declaration, each in one spelling, and check them all."""
    name, known = declaration.name, [*types, *[BLOCK] * declaration.in_blocks]
    indexes: dict[tuple[str, ...], None] = {}
    for index in (*declaration.all_indexes, *given):
        fields = tuple(index) if isinstance(index, list | tuple) else (index,)
        if not 0 < len(fields) == sum(it in fields for it in known) <= MAX_INDEX_FIELDS:
            raise DeclarationError(
                f"an index of {name} cannot be {show(index)}; name 1 to {MAX_INDEX_FIELDS} "
                f"different fields among {', '.join(known)}"
            )
        for field in fields:
            if field != BLOCK and not types[field].ordered:
                raise DeclarationError(
                    f"{name}.{field} cannot be indexed: values of {types[field].name} have no order"
                )
        # Every index of events goes on by height, so there is no need to say so.
        redundant = declaration.kind == "event" and fields[-1] == BLOCK
        indexes[fields[:-1] if redundant else fields] = None

    def marked(fields: tuple[Field, ...]) -> tuple[Field, ...]:
        return tuple(replace(it, indexed=(it.name,) in indexes) for it in fields)

    return replace(
        declaration,
        id=marked(declaration.id),
        fields=marked(declaration.fields),
        indexes=tuple(it for it in indexes if len(it) > 1 or it == (BLOCK,)),
    )


def check_name(what: str, name: object) -> None:
    if not (isinstance(name, str) and len(name) <= MAX_NAME and _NAME.fullmatch(name)):
        raise DeclarationError(
            f"{show(name)} cannot name {what}: use up to {MAX_NAME} ASCII letters, digits and "
            "underscores, starting with a letter"
        )


def check_declaration(declaration: Declaration) -> None:
    name, start = declaration.name, declaration.start
    names = [field.name.lower() for field in declaration.id + declaration.fields]
    if not 1 <= len(declaration.id) <= MAX_KEY_COLUMNS:
        raise DeclarationError(f"{name} needs 1 to {MAX_KEY_COLUMNS} fields marked Key[...]")
    if len(names) > MAX_FIELDS:
        raise DeclarationError(f"{name} has {len(names)} fields; the limit is {MAX_FIELDS}")
    if twice := sorted({field for field in names if names.count(field) > 1}):
        raise DeclarationError(f"{name} has fields that differ only in case: {', '.join(twice)}")
    if start is not None and not declaration.in_blocks:
        raise DeclarationError(f"{name} is not written in blocks, so it has no start_block")
    if start is not None and not (type(start) is int and 0 <= start <= MAX_HEIGHT):
        raise DeclarationError(f"the start_block of {name} must be a height, not {show(start)}")
    if declaration.kind == "series" and not (
        [field.name for field in declaration.fields] == ["time_at", "value"]
        and declaration.fields[0].describe() == "datetime"
    ):
        raise DeclarationError(f"the series {name} must declare its id and `value`, and no more")
