"""Tables, declared as classes."""

from __future__ import annotations

import dataclasses
import keyword
import re
import sys
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    TypeAlias,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from msgspec import Struct
from typing_extensions import dataclass_transform

from state_store.errors import DeclarationError, show
from state_store.fields.types import TYPES, FieldType, hint_for, type_for
from state_store.limits import MAX_FIELDS, MAX_HEIGHT, MAX_KEY_COLUMNS, MAX_NAME

_KEY, _INDEXED = "state_store.Key", "state_store.Indexed"

T = TypeVar("T")
Key: TypeAlias = Annotated[T, _KEY]
Indexed: TypeAlias = Annotated[T, _INDEXED]
Kind: TypeAlias = Literal["entity", "event", "record", "series"]

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
# PostgreSQL reserves these column names, even in quotes.
_SYSTEM_COLUMNS = {"tableoid", "xmin", "xmax", "cmin", "cmax", "ctid"}


class Field(Struct, frozen=True, omit_defaults=True):
    name: str
    type: str
    optional: bool = False
    indexed: bool = False
    members: tuple[str, ...] = ()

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

    @property
    def in_blocks(self) -> bool:
        return self.kind in ("entity", "event")


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Row:
    """A row of any kind of table. Declare tables from one of its four subclasses."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    __kind__: ClassVar[Kind]
    __declaration__: ClassVar[Declaration]
    __types__: ClassVar[dict[str, FieldType]]

    def __init_subclass__(cls, *, name: str | None = None, start_block: int | None = None) -> None:
        super().__init_subclass__()
        if "__kind__" in vars(cls):
            dataclasses.dataclass(frozen=True, kw_only=True)(cls)
            return
        name = _WORD_BREAK.sub("_", cls.__name__).lower() if name is None else name
        _check_name("a table", name)
        try:
            dataclasses.dataclass(frozen=True, kw_only=True)(cls)
            hints = get_type_hints(
                cls, localns=_enclosing_names() | _nested(cls), include_extras=True
            )
        except (NameError, TypeError, ValueError) as error:
            raise DeclarationError(f"cannot declare {name}: {error}") from None
        if start_block is None and hasattr(cls, "__declaration__"):
            start_block = cls.__declaration__.start
        cls.__types__ = {}
        keys: list[Field] = []
        others: list[Field] = []
        for attribute in dataclasses.fields(cls):
            field, field_type, is_key = _read_field(name, attribute.name, hints[attribute.name])
            cls.__types__[field.name] = field_type
            (keys if is_key else others).append(field)
        kind = getattr(cls, "__kind__", None)
        if kind is None:
            raise DeclarationError(f"{name} must derive from Entity, Event, Record or Series")
        cls.__declaration__ = Declaration(name, kind, tuple(keys), tuple(others), start_block)
        _check_declaration(cls.__declaration__)


class Entity(Row):
    """Versioned state: written in blocks, readable as of any block, undone by a revert."""

    __kind__: ClassVar[Kind] = "entity"


class Event(Row):
    """Immutable rows, identified by height and id: written in blocks and undone by a revert."""

    __kind__: ClassVar[Kind] = "event"


class Record(Row):
    """One current row for each id, with no history. Blocks and reverts leave it alone."""

    __kind__: ClassVar[Kind] = "record"


class Series(Row):
    """Off-chain samples of one `value` for each id, kept by the minute."""

    __kind__: ClassVar[Kind] = "series"
    time_at: datetime


R = TypeVar("R", bound=Row)
E = TypeVar("E", bound=Entity)
V = TypeVar("V", bound=Event)
S = TypeVar("S", bound=Series)
#: Some of the tables that are written in blocks.
Tables: TypeAlias = Iterable[type[Entity] | type[Event]]
KINDS: dict[Kind, type[Row]] = {kind.__kind__: kind for kind in (Entity, Event, Record, Series)}


def declare(
    name: str,
    *,
    id: Sequence[str],
    fields: Mapping[str, Any],
    kind: type[Row] = Entity,
    start_block: int | None = None,
) -> type[Any]:
    """Build a table's class at run time. Optional fields default to None.

    `fields` maps every name, those in `id` too, to its type. Raises `DeclarationError`.
    """
    _check_name("a table", name)
    if kind not in KINDS.values():
        raise DeclarationError(f"the kind of {name} must be Entity, Event, Record or Series")
    if isinstance(id, str) or len(set(id)) < len(id) or not set(id) <= set(fields):
        raise DeclarationError(f"the id of {name} must list distinct fields, not {show(id)}")
    hints: dict[str, Any] = {field: Annotated[fields[field], _KEY] for field in id}
    hints |= {field: hint for field, hint in fields.items() if field not in id}
    body: dict[str, Any] = {"__annotations__": hints, "__module__": __name__}
    for field, hint in hints.items():
        if _read_field(name, field, hint)[0].optional:
            body[field] = None
    title = "".join(word[:1].upper() + word[1:] for word in name.split("_"))
    keywords = {"name": name, "start_block": start_block}
    return types.new_class(title, (kind,), keywords, lambda namespace: namespace.update(body))


@lru_cache(maxsize=1024)
def revive(declaration: Declaration) -> type[Any]:
    """The class of a stored declaration. It is cached so that handles share its codec."""

    def hint(field: Field) -> Any:
        base = hint_for(field.name, field.type, field.members)
        base = base | None if field.optional else base
        return Annotated[base, _INDEXED] if field.indexed else base

    return declare(
        declaration.name,
        id=[field.name for field in declaration.id],
        fields={field.name: hint(field) for field in declaration.id + declaration.fields},
        kind=KINDS[declaration.kind],
        start_block=declaration.start,
    )


def is_table(candidate: object) -> bool:
    return isinstance(candidate, type) and "__declaration__" in vars(candidate)


def _enclosing_names() -> dict[str, Any]:
    """The locals around a class statement, which postponed annotations may name."""
    frame = sys._getframe(2)
    return {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)


def _nested(cls: type) -> dict[str, type]:
    return {name: value for name, value in vars(cls).items() if isinstance(value, type)}


def _unwrap(hint: Any) -> Iterator[Any]:
    """The markers, types and None that an annotation is made of."""
    origin = get_origin(hint)
    if origin is Annotated:
        base, *markers = get_args(hint)
        yield from (marker for marker in markers if isinstance(marker, str))
        ours = [marker for marker in markers if isinstance(marker, FieldType)]
        yield from ours or _unwrap(base)
    elif origin in (Union, types.UnionType):
        for member in get_args(hint):
            yield from _unwrap(member)
    elif hint is type(None):
        yield None
    else:
        yield type_for(hint) or hint


def _read_field(table: str, name: str, hint: Any) -> tuple[Field, FieldType, bool]:
    _check_name(f"a field of {table}", name)
    where = f"{table}.{name}"
    if keyword.iskeyword(name) or name.lower() in _SYSTEM_COLUMNS:
        raise DeclarationError(f"{where}: Python or PostgreSQL reserves this name; use {name}_")
    parts = list(_unwrap(hint))
    bases = [part for part in parts if part is not None and not isinstance(part, str)]
    base = bases[0] if len(bases) == 1 else None
    if not isinstance(base, FieldType):
        raise DeclarationError(
            f"{where} cannot be {show(hint)}; use {', '.join(TYPES)} or a string enum"
        )
    field = Field(name, base.name, None in parts, _INDEXED in parts, base.members)
    is_key = _KEY in parts
    if is_key and (field.optional or not base.can_be_key):
        allowed = ", ".join(known.name for known in TYPES.values() if known.can_be_key)
        raise DeclarationError(f"{where} cannot be a key of type {field.describe()}; use {allowed}")
    if field.indexed and not base.ordered:
        raise DeclarationError(
            f"{where} cannot be indexed: equal {base.name.upper()} has many spellings"
        )
    return field, base, is_key


def _check_name(what: str, name: object) -> None:
    if not (isinstance(name, str) and len(name) <= MAX_NAME and _NAME.fullmatch(name)):
        raise DeclarationError(
            f"{show(name)} cannot name {what}: use up to {MAX_NAME} ASCII letters, digits and "
            "underscores, starting with a letter"
        )


def _check_declaration(declaration: Declaration) -> None:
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
        and declaration.fields[0] == Field("time_at", "datetime")
    ):
        raise DeclarationError(f"the series {name} must declare its id and `value`, and no more")
