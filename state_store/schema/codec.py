"""Rows and keys to their stored forms and back.

These run once a row, so each table gets straight-line functions, compiled as `dataclasses` does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from msgspec.structs import replace

from state_store.errors import InvalidValueError, each, show
from state_store.fields.encodings import bounded, encode_as, stored_size
from state_store.fields.types import INLINE_NAMES
from state_store.limits import MAX_KEY_BYTES, MAX_VALUE_BYTES
from state_store.schema.declarations import Row, is_table, revive
from state_store.schema.stored import Field
from state_store.schema.tables import table_of
from state_store.storage import StoredKey, StoredRow

_SOURCE = """
def encode(row, height):
    try:
        key = {key_from_row}
        return key, ({stored})
    except REFUSALS:
        blame(row, height)

def encode_key(key):
    try:
        {unpack_key}
        return {key_from_parts}
    except REFUSALS:
        return encode_key_slowly(key)

def decode(stored):
    row = new(cls)
    values = row.__dict__
    {assign}
    return row

def decode_found(key, found):
    row = new(cls)
    values = row.__dict__
    {assign_found}
    return row
"""


class Codec:
    """The conversions of one declared class."""

    #: Gives the key and the stored form of a row that is written at a height (None for a record).
    encode: Callable[[Any, int | None], tuple[StoredKey, StoredRow]]
    encode_key: Callable[[Any], StoredKey]
    decode: Callable[[StoredRow], Any]
    #: Builds a row from its key and the other columns, as `Storage.seeker` returns them.
    decode_found: Callable[[StoredKey, StoredRow], Any]

    def __init__(self, cls: type[Row]) -> None:
        self.cls = cls
        self.declaration = declaration = cls.__declaration__
        self.name = declaration.name
        self.kind = declaration.kind
        self.table = table_of(declaration, cls.__types__)
        self.fields = {field.name: field for field in declaration.id + declaration.fields}
        self.types = cls.__types__
        #: For each field, an encoder that also enforces its limit on size.
        self.encoders = {name: self._encoder(field) for name, field in self.fields.items()}
        self._no_values = (None,) * len(declaration.fields)
        self._compile()

    def only(self, *names: str) -> Codec:
        """The codec of the same table that reads no other fields than these, and the id."""
        fields = tuple(field for field in self.declaration.fields if field.name in names)
        return codec_of(revive(replace(self.declaration, fields=fields, indexes=())))

    def encode_field(self, name: str, value: object) -> Any:
        if value is None and self.fields[name].optional:
            return None
        return encode_as(f"{self.name}.{name}", self.encoders[name], value)

    def decode_field(self, name: str, stored: Any) -> Any:
        decode = self.types[name].decode
        return stored if stored is None or decode is None else decode(stored)

    def encode_keys(self, keys: Iterable[Any]) -> list[StoredKey]:
        return list(map(self.encode_key, each(keys, "keys")))

    def encode_prefix(self, prefix: object) -> tuple[Any, ...]:
        if not isinstance(prefix, tuple) or len(prefix) > self.table.width:
            raise InvalidValueError(
                f"a prefix of {self.name} is a tuple of leading values of "
                f"({', '.join(self.table.id)}), not {show(prefix)}"
            )
        return tuple(map(self.encode_field, self.table.id, prefix))

    def decode_key(self, key: StoredKey) -> Any:
        parts = tuple(map(self.decode_field, self.table.id, self.table.parts(key)))
        return self.table.key_of(parts)

    def build(self, values: dict[str, Any]) -> Any:
        """A row of values that came from the store."""
        row = object.__new__(self.cls)
        row.__dict__.update(values)
        return row

    def deletion(self, key: StoredKey, height: int) -> StoredRow:
        """The row that records a delete. Its range is empty, so no read sees it."""
        return (*self.table.parts(key), height, height, *self._no_values)

    def _encoder(self, field: Field) -> Callable[[Any], Any]:
        field_type = self.types[field.name]
        if field_type.size is not None:
            return field_type.encode
        if field.name in self.table.id:
            return bounded(field_type.encode, MAX_KEY_BYTES)
        if index := self._tightest_index(field.name):
            why = f", to fit in the index on ({', '.join(index)})"
            return bounded(field_type.encode, self._share(index), why)
        return bounded(field_type.encode, MAX_VALUE_BYTES)

    def limit(self, name: str) -> int | None:
        """The bytes that indexes leave for a field's value. None if they set no limit."""
        index = self._tightest_index(name)
        return self._share(index) if index else None

    def _tightest_index(self, name: str) -> tuple[str, ...] | None:
        if self.types[name].size is not None or name in self.table.id:
            return None
        indexes = (it for it in self.declaration.all_indexes if name in it)
        return min(indexes, key=self._share, default=None)

    def _share(self, index: tuple[str, ...]) -> int:
        """The bytes that each value of no fixed size may take in an index, beside the key."""
        names = [name for name in index if name in self.types and name not in self.table.id]
        sizes = [self.types[name].size for name in names]
        return (MAX_KEY_BYTES - sum(filter(None, sizes))) // sizes.count(None)

    def _blame(self, row: Row, height: int | None) -> NoReturn:
        """Find the field that the compiled encoder refused, and raise an error that names it."""
        key = tuple(getattr(row, name) for name in self.table.id)
        try:
            for name in self.fields:
                self.encode_field(name, getattr(row, name))
            self._encode_key_slowly(key)
        except InvalidValueError as error:
            block = "" if height is None else f"block {height}, "
            key = self.table.key_of(key)
            raise InvalidValueError(f"{error} ({block}key {show(key)})") from None
        raise InvalidValueError(f"a row of {self.name} changed while it was being written")

    def _encode_key_slowly(self, key: object) -> StoredKey:
        id = self.table.id
        parts = key if isinstance(key, tuple) else (key,)
        if len(parts) != len(id):
            shape = f"a tuple of ({', '.join(id)})" if len(id) > 1 else f"its {id[0]}"
            raise InvalidValueError(f"a key of {self.name} is {shape}, not {show(key)}")
        stored = tuple(map(self.encode_field, id, parts))
        encode_as(f"a key of {self.name}", lambda _: _fitting(stored), key)
        return self.table.key_of(stored)

    def _compile(self) -> None:
        table, names = self.table, list(self.fields)
        scope: dict[str, Any] = {
            "REFUSALS": (TypeError, ValueError, OverflowError),
            "blame": self._blame,
            "encode_key_slowly": self._encode_key_slowly,
            "fitting": _fitting,
            "new": object.__new__,
            "cls": self.cls,
            **INLINE_NAMES,
        }
        encoded, decoded = {"_lower": "height", "_upper": "None"}, {}
        for n, name in enumerate(names):
            scope[f"e{n}"] = self.encoders[name]
            field_type = self.types[name]
            scope[f"d{n}"] = decode = field_type.decode
            encoded[name] = field_type.inline_encode.format(call=f"e{n}").replace(
                "@", f"row.{name}"
            )
            decoded[name] = field_type.inline_decode.format(call=f"d{n}") if decode else "@"
            if self.fields[name].optional:
                encoded[name] = f"None if row.{name} is None else {encoded[name]}"
                decoded[name] = f"None if @ is None else {decoded[name]}" if decode else "@"

        def assignments(source: Callable[[int], str]) -> str:
            """The code that fills a row. `source` gives the expression for a stored column."""
            return "; ".join(
                f"values[{name!r}] = {decoded[name].replace('@', source(table.positions[name]))}"
                for name in names
            )

        def found(n: int) -> str:
            if n < table.width:
                return f"key[{n}]" if table.width > 1 else "key"
            return f"found[{n - table.width}]"

        ids = range(table.width)
        key, unpack = "{}", "k0 = key"
        if table.width > 1:
            key = "({})" if all(self.types[name].size for name in table.id) else "fitting(({}))"
            unpack = f"{', '.join(f'k{n}' for n in ids)} = key if type(key) is tuple else None"
        values = [encoded[column.name] for column in table.columns[table.width :]]
        source = _SOURCE.format(
            key_from_row=key.format(", ".join(encoded[name] for name in table.id)),
            stored=", ".join(["*key" if table.width > 1 else "key", *values, ""]),
            unpack_key=unpack,
            key_from_parts=key.format(", ".join(f"e{n}(k{n})" for n in ids)),
            assign=assignments("stored[{}]".format),
            assign_found=assignments(found),
        )
        exec(compile(source, f"<codec of {self.name}>", "exec"), scope)
        self.encode = scope["encode"]
        self.encode_key = scope["encode_key"]
        self.decode = scope["decode"]
        self.decode_found = scope["decode_found"]


def _fitting(key: tuple[Any, ...]) -> tuple[Any, ...]:
    if sum(map(stored_size, key)) > MAX_KEY_BYTES:
        raise ValueError(f"expected at most {MAX_KEY_BYTES:,} bytes in all")
    return key


def codec_of(cls: Any) -> Codec:
    """The codec of a declared class. Raises `InvalidValueError` for anything else."""
    if not is_table(cls):
        raise InvalidValueError(f"{show(cls)} is not a declared table")
    if "__codec__" not in vars(cls):
        cls.__codec__ = Codec(cls)
    codec: Codec = cls.__codec__
    return codec


def to_dict(row: Row) -> dict[str, Any]:
    """A row as values that survive any JSON parser. Raises `InvalidValueError` for a bad row.

    Decimals, big integers and any `int` that a double cannot hold, inside lists and `Json` too,
    become decimal text. Bytes become `0x` text, and times ISO 8601.
    """
    codec = codec_of(type(row))
    values: dict[str, Any] = vars(codec.decode(codec.encode(row, None)[1]))
    for name, field_type in codec.types.items():
        if values[name] is not None:
            values[name] = (field_type.to_json or field_type.to_text)(values[name])
    return values
