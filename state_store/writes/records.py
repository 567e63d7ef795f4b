"""Writing the tables that blocks leave alone: records, and series of samples."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, TypeAlias

from state_store.bookkeeping.draft import Draft
from state_store.bookkeeping.reader import Reader
from state_store.errors import InvalidValueError, each, show
from state_store.reads.series import TIME_AT, bucket_end
from state_store.schema.codec import Codec
from state_store.storage import Lookup, Upsert
from state_store.writes.encoding import RowsByKey

#: Validated rows by table, and then by primary key.
Upserts: TypeAlias = dict[Codec, RowsByKey]


def encode_rows(reader: Reader, rows: Iterable[Any]) -> Upserts:
    """Validate records and samples. The last record wins, and the latest sample of a bucket."""
    upserts: Upserts = {}
    cls = None
    for row in each(rows, "rows"):
        if type(row) is not cls:
            cls = type(row)
            codec = reader.codec(cls, "record", "series", write=True)
            found, table = upserts.setdefault(codec, {}), codec.table
        key, stored = codec.encode(row, None)
        if codec.kind == "series":
            key = (*table.parts(key), bucket_end(stored[TIME_AT]))
            stored = (*key, *stored[table.fields])
            if key in found and found[key][TIME_AT] > stored[TIME_AT]:
                continue
        found[key] = stored
    return upserts


def merged(several: Iterable[Upserts]) -> Upserts:
    """What several upserts come to, made in order."""
    upserts: Upserts = {}
    for one in several:
        for codec, rows in one.items():
            found = upserts.setdefault(codec, {})
            if codec.kind == "series" and found:
                rows = {
                    key: row
                    for key, row in rows.items()
                    if found.get(key, row)[TIME_AT] <= row[TIME_AT]
                }
            found.update(rows)
    return upserts


def samples_of(codec: Codec, values: Mapping[Any, Any], time_at: datetime) -> list[Any]:
    if not isinstance(values, Mapping):
        raise InvalidValueError(f"values must map ids to values, not {show(values)}")
    table, cls = codec.table, codec.cls
    codec.encode_field("time_at", time_at)
    ids = (table.parts(codec.decode_key(key)) for key in codec.encode_keys(values))
    return [
        cls(**dict(zip(table.id, id, strict=True), time_at=time_at, value=value))
        for id, value in zip(ids, values.values(), strict=True)
    ]


def upsert(draft: Draft, upserts: Upserts) -> None:
    for codec, rows in upserts.items():
        draft.reader.catalog.writable(codec.cls)
        keys = sorted(rows)
        if codec.kind == "series":
            buckets = codec.table.by_primary
            kept = draft.reader.rows(Lookup(buckets, keys))
            newer = {
                key for row in kept if row[TIME_AT] > rows[key := buckets.key_of(row)][TIME_AT]
            }
            keys = [key for key in keys if key not in newer]
        if keys:
            draft.writes.append(Upsert(codec.table, [value for key in keys for value in rows[key]]))
