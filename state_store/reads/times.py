"""Placing a time among the recorded blocks."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from state_store.blocks import to_instant
from state_store.bookkeeping.block_records import NUMBER, TIMESTAMP, is_by, load_block
from state_store.bookkeeping.head import Head
from state_store.bookkeeping.reader import Reader
from state_store.errors import BackendError, BlockNotCoveredError, NoSuchBlockError
from state_store.fields.encodings import encode_as
from state_store.storage import Query, Rows, Scan, StoredRow
from state_store.storage.layout import BLOCKS, BY_TIME

#: Makes the query to run at a height, which may be given as the scan that finds it.
AtHeight: TypeAlias = Callable[[int | Scan], Query]

#: Records to a request, in a search among the blocks of one second.
_WITHIN_A_SECOND = 32
_ATTEMPTS = 10


class Placed(NamedTuple):
    """A time between two block records, either of which may be missing."""

    head: Head
    time: datetime
    before: StoredRow | None
    after: StoredRow | None
    #: What the query found at the block before.
    rows: Rows

    @property
    def between(self) -> tuple[int, int]:
        """The heights between the two blocks."""
        last = self.after[NUMBER] - 1 if self.after else self.head.height
        return self.before[NUMBER] + 1 if self.before else 0, last

    def check_reached(self) -> Placed:
        """Refuse a time after the newest block's, since blocks up to it may be still to come."""
        if self.after:
            return self
        reached = "no block is recorded"
        if self.before and (newest := load_block(self.before).time):
            if newest == self.time:
                return self
            reached = f"the newest block, {self.before[NUMBER]}, is of {newest.isoformat()}"
        raise BlockNotCoveredError(
            f"{self.time.isoformat()} has not been reached: {reached}; wait for the indexer, or "
            "leave the time out to read up to the tip"
        )


def records_from(
    reader: Reader, height: int | Scan, count: int, query: AtHeight | None
) -> tuple[Head, Rows, Rows]:
    """The first block records from a height on, and the rows of `query` there."""
    records = Scan(BLOCKS, count, first=height)
    head, found = reader.read(records, query(height)) if query else reader.read(records)
    return head, found[0], found[1] if query else []


def newest_by(seconds: int) -> Scan:
    """Finds the height of the newest block up to the end of a second."""
    return Scan(BLOCKS, 1, BY_TIME, last=seconds, reverse=True, columns=("number",))


def place(
    reader: Reader, time: datetime, query: AtHeight | None = None, *, strictly: bool = False
) -> Placed:
    """Find the newest block up to a time, or `strictly` before it, and the recorded one after it.

    Raises `NoSuchBlockError` if a block without a timestamp leaves that open.
    """
    seconds, microsecond = encode_as("a block's time", to_instant, time)
    limit = (seconds, microsecond - strictly)
    # The index has whole seconds, so its answer is a first guess.
    newest = newest_by(seconds)
    guess: int | Scan = newest
    for _ in range(_ATTEMPTS):
        head, records, rows = records_from(reader, guess, 2, query)
        before, after, *_ = (*records, None, None)
        if before is None:
            after = next(iter(records_from(reader, 0, 1, None)[1]), None)
        if (before is None or is_by(before, limit)) and not (after and is_by(after, limit)):
            break
        stamped = reader.walk(replace(newest, limit=_WITHIN_A_SECOND, columns=None))
        earlier = (record[NUMBER] for record in stamped if is_by(record, limit))
        guess = next(earlier, replace(newest, last=seconds - 1))
    else:
        raise BackendError(
            f"{time.isoformat()} cannot be placed: the blocks around it keep changing, or their "
            "times are out of order; try again, and then run verify",
            retryable=True,
        )
    if after and after[TIMESTAMP] is None:
        raise NoSuchBlockError(
            f"{time.isoformat()} cannot be placed: block {after[NUMBER]} has no timestamp; "
            "give it one with record_blocks",
            "missing-timestamps",
        )
    return Placed(head, time, before, after, rows)
