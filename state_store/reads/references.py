"""From a height, a hash or a time to a block, and reads that stay on that block."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, date, datetime
from typing import Any

from state_store.blocks import Block, to_height, to_instant
from state_store.bookkeeping.block_records import NUMBER, TIMESTAMP, is_by, load_block
from state_store.bookkeeping.coverage import check_processed, check_readable, unprocessed
from state_store.bookkeeping.hash_index import heights_of
from state_store.bookkeeping.head import Head
from state_store.bookkeeping.log import undoing
from state_store.bookkeeping.reader import Reader
from state_store.errors import (
    BlockNotCoveredError,
    InvalidValueError,
    NoSuchBlockError,
)
from state_store.fields.encodings import encode_as
from state_store.hashes import hash_key, same_hash, spellings, store_hash, to_hash
from state_store.limits import MAX_HEIGHT
from state_store.reads.times import AtHeight, Placed, newest_by, place, records_from
from state_store.schema.codec import Codec
from state_store.storage import Lookup, Query, Rows, Scan
from state_store.storage.layout import BLOCKS, BY_HASH

_REFERENCE = "a block reference (a height, a hash or a time)"


class Pin:
    """A height on the branch that was current at one log position.

    `through` is how far a table must be covered to answer there. It is above the height when the
    pin came from a time, which any block up to the next recorded one might have matched.
    """

    def __init__(self, reader: Reader, head: Head, height: int, through: int) -> None:
        self.reader = reader
        self.height = height
        self.through = through
        self._created = head.created
        self._position = head.position
        self._reverted = False
        self._rewritten: set[str] = set()

    def read(self, codec: Codec, *queries: Query) -> tuple[Head, list[Rows]]:
        """Read a table's state at this height, or raise if the snapshot cannot answer for it."""
        head, results = self.reader.read(*queries)
        self.check(head, codec)
        return head, results

    def check(self, head: Head, codec: Codec) -> None:
        self.check_branch(head, codec.name)
        tip = head.height
        check_readable(self.reader, head, codec, self.height, min(self.through, tip))

    def check_unchanged(self, head: Head, codec: Codec) -> None:
        """Raise if a table's stored rows at this height are not those that it had when pinned."""
        self.check_branch(head, codec.name)
        if 0 <= self.height < head.floors.get(codec.name, 0):
            raise NoSuchBlockError(
                f"block {self.height} was pruned after this read began; read again", "rewritten"
            )

    def check_branch(self, head: Head, name: str) -> None:
        if head.position > self._position:
            for entry in undoing(self.reader, self._position, head):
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


def check_order(first: int, last: int) -> None:
    if first > last:
        raise InvalidValueError(f"first (block {first}) is above last (block {last})")


def locate(reader: Reader, at: object, query: AtHeight | None = None) -> tuple[Head, Pin, Rows]:
    """Resolve a reference, and run `query` at its height in the same snapshot.

    Raises `NoSuchBlockError`, or `BlockNotCoveredError` above the tip or after its time.
    """
    if isinstance(at, datetime):
        placed = place(reader, at, query).check_reached()
        return placed.head, pin_before(reader, placed), placed.rows
    if isinstance(at, str | bytes | bytearray):
        head, height, rows = _by_hash(reader, to_hash(at), query)
    elif isinstance(at, date):
        raise InvalidValueError(f"{at} is a date; give a datetime with a time zone")
    else:
        height = to_height(at, _REFERENCE)
        head, results = reader.read(query(height)) if query else reader.read()
        check_processed(head, height)
        rows = results[0] if query else []
    return head, Pin(reader, head, height, height), rows


def locate_each(reader: Reader, references: Iterable[Any]) -> tuple[list[int], list[Pin]]:
    """The height of each reference, and the pins that a read at them all must check."""
    plain = [it if type(it) is int and 0 <= it <= MAX_HEIGHT else _plain(it) for it in references]
    heights = [it for it in plain if type(it) is int]
    others: list[Any] = list(dict.fromkeys(it for it in plain if type(it) is not int))
    # One request finds nearly all hashes and times. `locate` explains any that it leaves open.
    guesses = [
        _indexed(at) if isinstance(at, str) else newest_by(to_instant(at)[0]) for at in others
    ]
    head, found = reader.read(*(Scan(BLOCKS, 2, first=guess) for guess in guesses))
    pins = [Pin(reader, head, it, it) for it in ((min(heights), max(heights)) if heights else ())]
    if pins:
        check_processed(head, pins[-1].height)
    located, late = {}, []
    for at, records in zip(others, found, strict=True):
        if pin := _confirmed(reader, head, at, records):
            pins.append(pin)
        else:
            late.append(pin := locate(reader, at)[1])
        located[at] = pin.height
    # The heights that a table can answer for have no gap, so the two ends stand for them all.
    pins.sort(key=lambda pin: (pin.height, pin.through))
    return [at if type(at) is int else located[at] for at in plain], pins[:1] + pins[-1:] + late


