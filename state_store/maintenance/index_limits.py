"""Refusing a new index that a stored value is too long for, on every backend alike."""

from __future__ import annotations

from state_store.bookkeeping.reader import Reader
from state_store.errors import SchemaMismatchError, show
from state_store.fields.encodings import stored_size
from state_store.schema.codec import Codec, codec_of
from state_store.schema.declarations import revive
from state_store.storage import Scan


def check_values_fit(reader: Reader) -> None:
    """Raise `SchemaMismatchError` unless the stored rows fit the handle's new indexes."""
    catalog = reader.catalog
    for name, cls in catalog.declared.items():
        if name in catalog.stored:
            merged = codec_of(revive(catalog.merge(cls.__declaration__)))
            _check_table(reader, catalog.whole(name), merged)


def _check_table(reader: Reader, old: Codec, new: Codec) -> None:
    table = old.table
    tighter = [
        (name, table.positions[name], limit)
        for name in old.fields
        if (limit := new.limit(name)) is not None and limit != old.limit(name)
    ]
    if not tighter:
        return
    for row in reader.walk(Scan(table, reader.page_rows(old))):
        for name, position, limit in tighter:
            if (size := stored_size(row[position])) > limit:
                raise SchemaMismatchError(
                    f"cannot index {old.name}.{name}: a stored row of "
                    f"{show(old.decode_key(table.key_of(row)))} has {size:,} bytes there, and the "
                    f"index has room for {limit:,}; leave that field out of the index"
                )
