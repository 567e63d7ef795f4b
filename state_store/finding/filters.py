"""A user's `where`, as a condition on stored rows."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping
from functools import lru_cache, partial
from itertools import islice
from typing import Any, NamedTuple

from state_store.errors import InvalidValueError, show
from state_store.fields.encodings import bounded, encode_as, encode_hex, only_item
from state_store.fields.types import DATETIME, INT, STR, FieldType
from state_store.limits import (
    MAX_FILTER_DEPTH,
    MAX_FILTER_TERMS,
    MAX_FILTER_VALUES,
    MAX_VALUE_BYTES,
)
from state_store.schema.codec import Codec
from state_store.schema.stored import BLOCK
from state_store.schema.tables import column_of
from state_store.storage.conditions import (
    ALWAYS,
    Comparison,
    Condition,
    all_of,
    any_of,
    is_null,
    negate,
)

#: Stands, like a field's name, for the time of an event's block. No table stores it.
TIME = "_time"

_ORDERINGS = ("gt", "gte", "lt", "lte")
_SEARCHES = ("startswith", "endswith", "contains", "istartswith", "iendswith", "icontains")
LOOKUPS = ("ne", *_ORDERINGS, "in", "not_in", *_SEARCHES)


class Subject(NamedTuple):
    """What a filter or an order can name."""

    label: str
    column: str
    type: FieldType
    optional: bool = False

    def encode(self, value: object, as_type: FieldType | None = None) -> Any:
        """A value's stored form. It may be longer than an index would take."""
        of_type = as_type or self.type
        encode = of_type.encode if of_type.size else bounded(of_type.encode, MAX_VALUE_BYTES)
        return encode_as(self.label, encode, value)


@lru_cache(maxsize=1024)
def subjects_of(codec: Codec) -> dict[str, Subject]:
    types = dict(codec.types)
    if codec.declaration.in_blocks:
        types[BLOCK] = INT
    if codec.kind == "event":
        types[TIME] = DATETIME
    optional = {name for name, field in codec.fields.items() if field.optional}
    return {
        name: Subject(f"{codec.name}.{name}", column_of(name), it, name in optional)
        for name, it in types.items()
    }


def no_field(codec: Codec, name: object) -> InvalidValueError:
    known = ", ".join(subjects_of(codec))
    return InvalidValueError(f"{codec.name} has no field {show(name)}; it has {known}")


class Spelt(dict[str, Any]):
    """A filter whose values are in an outside form, such as text. A subclass reads them."""

    def value(self, of_type: FieldType, given: Any) -> Any:
        """The value that `given` stands for, where one of this type is due."""
        return given

    def listed(self, given: Any) -> Any:
        """The items of `given`, still unread, where a list of values is due."""
        return given


class FilterSize:
    """Counts the parts of a filter, and raises `InvalidValueError` once they pass a limit."""

    def __init__(self) -> None:
        self._terms = self._values = 0

    def add(self, terms: int = 0, values: int = 0) -> None:
        self._terms += terms
        self._values += values
        if self._terms > MAX_FILTER_TERMS:
            raise InvalidValueError(
                f"a filter may have at most {MAX_FILTER_TERMS} items; use __in for many values"
            )
        if self._values > MAX_FILTER_VALUES:
            raise InvalidValueError(
                f"the lists in a filter may hold at most {MAX_FILTER_VALUES:,} values in all"
            )


def parse(codec: Codec, where: object) -> Condition:
    """Raises `InvalidValueError` for a bad field, lookup or value, or past a limit."""
    spelt = where if isinstance(where, Spelt) else None
    return ALWAYS if where is None else _Parser(codec, spelt).items(where, 0)


