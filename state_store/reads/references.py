"""From a height, a hash or a time to a block, and reads that stay on that block."""

from __future__ import annotations

import math
from collections.abc import Callable
from datetime import date, datetime
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from state_store.blocks import Block, load_block, to_height, to_instant
from state_store.bookkeeping import spans
from state_store.bookkeeping.coverage import check_processed, check_readable
from state_store.bookkeeping.hash_index import heights_of
from state_store.bookkeeping.head import Head
from state_store.errors import (
    BackendError,
    BlockNotCoveredError,
    InvalidValueError,
    NoSuchBlockError,
)
from state_store.fields.types import encode_as
from state_store.hashes import hash_key, load_hash, same_hash, spellings, store_hash, to_hash
from state_store.reads.feed import upsets
from state_store.schema.codec import Codec
from state_store.session import Rows, Session
from state_store.storage import Lookup, Query, Scan, StoredRow
from state_store.storage.layout import BLOCKS, BY_HASH, BY_TIME

#: Makes the query to run at a height, which may be given as the scan that finds it.
AtHeight: TypeAlias = Callable[[int | Scan], Query]

_RECORD = ("number", "hash", "timestamp", "microsecond", "hash_digits")
#: Records to a request, in a search among the blocks of one second.
_WITHIN_A_SECOND = 32
_ATTEMPTS = 10
_REFERENCE = "a block reference (a height, a hash or a time)"


class Pin:
    """A height on the branch that was current at one log position.

    `through` is how far a table must be covered to answer there. It is above the height when the
    pin came from a time, which any block up to the next recorded one might have matched.
    """

    def __init__(self, session: Session, head: Head, height: int, through: int) -> None:
        self.session = session
        self.height = height
        self.through = through
        self._created = head.created
        self._position = head.position
        self._reverted = False
        self._rewritten: set[str] = set()

    def read(self, codec: Codec, *queries: Query) -> tuple[Head, list[Rows]]:
        """Read a table's state at this height, or raise if the snapshot cannot answer for it."""
        head, results = self.session.read(*queries)
        self.check(head, codec)
        return head, results

    def check(self, head: Head, codec: Codec) -> None:
        self.check_branch(head, codec.name)
        tip = head.tail.height
        check_readable(self.session, head, codec, self.height, min(self.through, tip))

    def check_branch(self, head: Head, name: str) -> None:
        if head.position > self._position:
            for entry in upsets(self.session, self._position, head):
                if entry.first <= self.height:
                    self._reverted |= entry.kind == "revert"
                    self._rewritten.update(entry.replaced)
            self._position = head.position
        if self._reverted or head.created != self._created:
            raise NoSuchBlockError(
                f"block {self.height} was reverted after this read began; read again", "reverted"
            )
        if name in self._rewritten:
            raise NoSuchBlockError(
                f"{name} was rewritten at or below block {self.height} after this read began; "
                "read again",
                "rewritten",
            )


def check_reference(at: object) -> None:
    """Refuse what cannot be a block reference, without looking it up."""
    if isinstance(at, datetime):
        encode_as("a block's time", to_instant, at)
    elif isinstance(at, str | bytes | bytearray):
        to_hash(at)
    else:
        to_height(at, _REFERENCE)


def locate(session: Session, at: object, query: AtHeight | None = None) -> tuple[Head, Pin, Rows]:
    """Resolve a reference, and run `query` at its height in the same snapshot.

    Raises `NoSuchBlockError`, or `BlockNotCoveredError` above the tip or after its time.
    """
    if type(at) is date:
        raise InvalidValueError(f"{at} is a date; give a datetime with a time zone")
    if isinstance(at, datetime):
        placed = place(session, at, query)
        placed.check_reached()
        return placed.head, placed.pin(), placed.rows
    if isinstance(at, str | bytes | bytearray):
        head, height, rows = _by_hash(session, to_hash(at), query)
    else:
        height = to_height(at, _REFERENCE)
        head, results = session.read(query(height)) if query else session.read()
        check_processed(head, height)
        rows = results[0] if query else []
    return head, Pin(session, head, height, height), rows


def _records_from(
    session: Session, height: int | Scan, count: int, query: AtHeight | None
) -> tuple[Head, Rows, Rows]:
    """The first records from a height on, and the rows of `query` there."""
    records = Scan(BLOCKS, count, first=height, columns=_RECORD)
    head, found = session.read(records, query(height)) if query else session.read(records)
    return head, found[0], found[1] if query else []


def _by_hash(session: Session, text: str, query: AtHeight | None) -> tuple[Head, int, Rows]:
    indexed = Scan(BLOCKS, 1, BY_HASH, equal=(store_hash(hash_key(text)),), columns=("number",))
    head, records, rows = _records_from(session, indexed, 1, query)
    # Records from format 1 may be indexed by any spelling, and even hold two at two heights.
    exact = records and load_hash(records[0][1]) == text and not records[0][4]
    if (
        (head.shared_hashes or not head.upgraded)
        and not exact
        and (heights := sorted(heights_of(session.rows, spellings(text)).values()))
    ):
        if len(heights) > 1:
            spelt = [
                it[0] for it in session.rows(Lookup(BLOCKS, heights)) if load_block(it).hash == text
            ]
            if not spelt:
                raise InvalidValueError(
                    f"blocks {heights[0]} and {heights[1]} both have the hash {text}, but for its "
                    "leading zeros; spell it as one of them does, or give a height"
                )
            heights = spelt
        head, records, rows = _records_from(session, heights[0], 1, query)
        records = [it for it in records if it[1] and same_hash(load_hash(it[1]), text)]
    if not records:
        raise NoSuchBlockError(
            f"no recorded block has the hash {text!r}: it is unknown, or it was reverted",
            "unknown-hash",
        )
    return head, records[0][0], rows


