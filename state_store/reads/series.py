"""Reading a series. It keeps one sample for each id in each bucket of time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from state_store.bookkeeping.reader import Reader
from state_store.fields.encodings import encode_as
from state_store.fields.types import DATETIME
from state_store.reads.pairs import newest_up_to, seek_each
from state_store.schema.codec import Codec
from state_store.storage import Scan, StoredKey, pages

#: Where a stored sample has its time. Only the value comes after it.
TIME_AT = -2
MICROSECONDS = 1_000_000


def bucket_end(micros: int, seconds: int = 60) -> int:
    """The Unix second at which a time's bucket ends: the next multiple of `seconds`, or its own."""
    return -(-micros // (seconds * MICROSECONDS)) * seconds


def sample_at(reader: Reader, codec: Codec, id: Any, time: object, *, exact: bool) -> Any:
    """The newest sample up to a time if `exact`, or else up to the end of that time's bucket."""
    micros, table = _micros(time), codec.table
    equal = table.parts(codec.encode_key(id))
    rows = reader.rows(Scan(table, 2, equal=equal, last=bucket_end(micros), reverse=True))
    rows = [row for row in rows if not exact or row[TIME_AT] <= micros]
    return codec.decode(rows[0]) if rows else None


def samples_at(
    reader: Reader, codec: Codec, ids: Sequence[StoredKey], times: Sequence[object]
) -> list[Any]:
    """The newest sample of each id up to its time."""
    micros = list(map(_micros, times))
    # The sample in a time's own bucket may be later than that time, so the one before is read too.
    pairs = zip(ids, map(bucket_end, micros), strict=True)
    rows = reader.rows(seek_each(codec.table, ((id, end - n) for id, end in pairs for n in (0, 1))))
    return [
        row and codec.decode(row) for row in newest_up_to(codec.table, rows, TIME_AT, ids, micros)
    ]


def between(
    reader: Reader, codec: Codec, id: Any, start: object, end: object
) -> Iterator[list[Any]]:
    low, high, table = _micros(start), _micros(end), codec.table
    equal = table.parts(codec.encode_key(id))
    scan = Scan(table, reader.page_rows(codec), None, equal, bucket_end(low), bucket_end(high))
    for rows in pages(reader.rows, scan):
        yield [codec.decode(row) for row in rows if low <= row[TIME_AT] <= high]


def _micros(time: object) -> int:
    micros: int = encode_as("a series' time", DATETIME.encode, time)
    return micros