def _plain(at: Any) -> Any:
    """A reference as an int, a hash's text or a time in UTC, so that equal ones mean the same."""
    check_reference(at)
    if isinstance(at, datetime):
        return encode_as("a block's time", lambda time: time.astimezone(UTC), at)
    return to_hash(at) if isinstance(at, str | bytes | bytearray) else to_height(at)


def _confirmed(reader: Reader, head: Head, at: Any, records: Rows) -> Pin | None:
    """The pin of a reference, if the two records from its guess on leave no doubt about it."""
    if isinstance(at, datetime) and len(records) == 2:
        (before, after), limit = records, to_instant(at)
        if is_by(before, limit) and after[TIMESTAMP] is not None and not is_by(after, limit):
            return pin_before(reader, Placed(head, at, before, after, []))
    if isinstance(at, str) and records and load_block(records[0]).hash == at:
        return Pin(reader, head, records[0][NUMBER], records[0][NUMBER])
    return None


def _indexed(hash: str) -> Scan:
    return Scan(BLOCKS, 1, BY_HASH, equal=(store_hash(hash_key(hash)),), columns=("number",))


def _by_hash(reader: Reader, text: str, query: AtHeight | None) -> tuple[Head, int, Rows]:
    head, records, rows = records_from(reader, _indexed(text), 1, query)
    # Records from format 1 may be indexed by any spelling, and even hold two at two heights.
    if (head.shared_hashes or not head.upgraded) and not (
        records and load_block(records[0]).hash == text
    ):
        heights = sorted(heights_of(reader, spellings(text)).values())
        alike = list(map(load_block, reader.rows(Lookup(BLOCKS, heights))))
        if len(alike) > 1 and not (alike := [block for block in alike if block.hash == text]):
            raise InvalidValueError(
                f"blocks {heights[0]} and {heights[1]} both have the hash {text}, but for its "
                "leading zeros; spell it as one of them does, or give a height"
            )
        if alike:
            head, records, rows = records_from(reader, alike[0].number, 1, query)
            records = [it for it in records if same_hash(load_block(it).hash, text)]
    if not records:
        raise NoSuchBlockError(
            f"no recorded block has the hash {text!r}: it is unknown, or it was reverted",
            "unknown-hash",
        )
    return head, records[0][NUMBER], rows


def pin_before(reader: Reader, placed: Placed) -> Pin:
    """The block before a time, unless one that has not been processed may be the better answer."""
    first, last = placed.between
    if unknown := unprocessed(reader, placed.head, first, last):
        raise BlockNotCoveredError(
            f"{placed.time.isoformat()} may fall in blocks {unknown[0][0]} to {unknown[0][1]}, "
            "which have not been processed; backfill them"
        )
    if not placed.before:
        raise NoSuchBlockError(
            f"{placed.time.isoformat()} is before the first recorded block", "before-first-block"
        )
    return Pin(reader, placed.head, placed.before[NUMBER], last)


def pin_at(reader: Reader, at: object) -> tuple[Head, Pin | None]:
    """Pin a reference, or the tip for None. There is no pin while there is no tip."""
    if at is not None:
        return locate(reader, at)[:2]
    head = reader.fresh()
    tip = head.tip
    return head, None if tip is None else Pin(reader, head, tip, tip)


def find(reader: Reader, at: object) -> tuple[int | None, Block | None]:
    """The height that a reference stands for and the block recorded there, where they exist."""
    try:
        _, pin, rows = locate(reader, at, lambda height: Scan(BLOCKS, 1, first=height))
    except (NoSuchBlockError, BlockNotCoveredError):
        return None, None
    return pin.height, load_block(rows[0]) if rows and rows[0][0] == pin.height else None
