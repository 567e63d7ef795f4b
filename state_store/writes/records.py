"""Tables that blocks leave alone: records, and series of samples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from typing import Any, TypeAlias

from state_store.bookkeeping.head import Draft
from state_store.errors import InvalidValueError, each, show
from state_store.fields.types import DATETIME, encode_as
from state_store.schema.codec import Codec
from state_store.session import PAGE, Session
from state_store.storage import Erase, Lookup, Scan, StoredKey, StoredRow, Upsert, pages

#: Validated rows by table, and then by primary key.
Upserts: TypeAlias = dict[Codec, dict[StoredKey, StoredRow]]

#: A stored sample ends with its time and its value.
_TIME_AT = -2
_MICROS = 1_000_000
_MINUTE, _HOUR, _DAY = 60, 3600, 86_400


def boundary(micros: int, width: int) -> int:
    """The Unix second at which a time's bucket ends: the next multiple of `width`, or its own."""
    return -(-micros // (width * _MICROS)) * width


def encode_rows(session: Session, rows: Iterable[Any]) -> Upserts:
    """Validate records and samples. The last record wins, and the latest sample of a bucket."""
    upserts: Upserts = {}
    cls = None
    for row in each(rows, "rows"):
        if type(row) is not cls:
            cls = type(row)
            codec = session.codec(cls, "record", "series", write=True)
            found, width = upserts.setdefault(codec, {}), codec.table.width
        key, stored = codec.encode(row, None)
        if codec.kind == "series":
            key = (*stored[:width], boundary(stored[_TIME_AT], _MINUTE))
            stored = (*key, *stored[_TIME_AT:])
            if key in found and found[key][_TIME_AT] > stored[_TIME_AT]:
                continue
        found[key] = stored
    return upserts


def merged(batches: Iterable[Upserts]) -> Upserts:
    """What several upserts come to, made in order."""
    upserts: Upserts = {}
    for batch in batches:
        for codec, rows in batch.items():
            found = upserts.setdefault(codec, {})
            if codec.kind == "series":
                rows = {
                    key: row
                    for key, row in rows.items()
                    if found.get(key, row)[_TIME_AT] <= row[_TIME_AT]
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


def upsert(session: Session, draft: Draft, upserts: Upserts) -> None:
    for codec, rows in upserts.items():
        session.schema.writable(codec.cls)
        keys = sorted(rows)
        if codec.kind == "series":
            buckets = codec.table.by_primary
            kept = session.rows(Lookup(buckets, keys))
            newer = {
                key for row in kept if row[_TIME_AT] > rows[key := buckets.key_of(row)][_TIME_AT]
            }
            keys = [key for key in keys if key not in newer]
        if keys:
            draft.writes.append(Upsert(codec.table, [value for key in keys for value in rows[key]]))


def upsert_rows(session: Session, rows: Iterable[Any]) -> int:
    upserts = encode_rows(session, rows)
    blind = all(codec.kind == "record" for codec in upserts)
    session.transact(lambda draft: upsert(session, draft, upserts), blind=blind)
    return sum(map(len, upserts.values()))


def delete_rows(session: Session, codec: Codec, keys: Iterable[Any]) -> None:
    if stored := sorted(set(codec.encode_keys(keys))):
        session.write(Erase(codec.table, stored))


def sample_at(session: Session, codec: Codec, id: Any, time: object, *, exact: bool) -> Any:
    """The newest sample up to a time if `exact`, or else up to the end of that time's bucket."""
    micros = encode_as("a series' time", DATETIME.encode, time)
    table, key = codec.table, codec.encode_key(id)
    scan = Scan(table, 2, equal=table.parts(key), last=boundary(micros, _MINUTE), reverse=True)
    rows = [row for row in session.rows(scan) if not exact or row[_TIME_AT] <= micros]
    return codec.decode(rows[0]) if rows else None


def between(
    session: Session, codec: Codec, id: Any, start: object, end: object
) -> Iterator[list[Any]]:
    low, high = (encode_as("a series' time", DATETIME.encode, time) for time in (start, end))
    table, key = codec.table, codec.encode_key(id)
    first, last = boundary(low, _MINUTE), boundary(high, _MINUTE)
    scan = Scan(table, session.page_rows(codec), None, table.parts(key), first, last)
    for rows in pages(session.rows, scan):
        yield [codec.decode(row) for row in rows if low <= row[_TIME_AT] <= high]


def compact(
    session: Session, now: datetime | None, hours_after: timedelta, days_after: timedelta
) -> int:
    session.check_writable()
    micros = encode_as("now", DATETIME.encode, datetime.now(UTC) if now is None else now)
    if not all(
        isinstance(age, timedelta) and age >= timedelta() for age in (hours_after, days_after)
    ):
        raise InvalidValueError("hours_after and days_after must be timedeltas from zero up")
    seconds = micros // _MICROS
    limits = [
        (_DAY, seconds - days_after.total_seconds()),
        (_HOUR, seconds - hours_after.total_seconds()),
    ]

    def coarse(row: StoredRow) -> StoredRow:
        """The widest bucket around a sample that is old enough as a whole."""
        ends = ((boundary(row[-1] * _MICROS, width), limit) for width, limit in limits)
        return (*row[:-1], next((end for end, limit in ends if end <= limit), row[-1]))

    removed = 0
    for cls in session.schema.declared.values():
        if cls.__kind__ == "series":
            buckets = session.codec(cls).table.by_primary
            rows = session.walk(Scan(buckets, PAGE, columns=buckets.primary))
            # A sample only ever gives way to a later one, so no concurrent write can undo this.
            superseded = (row for row, later in pairwise(rows) if coarse(row) == coarse(later))
            while keys := list(islice(superseded, 10 * PAGE)):
                session.write(Erase(buckets, keys))
                removed += len(keys)
    return removed
