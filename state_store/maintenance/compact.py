"""Thinning the old samples of series."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from itertools import pairwise

from state_store.bookkeeping.transactions import Transactions
from state_store.errors import InvalidValueError
from state_store.fields.encodings import encode_as
from state_store.fields.types import DATETIME
from state_store.reads.series import MICROSECONDS, bucket_end
from state_store.storage import PAGE, Erase, Scan, StoredRow, chunks

_HOUR, _DAY = 3600, 86_400
#: The most samples that one commit removes.
_STEP = 10 * PAGE


def compact(
    transactions: Transactions, now: datetime | None, hours_after: timedelta, days_after: timedelta
) -> int:
    transactions.check_writable()
    reader, ages = transactions.reader, {_DAY: days_after, _HOUR: hours_after}
    micros = encode_as("now", DATETIME.encode, datetime.now(UTC) if now is None else now)
    if not all(isinstance(age, timedelta) and age >= timedelta() for age in ages.values()):
        raise InvalidValueError("hours_after and days_after must be timedeltas from zero up")
    limits = [(width, micros // MICROSECONDS - age.total_seconds()) for width, age in ages.items()]

    def widened(key: StoredRow) -> StoredRow:
        """A sample's id, and the widest bucket around it that is old enough as a whole."""
        ends = ((bucket_end(key[-1] * MICROSECONDS, width), limit) for width, limit in limits)
        return (*key[:-1], next((end for end, limit in ends if end <= limit), key[-1]))

    removed = 0
    for cls in reader.catalog.declared.values():
        if cls.__kind__ == "series":
            buckets = reader.codec(cls).table.by_primary
            stored = reader.walk(Scan(buckets, PAGE, columns=buckets.primary))
            # A sample only ever gives way to a later one, so no concurrent write can undo this.
            superseded = (key for key, later in pairwise(stored) if widened(key) == widened(later))
            for keys in chunks(superseded, _STEP):
                transactions.write(Erase(buckets, keys))
                removed += len(keys)
    return removed
