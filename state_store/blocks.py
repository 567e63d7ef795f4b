"""What callers hand to the store: blocks, deletes, cursors and reverts."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, TypeAlias

from state_store.errors import InvalidValueError, show
from state_store.fields.encodings import EPOCH, bounded, encode_as
from state_store.fields.types import INT, STR
from state_store.hashes import HEX_NUMBER, hash_key, to_hash
from state_store.limits import MAX_HEIGHT, MAX_KEY_BYTES, MAX_VALUE_BYTES
from state_store.schema.declarations import Entity, Event

#: A height, a hash or an aware time.
BlockRef: TypeAlias = int | str | bytes | datetime
#: Unix seconds, and the microseconds past them.
Instant: TypeAlias = tuple[int, int]

_LAST_SECOND = 253_402_300_799  # of the year 9999
_MICROSECOND = timedelta(microseconds=1)
encode_cursor_key = bounded(STR.encode, MAX_KEY_BYTES)
_encode_cursor_value = bounded(STR.encode, MAX_VALUE_BYTES)


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Block:
    """A block's header. Raises `InvalidValueError` for a bad field.

    Hashes given as bytes or `0x` text become lower-case `0x` text, and their leading zeros make no
    difference; others keep their case. The timestamp becomes whole Unix seconds, from an int,
    decimal text, `0x` text or an aware datetime, whose fraction of a second goes to `microsecond`.
    """

    number: int
    hash: str | None
    timestamp: int | None
    parent_hash: str | None
    microsecond: int = field(default=0, kw_only=True)

    def __init__(
        self,
        number: int,
        hash: str | bytes | None = None,
        timestamp: int | str | datetime | None = None,
        parent_hash: str | bytes | None = None,
        *,
        microsecond: int = 0,
    ) -> None:
        number = to_height(number, "a block's number")
        if type(microsecond) is not int or not 0 <= microsecond < 10**6:
            raise InvalidValueError(
                f"a block's microsecond must be from 0 to 999,999, not {show(microsecond)}"
            )
        if hash is not None:
            hash = to_hash(hash)
        if timestamp is not None:
            given, timestamp = timestamp, encode_as("a block's timestamp", _timestamp, timestamp)
            if isinstance(given, datetime):
                microsecond = to_instant(given)[1]
            if microsecond:
                self.__dict__["microsecond"] = microsecond
        if parent_hash is not None:
            parent_hash = to_hash(parent_hash)
        self.__dict__.update(number=number, hash=hash, timestamp=timestamp, parent_hash=parent_hash)

    @property
    def time(self) -> datetime | None:
        """The timestamp in UTC, with its fraction of a second."""
        if self.timestamp is None:
            return None
        return EPOCH + timedelta(seconds=self.timestamp, microseconds=self.microsecond)

    def __eq__(self, other: object) -> bool:
        return self._identity() == other._identity() if isinstance(other, Block) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        fraction = f", microsecond={self.microsecond}" if self.microsecond else ""
        return (
            f"Block(number={self.number}, hash={self.hash!r}, timestamp={self.timestamp}, "
            f"parent_hash={self.parent_hash!r}{fraction})"
        )

    def _identity(self) -> tuple[object, ...]:
        hashes = (text and hash_key(text) for text in (self.hash, self.parent_hash))
        return self.number, self.timestamp, self.microsecond, *hashes


@dataclass(frozen=True)
class Delete:
    """Removes the row with this key, from its block on."""

    entity: type[Entity]
    key: Any


@dataclass(frozen=True)
class Cursor:
    """Where a source is to resume. The height defaults to its block's, else to the tip."""

    key: str
    value: str
    height: int | None = None

    def __post_init__(self) -> None:
        self.__dict__.update(
            key=encode_as("a cursor's key", encode_cursor_key, self.key),
            value=encode_as("a cursor's value", _encode_cursor_value, self.value),
            height=None if self.height is None else to_height(self.height, "a cursor's height"),
        )


@dataclass(frozen=True)
class Revert:
    """In a stream given to `process`: undo everything above the block `at`."""

    at: BlockRef
    cursor: Cursor | None = None


Mutation: TypeAlias = Entity | Event | Delete
Update: TypeAlias = (
    tuple[Block, Iterable[Mutation]] | tuple[Block, Iterable[Mutation], Cursor | None]
)


def to_height(value: object, what: str = "a height") -> int:
    if type(value) is int and 0 <= value <= MAX_HEIGHT:
        return value
    height: int = encode_as(what, _height, value)
    return height


def to_instant(time: datetime) -> Instant:
    if time.utcoffset() is None:
        raise ValueError("expected a datetime with a time zone")
    return divmod((time - EPOCH) // _MICROSECOND, 10**6)


def _height(value: Any) -> int:
    height: int = INT.encode(value)
    if not 0 <= height <= MAX_HEIGHT:
        raise ValueError("expected a height from 0 to 2**62")
    return height


def _timestamp(value: Any) -> int:
    if isinstance(value, datetime):
        value = to_instant(value)[0]
    elif isinstance(value, str):
        if not (HEX_NUMBER.fullmatch(value) or (value.isascii() and value.isdigit())):
            raise ValueError("expected Unix seconds as decimal or 0x text")
        value = int(value, 10 if value.isdigit() else 16)
    elif isinstance(value, float):
        raise TypeError("expected an int; for a fraction of a second, give an aware datetime")
    seconds: int = INT.encode(value)
    if not 0 <= seconds <= _LAST_SECOND:
        raise ValueError("expected Unix seconds (not milliseconds) from 1970 to 9999")
    return seconds


def check_span(first: object, last: object) -> tuple[int, int]:
    low, high = to_height(first, "a range's first"), to_height(last, "a range's last")
    if low > high:
        raise InvalidValueError(f"a range cannot run from block {low} down to {high}")
    return low, high


def check_block(block: object) -> Block:
    if not isinstance(block, Block):
        raise InvalidValueError(f"expected a Block, not {show(block)}")
    return block


def check_cursor(cursor: object) -> Cursor:
    if not isinstance(cursor, Cursor):
        raise InvalidValueError(f"expected a Cursor, not {show(cursor)}")
    return cursor