class Placed(NamedTuple):
    """A time between two block records, either of which may be missing."""

    session: Session
    head: Head
    time: datetime
    before: StoredRow | None
    after: StoredRow | None
    #: What the query found at the block before.
    rows: Rows

    def check_reached(self) -> None:
        """Refuse a time after the newest block's, since blocks up to it may be still to come."""
        if self.after or (self.before and _instant(self.before) == to_instant(self.time)):
            return
        reached = "no block is recorded"
        if self.before:
            number, _, seconds, microsecond, _ = self.before
            newest = Block(number, None, seconds, microsecond=microsecond or 0).time
            reached = f"the newest block, {number}, is of {newest and newest.isoformat()}"
        raise BlockNotCoveredError(
            f"{self.time.isoformat()} has not been reached: {reached}; wait for the indexer, or "
            "leave the time out to read up to the tip"
        )

    @property
    def between(self) -> tuple[int, int]:
        """The heights between the two records."""
        last = self.after[0] - 1 if self.after else self.head.tail.height
        return self.before[0] + 1 if self.before else 0, last

    def pin(self) -> Pin:
        """The block before, unless one that has not been processed may be the better answer."""
        session, head, time = self.session, self.head, self.time.isoformat()
        if unknown := unprocessed(session, head, *self.between):
            raise BlockNotCoveredError(
                f"{time} may fall in blocks {unknown[0][0]} to {unknown[0][1]}, which have not "
                "been processed; backfill them"
            )
        if not self.before:
            raise NoSuchBlockError(
                f"{time} is before the first recorded block", "before-first-block"
            )
        return Pin(session, head, self.before[0], self.between[1])


def place(
    session: Session, time: datetime, query: AtHeight | None = None, *, strictly: bool = False
) -> Placed:
    """Find the newest block up to a time, or `strictly` before it, and the record after that.

    Raises `NoSuchBlockError` if a block without a timestamp leaves that open.
    """
    seconds, microsecond = encode_as("a block's time", to_instant, time)
    limit = (seconds, microsecond - strictly)
    # The index has whole seconds, so its answer is a first guess.
    newest = Scan(BLOCKS, 1, BY_TIME, last=seconds, reverse=True, columns=("number",))
    guess: int | Scan = newest
    for _ in range(_ATTEMPTS):
        head, records, rows = _records_from(session, guess, 2, query)
        before, after, *_ = (*records, None, None)
        if before is None:
            after = next(iter(session.rows(Scan(BLOCKS, 1, columns=_RECORD))), None)
        if (before is None or _instant(before) <= limit) and not (
            after and _instant(after) <= limit
        ):
            break
        stamped = session.walk(replace(newest, limit=_WITHIN_A_SECOND, columns=_RECORD))
        earlier = (record[0] for record in stamped if _instant(record) <= limit)
        guess = next(earlier, replace(newest, last=seconds - 1))
    else:
        raise BackendError(
            f"{time.isoformat()} cannot be placed: the blocks around it keep changing, or their "
            "times are out of order; try again, and then run verify",
            retryable=True,
        )
    if after and after[2] is None:
        raise NoSuchBlockError(
            f"{time.isoformat()} cannot be placed: block {after[0]} has no timestamp; "
            "give it one with record_blocks",
            "missing-timestamps",
        )
    return Placed(session, head, time, before, after, rows)


def _instant(record: StoredRow) -> tuple[float, int]:
    """A record's time, to compare. One without a timestamp is never at or before a time."""
    return math.inf if record[2] is None else record[2], record[3] or 0


def unprocessed(session: Session, head: Head, first: int, last: int) -> spans.Spans:
    """The heights in a range, from the lowest start on, that no table covers."""
    if first > last or not session.schema.starts:
        return ()
    covered = spans.union(spans.within(ranges, first, last) for ranges in head.covered.values())
    return spans.missing(covered, max(first, min(session.schema.starts.values())), last)


def pin_at(session: Session, at: object) -> tuple[Head, Pin | None]:
    """Pin a reference, or the tip for None. There is no pin while there is no tip."""
    if at is not None:
        return locate(session, at)[:2]
    head = session.fresh()
    tip = head.tail.tip
    return head, None if tip is None else Pin(session, head, tip, tip)


def find(session: Session, at: object) -> tuple[int | None, Block | None]:
    """The height that a reference stands for and the block recorded there, where they exist."""
    try:
        _, pin, rows = locate(session, at, lambda height: Scan(BLOCKS, 1, first=height))
    except (NoSuchBlockError, BlockNotCoveredError):
        return None, None
    return pin.height, load_block(rows[0]) if rows and rows[0][0] == pin.height else None
