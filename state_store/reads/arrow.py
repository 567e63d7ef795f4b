"""Stored rows as Arrow data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from state_store.extras import needs
from state_store.schema.codec import Codec
from state_store.storage import Column, StoredRow

with needs("arrow"):
    import pyarrow as pa

_TYPES = {
    "int": pa.int64(),
    "float": pa.float64(),
    "bool": pa.bool_(),
    "bytes": pa.binary(),
    "datetime": pa.timestamp("us", "UTC"),
}
# No Arrow number holds 256 bits in a form that pandas and polars keep, so those go as text.
_FROM_VALUE: dict[str, Callable[[Any], Any]] = {
    "bool": bool,
    "UInt256": str,
    "Int256": str,
    "Decimal": lambda value: format(value, "f"),
    "Address": str,
    "Hex": str,
}
_AS_TEXT: dict[str, Callable[[Any], str]] = {
    "bytes": lambda value: "0x" + value.hex(),
    "datetime": lambda value: value.isoformat(),
    "Decimal": _FROM_VALUE["Decimal"],
}


def to_text(codec: Codec, name: str, stored: Any) -> str | None:
    """A field's stored value as text that an import reads back exactly."""
    if stored is None or isinstance(stored, str):
        return stored
    return _AS_TEXT.get(codec.fields[name].type, str)(codec.decode_field(name, stored))


def type_of(column: Column) -> Any:
    return _TYPES.get(column.type.name, pa.string())


def to_array(column: Column, stored: Sequence[Any]) -> Any:
    convert, decode = _FROM_VALUE.get(column.type.name), column.type.decode
    if convert and decode:
        stored = [None if value is None else convert(decode(value)) for value in stored]
    return pa.array(stored, type_of(column))


def to_table(codec: Codec, pages: Iterable[Sequence[StoredRow]]) -> Any:
    """An Arrow table of the declared fields."""
    columns = [(n, codec.table.columns[n]) for n in map(codec.positions.__getitem__, codec.fields)]
    schema = pa.schema([(column.name, type_of(column)) for _, column in columns])
    batches = (
        pa.record_batch(
            [to_array(column, [row[n] for row in rows]) for n, column in columns], schema=schema
        )
        for rows in pages
    )
    return pa.Table.from_batches(batches, schema)