class _Parser:
    def __init__(self, codec: Codec, spelt: Spelt | None) -> None:
        self._codec, self._subjects = codec, subjects_of(codec)
        self._spelt, self._size = spelt, FilterSize()

    def items(self, where: object, depth: int) -> Condition:
        if not isinstance(where, dict | Mapping):
            raise InvalidValueError(f"a filter is a dict of names and values, not {show(where)}")
        if depth > MAX_FILTER_DEPTH:
            raise InvalidValueError(f"a filter may be nested at most {MAX_FILTER_DEPTH} deep")
        self._size.add(terms=len(where) or 1)
        return all_of([self._item(name, value, depth) for name, value in where.items()])

    def _read(self, subject: Subject, given: Any, as_type: FieldType | None = None) -> Any:
        if self._spelt is None:
            return given
        return encode_as(subject.label, partial(self._spelt.value, as_type or subject.type), given)

    def _item(self, name: object, value: Any, depth: int) -> Condition:
        if name in self._subjects:
            return _among(self._subjects[name], [self._read(self._subjects[name], value)])
        if name == "not":
            return negate(self.items(value, depth + 1))
        if name in ("and", "or"):
            if not isinstance(value, list | tuple):
                raise InvalidValueError(f'"{name}" takes a list of filters, not {show(value)}')
            parts = [self.items(part, depth + 1) for part in value]
            return all_of(parts) if name == "and" else any_of(parts)
        field, _, lookup = name.rpartition("__") if isinstance(name, str) else ("", "", "")
        if (subject := self._subjects.get(field)) is None:
            raise no_field(self._codec, field if field and lookup in LOOKUPS else name)
        if lookup not in LOOKUPS:
            raise InvalidValueError(
                f"{subject.label} has no lookup {show(lookup)}; use {', '.join(LOOKUPS)}, "
                "or the bare name for a value or None"
            )
        return self._lookup(subject, lookup, value)

    def _lookup(self, subject: Subject, lookup: str, value: Any) -> Condition:
        if lookup == "ne":
            return negate(_among(subject, [self._read(subject, value)]))
        if lookup in ("in", "not_in"):
            among = _among(subject, self._listed(subject, lookup, value))
            return among if lookup == "in" else negate(among)
        if lookup in _ORDERINGS and subject.type.ordered:
            return Comparison(subject.column, lookup, subject.encode(self._read(subject, value)))
        if lookup == "contains" and subject.type.item:
            return _with_items(subject, self._listed(subject, lookup, value))
        if lookup in _SEARCHES:
            part = self._read(subject, value, None if subject.type.python is bytes else STR)
            if found := _search(subject, lookup, part):
                return found
        raise InvalidValueError(
            f"{subject.label} is {subject.type.name}, which __{lookup} does not apply to"
        )

    def _listed(self, subject: Subject, lookup: str, values: object) -> Collection[Any]:
        if self._spelt is not None:
            values = encode_as(f"{subject.label}__{lookup}", self._spelt.listed, values)
        if not isinstance(values, Collection) or isinstance(values, str | bytes | bytearray | dict):
            raise InvalidValueError(f"{subject.label}__{lookup} takes a list, not {show(values)}")
        count = len(list(islice(values, MAX_FILTER_VALUES + 1)))  # `len` fails on a vast range
        # Each time is looked up and becomes a range of heights, so it counts as an item too.
        self._size.add(terms=count * (subject.column == TIME), values=count)
        if self._spelt is None:
            return values
        of_type = subject.type.item if lookup == "contains" else subject.type
        return [self._read(subject, it, of_type) for it in values]


def _among(subject: Subject, values: Collection[Any]) -> Condition:
    stored = [None if it is None and subject.optional else subject.encode(it) for it in values]
    if not (subject.type.document and (decode := subject.type.decode)):
        return Comparison(subject.column, "in", frozenset(stored)) if stored else any_of([])
    # Equal JSON has many spellings, so it is compared as values.
    present = [decode(it) for it in stored if it is not None]
    found = [Comparison(subject.column, "among", present, through=decode)]
    return any_of(found + [is_null(subject.column)] * (None in stored))


def _with_items(subject: Subject, items: Collection[Any]) -> Condition:
    decode, column = subject.type.decode, subject.column
    assert decode is not None
    wanted = decode(subject.encode(list(items)))
    # An engine cannot read a list, but it can look for the bytes of an item in one.
    some = [Comparison(column, "contains", only_item(subject.encode([it]))) for it in wanted[:4]]
    return all_of([*some, Comparison(column, "superset", frozenset(wanted), through=decode)])


def _search(subject: Subject, lookup: str, value: Any) -> Condition | None:
    """A search in text or in bytes. None if the field holds neither."""
    of_type, column, folded = subject.type, subject.column, lookup.startswith("i")
    if of_type.textual:
        part = subject.encode(getattr(value, "value", value), STR)
        part = part.casefold() if folded else part
    elif of_type.binary and of_type.decode:
        lookup = lookup.removeprefix("i")
        try:
            part = encode_hex(value)
        except ValueError:  # it is not whole bytes, so it is looked for in the hex text
            text = subject.encode(value, STR).lower()
            return Comparison(column, lookup, text, through=of_type.decode)
    elif of_type.binary and not folded:
        part = subject.encode(value)
    else:
        return None
    if lookup != "startswith":
        return Comparison(column, lookup, part)
    start, end = Comparison(column, "gte", part), _after_all_with(part)
    return all_of([start, Comparison(column, "lt", end)]) if end else start


def _after_all_with(prefix: str | bytes) -> str | bytes:
    """The lowest value above all that have a prefix. It is empty if there is none."""
    if isinstance(prefix, bytes):
        data = prefix.rstrip(b"\xff")
        return data and data[:-1] + bytes([data[-1] + 1])
    text = prefix.rstrip(chr(sys.maxunicode))
    return text and text[:-1] + ("\ue000" if text[-1] == "\ud7ff" else chr(ord(text[-1]) + 1))
