"""Tables, declared as classes."""

from __future__ import annotations

import dataclasses
import keyword
import re
import sys
import types
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import (
    Annotated,
    Any,
    ClassVar,
    TypeAlias,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from typing_extensions import dataclass_transform

from state_store.errors import DeclarationError, show
from state_store.fields.types import TYPES, FieldType, hint_for, list_type, type_for
from state_store.schema.stored import (
    Declaration,
    Field,
    Indexes,
    Kind,
    check_declaration,
    check_name,
    with_indexes,
)

_KEY, _INDEXED = "state_store.Key", "state_store.Indexed"

T = TypeVar("T")
Key: TypeAlias = Annotated[T, _KEY]
Indexed: TypeAlias = Annotated[T, _INDEXED]

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
# PostgreSQL reserves these column names, even in quotes.
_SYSTEM_COLUMNS = {"tableoid", "xmin", "xmax", "cmin", "cmax", "ctid"}


@dataclasses.dataclass(frozen=True)
class Ref:
    """Marks a field that holds keys of a table, given as its class or its name.

    Nothing checks that those rows exist. The field is indexed, unless it is a list.
    """

    table: type[Row] | str


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Row:
    """A row of any kind of table. Declare tables from one of its four subclasses."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    __kind__: ClassVar[Kind]
    __declaration__: ClassVar[Declaration]
    __types__: ClassVar[dict[str, FieldType]]
    #: What `indexes=` gave in this class's own statement.
    __indexes__: ClassVar[tuple[str | Sequence[str], ...]]

    def __init_subclass__(
        cls,
        *,
        name: str | None = None,
        start_block: int | None = None,
        indexes: Indexes = (),
    ) -> None:
        super().__init_subclass__()
        if "__kind__" in vars(cls):
            dataclasses.dataclass(frozen=True, kw_only=True)(cls)
            return
        name = _WORD_BREAK.sub("_", cls.__name__).lower() if name is None else name
        check_name("a table", name)
        try:
            dataclasses.dataclass(frozen=True, kw_only=True)(cls)
            hints = get_type_hints(
                cls, localns=_enclosing_names() | _nested(cls), include_extras=True
            )
        except NameError as error:
            raise DeclarationError(
                f"cannot declare {name}: {error}; define it first, or give Ref a table's name"
            ) from None
        except (AttributeError, TypeError, ValueError) as error:
            raise DeclarationError(f"cannot declare {name}: {error}") from None
        parent: Declaration | None = getattr(cls, "__declaration__", None)
        if start_block is None and parent:
            start_block = parent.start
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
        declaration = Declaration(name, kind, tuple(keys), tuple(others), start_block)
        check_declaration(declaration)
        if isinstance(indexes, str | Mapping) or not isinstance(indexes, Iterable):
            raise DeclarationError(f"the indexes of {name} must be a list, not {show(indexes)}")
        cls.__indexes__ = tuple(indexes)
        given = [it for base in reversed(cls.__mro__) for it in vars(base).get("__indexes__", ())]
        cls.__declaration__ = with_indexes(declaration, cls.__types__, given)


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
    indexes: Indexes = (),
) -> type[Any]:
    """Build a table's class at run time. Optional fields default to None.

    `fields` maps every name, those in `id` too, to its type. Raises `DeclarationError`.
    """
    check_name("a table", name)
    if kind not in KINDS.values():
        raise DeclarationError(f"the kind of {name} must be Entity, Event, Record or Series")
    if not isinstance(fields, Mapping):
        raise DeclarationError(f"the fields of {name} must map names to types, not {show(fields)}")
    if (
        isinstance(id, str)
        or not isinstance(id, Collection)
        or sum(it in list(id) for it in fields) < len(id)
    ):
        raise DeclarationError(f"the id of {name} must list distinct fields, not {show(id)}")
    optional = [it for it, hint in fields.items() if _read_field(name, it, hint)[0].optional]
    hints: dict[str, Any] = {field: Annotated[fields[field], _KEY] for field in id}
    hints |= {field: hint for field, hint in fields.items() if field not in id}
    body = {"__annotations__": hints, "__module__": __name__, **dict.fromkeys(optional)}
    title = "".join(word[:1].upper() + word[1:] for word in name.split("_"))
    keywords = {"name": name, "start_block": start_block, "indexes": indexes}
    return types.new_class(title, (kind,), keywords, lambda namespace: namespace.update(body))


@lru_cache(maxsize=1024)
def revive(declaration: Declaration) -> type[Any]:
    """The class of a stored declaration. It is cached so that handles share its codec."""

    def hint(field: Field) -> Any:
        base = hint_for(field.name, field.type, field.members)
        base = base | None if field.optional else base
        return Annotated[base, Ref(field.ref)] if field.ref else base

    return declare(
        declaration.name,
        id=[field.name for field in declaration.id],
        fields={field.name: hint(field) for field in declaration.id + declaration.fields},
        kind=KINDS[declaration.kind],
        start_block=declaration.start,
        indexes=declaration.all_indexes,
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
        yield from (marker for marker in markers if isinstance(marker, str | Ref))
        yield from (Ref("") for marker in markers if marker is Ref)  # so that it is refused
        ours = [marker for marker in markers if isinstance(marker, FieldType)]
        yield from ours or _unwrap(base)
    elif origin in (Union, types.UnionType):
        for member in get_args(hint):
            yield from _unwrap(member)
    elif hint is type(None):
        yield None
    elif origin is list and len(get_args(hint)) == 1:
        parts = list(_unwrap(get_args(hint)[0]))
        yield from (part for part in parts if isinstance(part, str | Ref))
        item = _type_among(parts)
        plain = item and not (item.document or item.item)
        yield list_type(item, optional=None in parts) if item and plain else hint
    else:
        yield type_for(hint) or hint


def _type_among(parts: list[Any]) -> FieldType | None:
    bases = [part for part in parts if part is not None and not isinstance(part, str | Ref)]
    return bases[0] if len(bases) == 1 and isinstance(bases[0], FieldType) else None


def _read_field(table: str, name: str, hint: Any) -> tuple[Field, FieldType, bool]:
    check_name(f"a field of {table}", name)
    where = f"{table}.{name}"
    if keyword.iskeyword(name) or name.lower() in _SYSTEM_COLUMNS:
        raise DeclarationError(f"{where}: Python or PostgreSQL reserves this name; use {name}_")
    parts = list(_unwrap(hint))
    if isinstance(hint, Ref) or is_table(hint):
        raise DeclarationError(
            f"{where} needs the type of the key that it holds, as in Annotated[Address, Ref(Token)]"
        )
    if (base := _type_among(parts)) is None:
        raise DeclarationError(
            f"{where} cannot be {show(hint)}; use {', '.join(TYPES)}, a string enum, or a list "
            "of any of these but Json"
        )
    refs = sorted({_referred(where, base, it) for it in parts if isinstance(it, Ref)})
    if len(refs) > 1:
        raise DeclarationError(f"{where} refers to {' and '.join(refs)}; keep one Ref")
    ref = refs[0] if refs else None
    indexed = _INDEXED in parts or (ref is not None and not base.item)
    field = Field(name, base.name, None in parts, indexed, base.members, ref)
    is_key = _KEY in parts
    if is_key and (field.optional or not base.can_be_key):
        allowed = ", ".join(known.name for known in TYPES.values() if known.can_be_key)
        raise DeclarationError(
            f"{where} cannot be a key of type {field.describe()}; use {allowed} or a string enum"
        )
    return field, base, is_key


def _referred(where: str, holder: FieldType, ref: Ref) -> str:
    """The name of a `Ref`'s table. Given as a class, its key must be of the field's type."""
    table, held = ref.table, holder.item or holder
    if not held.can_be_key:
        raise DeclarationError(f"{where} cannot be a Ref: no key is of type {held.name}")
    if isinstance(table, str) and table:
        check_name(f"the table that {where} refers to", table)
        return table
    if isinstance(table, str) or not is_table(table):
        raise DeclarationError(
            f'the Ref of {where} needs a table or its name, as in Ref(Token) or Ref("token")'
        )
    check_holds_key(where, holder, table)
    return table.__declaration__.name


def check_holds_key(where: str, holder: FieldType, table: type[Row]) -> None:
    """Refuse a `Ref` unless its values are stored as the table's keys are."""

    def form(it: FieldType) -> object:
        return it.sql_family or it.name, it.members

    target, held = table.__declaration__, holder.item or holder
    if [form(table.__types__[key.name]) for key in target.id] != [form(held)]:
        raise DeclarationError(
            f"{where} is {holder.name}, so it cannot hold a key of {target.name}, which is "
            f"({', '.join(key.describe() for key in target.id)}); a Ref needs a table with one "
            "key field, and that field's type"
        )
