"""Stored rows as Arrow data."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import accumulate, chain
from typing import Any

from state_store.extras import needs
from state_store.fields.encodings import unpack_items
from state_store.fields.types import FieldType
from state_store.schema.codec import Codec
from state_store.storage import StoredRow

with needs("arrow"):
    import pyarrow as pa


def type_of(field_type: FieldType) -> Any:
    if field_type.item:
        return pa.list_(type_of(field_type.item))
    plain = pa.type_for_alias(field_type.arrow or "string")
    return pa.timestamp(plain.unit, "UTC") if pa.types.is_timestamp(plain) else plain


def text_array(field_type: FieldType, stored: Sequence[Any]) -> Any:
    """Stored forms as text that an import reads back exactly."""
    decode, to_text = field_type.decode or field_type.stored, field_type.to_text
    return pa.array([None if it is None else to_text(decode(it)) for it in stored], pa.string())


def to_array(field_type: FieldType, stored: Sequence[Any]) -> Any:
    if field_type.item:
        lists = [() if it is None else unpack_items(it) for it in stored]
        offsets = pa.array(accumulate(map(len, lists), initial=0), pa.int32())
        items = to_array(field_type.item, list(chain.from_iterable(lists)))
        nulls = pa.array([it is None for it in stored], pa.bool_())
        return pa.ListArray.from_arrays(offsets, items, mask=nulls)
    if field_type.arrow is None:
        return text_array(field_type, stored)
    if field_type.stored is bool:  # SQLite gives these back as 0 and 1
        stored = [None if it is None else bool(it) for it in stored]
    return pa.array(stored, type_of(field_type))


def to_table(codec: Codec, pages: Iterable[Sequence[StoredRow]]) -> Any:
    """An Arrow table of the declared fields."""
    columns = [(codec.table.positions[name], codec.types[name]) for name in codec.fields]
    schema = pa.schema([(name, type_of(codec.types[name])) for name in codec.fields])
    batches = (
        pa.record_batch(
            [to_array(it, [row[n] for row in rows]) for n, it in columns], schema=schema
        )
        for rows in pages
    )
    return pa.Table.from_batches(batches, schema)
