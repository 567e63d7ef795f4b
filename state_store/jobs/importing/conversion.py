"""Columns of a file to the stored forms of their fields.

Plain columns take a shortcut through Arrow. All others go value by value through the field's own
encoder, once for each distinct value.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from json import loads
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from state_store.blocks import Block
from state_store.errors import InvalidValueError
from state_store.fields.types import BOOL, INT
from state_store.hashes import store_hash, to_hash
from state_store.jobs.importing import spelling
from state_store.jobs.importing.request import Dates
from state_store.jobs.importing.spelling import Unreadable, each_of
from state_store.limits import MAX_HEIGHT
from state_store.schema.codec import Codec

STORED = {int: pa.int64(), float: pa.float64(), bool: pa.bool_(), str: pa.string()}
_INTEGERS = ("int", "UInt256", "Int256")
_NULLS = pa.array(["", "null", "none", "na", "n/a", "#n/a", "\\n"])
_FLAGS = dict.fromkeys(("true", "t", "yes", "1", "1.0"), True) | dict.fromkeys(
    ("false", "f", "no", "0", "0.0"), False
)
#: PostgreSQL, and so Dune, writes bytes after `\x`. Its COPY doubles the backslash.
_HEX_PREFIX = re.compile(r"0[xX]|\\{1,2}x")
_LOST = "its last digits may have been rounded away; export the column again as text"


class Target(NamedTuple):
    """What a column must become."""

    #: The name of a value type, or "timestamp" or "hash" for those of a block.
    type: str
    stored: Any
    encode: Callable[[Any], Any]
    optional: bool = False
    members: tuple[str, ...] = ()
    is_key: bool = False


def target_of(codec: Codec, name: str) -> Target:
    field, stored = codec.fields[name], codec.cls.__types__[name].stored
    return Target(
        field.type,
        STORED.get(stored, pa.binary()),
        codec._encoders[name],
        field.optional,
        field.members,
        name in codec.table.id,
    )


def _height(value: int) -> int:
    if not 0 <= value <= MAX_HEIGHT:
        raise ValueError("expected a height from 0 to 2**62")
    return value


def _hash(value: Any) -> bytes | None:
    try:
        return store_hash(to_hash(value))
    except InvalidValueError:
        raise ValueError("expected a whole block hash; ignore the column if it has none") from None


def _microseconds(time: datetime) -> int:
    block = Block(0, None, time)
    return (block.timestamp or 0) * 10**6 + block.microsecond


def _mark(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("expected true or false; ignore the column if it marks no removed logs")
    return value


#: The columns that say where a row belongs.
ROLES = {
    "block_number": Target("int", pa.int64(), _height),
    "block_hash": Target("hash", pa.binary(), _hash, True),
    "block_timestamp": Target("timestamp", pa.int64(), _microseconds, True),
    "parent_hash": Target("hash", pa.binary(), _hash, True),
    "log_index": Target("int", pa.int64(), INT.encode, True),
    "transaction_index": Target("int", pa.int64(), INT.encode, True),
    "removed": Target("bool", pa.bool_(), _mark, True),
    "deleted": Target("bool", pa.bool_(), BOOL.encode),
}


class Converter:
    """Converts the columns of one file. `separator` is None unless that is a CSV file."""

    def __init__(self, separator: str | None, dates: Dates | None) -> None:
        self._separator = separator
        self._numbers = spelling.numbers()
        self._times = {
            "datetime": spelling.times(10**8, dates),
            "timestamp": spelling.times(0, dates),
        }

    def convert(self, column: Any, target: Target) -> Any:
        """An array of stored forms. Raises `Unreadable` with the position of a bad value."""
        column = self._tidied(column, target)
        if column.null_count and not target.optional:
            raise Unreadable(pc.index(column.is_null(), True).as_py(), "it needs a value")
        if column.null_count == len(column):
            return pa.nulls(len(column), target.stored)
        with suppress(ValueError, OverflowError):
            if (stored := self._plain(column, target)) is not None:
                return stored
        if pa.types.is_nested(column.type):
            encoded = each_of(lambda v: v if v is None else target.encode(v), column.to_pylist())
            return pa.array(encoded, target.stored)
        distinct = column.dictionary_encode()
        try:
            encoded = each_of(target.encode, self._values(distinct.dictionary, target))
        except Unreadable as refusal:
            raise Unreadable(pc.index(distinct.indices, refusal.index).as_py(), refusal) from None
        return pa.array(encoded, target.stored).take(distinct.indices)

    def _tidied(self, column: Any, target: Target) -> Any:
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if isinstance(column.type, pa.BaseExtensionType):
            column = column.storage
        if column.type in (pa.large_string(), pa.string_view()):
            column = column.cast(pa.string())
        if column.type in (pa.large_binary(), pa.binary_view()):
            column = column.cast(pa.binary())
        if target.type == "str" and pa.types.is_integer(column.type):
            column = column.cast(pa.string())
        if column.type != pa.string():
            return column
        if target.type == "str":
            # Most programs write empty text as they write null, and this field holds no null.
            bare = self._separator and not (target.optional or target.is_key)
            return column.fill_null("") if bare else column
        if target.type == "enum":
            return column
        column = pc.utf8_trim_whitespace(column)
        if target.optional and (pc.min(pc.binary_length(column)).as_py() or 0) <= 4:
            return pc.if_else(pc.is_in(pc.ascii_lower(column), _NULLS), None, column)
        return column

    def _plain(self, column: Any, target: Target) -> Any:
        """The stored forms of a column that holds nothing unusual, or None."""
        kind, text = target.type, column.type == pa.string()
        whole = pa.types.is_integer(column.type) or (
            text and kind in (*_INTEGERS, "timestamp") and _all(column, r"^-?[0-9]{1,78}$")
        )
        if kind in ("int", "timestamp") and whole:
            column = column.cast(pa.int64())
            low, high = (bound.as_py() for bound in pc.min_max(column).values())
            if kind == "timestamp":
                seconds = low >= 0 and high < spelling.MILLISECONDS
                return pc.multiply(column, 10**6) if seconds else None
            target.encode(low), target.encode(high)
            return column
        if kind in _INTEGERS and whole and not column.null_count:
            # Arrow's widest number has 76 digits.
            if _all(digits := column.cast(pa.string()), "^[0-9]{1,76}$"):
                return _unsigned(digits, target)
            return pa.array(map(target.encode, map(int, column.to_pylist())), target.stored)
        if kind == "Address" and text and _all(column, r"^0x[0-9a-fA-F]{40}$"):
            return None if column.null_count else _addresses(column)
        if kind == "float" and text and self._separator in (None, ","):
            plain = _all(column, r"^-?[0-9]{1,30}(\.[0-9]+)?$")
            if plain and (_all(column, "^[^.]*$") or self._numbers.assume_usual()):
                return pc.add(column.cast(pa.float64()), 0.0)
        if kind == "float" and column.type == pa.float64() and not pc.any(column.is_nan()).as_py():
            return pc.add(column, 0.0)
        return None

    def _values(self, column: Any, target: Target) -> Sequence[Any]:
        """Distinct values as the field's encoder takes them."""
        kind = target.type
        if pa.types.is_timestamp(column.type):
            micros = column.cast(pa.timestamp("us", column.type.tz), safe=False)
            if (cut := pc.index(pc.equal(micros, column), False).as_py()) >= 0:
                raise Unreadable(cut, "expected a time in whole microseconds")
            naive = each_of(lambda scalar: scalar.as_py(), micros.cast(pa.timestamp("us")))
            return each_of(_aware, naive)
        numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        if kind in self._times and numeric:
            return self._times[kind].read(
                [format(Decimal(str(n)), "f") for n in column.to_pylist()]
            )
        values = column.to_pylist()
        if kind in _INTEGERS and isinstance(values[0], bytes):
            if pa.types.is_fixed_size_binary(column.type):
                _check_big_endian(values)
            return each_of(lambda word: _from_word(word, signed=kind != "UInt256"), values)
        if column.type != pa.string():
            exact = 2**24 if column.type == pa.float32() else 2**53
            return each_of(lambda value: _from_typed(value, kind, exact), values)
        if kind in self._times:
            return self._times[kind].read(values)
        if kind in (*_INTEGERS, "float", "Decimal"):
            # A point is a decimal point wherever commas are busy separating columns. Only in a
            # whole number is `1.000` doubtful even then.
            presume = self._separator is None or (self._separator == "," and kind not in _INTEGERS)
            presume = presume and not any("," in value for value in values)
            numbers = self._numbers.read(values, presume)
            return each_of(
                lambda pair: self._number(*pair, kind), [*zip(values, numbers, strict=True)]
            )
        return each_of(lambda text: _from_text(text, target), values)

    def _number(self, text: str, number: Any, kind: str) -> Any:
        if kind == "float":
            if number.is_finite() and math.isinf(number):
                raise ValueError("expected a number that a float holds")
            return float(number)
        scientific = "e" in text.lower() and "x" not in text.lower()
        if kind == "Decimal":
            # Spreadsheets turn to this notation at twelve digits.
            if scientific and self._separator and number.adjusted() >= 11:
                raise ValueError(_LOST)
            return number
        # The notation is harmless if it spells out every digit, and a double could hold them.
        if scientific and (number.as_tuple().exponent > 0 or number.adjusted() >= 15):
            raise ValueError(_LOST)
        return _whole(number)


def _all(column: Any, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(column, pattern)).as_py())


def _addresses(column: Any) -> Any:
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(column)], column), "")[0].as_py()
    packed = pa.py_buffer(bytes.fromhex(text.replace("0x", "")))
    return pa.Array.from_buffers(pa.binary(20), len(column), [None, packed]).cast(pa.binary())


def _unsigned(digits: Any, target: Target) -> Any:
    """Big integers: a lead byte that depends on the length, and then the significant bytes."""
    little = digits.cast(pa.decimal256(76, 0)).view(pa.binary(32)).cast(pa.binary())
    body = pc.ascii_ltrim(pc.binary_reverse(little).view(pa.string()), "\0").view(pa.binary())
    leads = pa.array([target.encode(256**size // 4)[:1] for size in range(33)])
    return pc.binary_join_element_wise(leads.take(pc.binary_length(body)), body, b"")


def _aware(naive: Any) -> datetime:
    return datetime.combine(naive.date(), naive.time(), UTC)


def _whole(number: Any) -> int:
    if not Decimal(number).is_finite() or number != int(number):
        raise ValueError("expected a whole number")
    return int(number)


def _from_word(word: bytes, signed: bool) -> int:
    # Other lengths, and digits, are more likely text in a column that is not marked as such.
    if len(word) != 32 or word.removeprefix(b"-").isdigit():
        raise ValueError("expected a number, or 32 big-endian bytes; export the column as text")
    return int.from_bytes(word, signed=signed)


def _check_big_endian(words: Sequence[bytes]) -> None:
    """ClickHouse writes such columns little-endian, and then the padding is at the end."""
    padding = (bytes(8), b"\xff" * 8)
    if all(word[-8:] in padding for word in words):
        for n, word in enumerate(words):
            if word[:8] not in padding:
                raise Unreadable(n, "the column may be little-endian; export it as text")


def _from_typed(value: Any, kind: str, exact: int) -> Any:
    if kind in _INTEGERS and isinstance(value, float | Decimal):
        if isinstance(value, float) and abs(value) >= exact:
            raise ValueError(_LOST)
        return _whole(value)
    if kind == "Decimal" and isinstance(value, float):
        if abs(value) >= exact:
            raise ValueError(_LOST)
        return Decimal(repr(value))
    if kind == "float" and isinstance(value, Decimal):
        return float(value)
    if kind == "bool" and value in (0, 1):
        return bool(value)
    return datetime.combine(value, time(), UTC) if type(value) is date else value


def _from_text(text: str, target: Target) -> Any:
    match target.type:
        case "bool":
            return _FLAGS.get(text.lower(), text)
        case "Json":
            return loads(text)
        case "bytes" | "Hex" | "Address" | "hash" if prefix := _HEX_PREFIX.match(text):
            digits = text[prefix.end() :]
            return bytes.fromhex(digits) if target.type == "bytes" else "0x" + digits
        case "Hex" | "Address" if text:
            return "0x" + text
        case "bytes":
            raise ValueError("expected 0x and pairs of hex digits")
        case "enum" if text not in target.members:
            alike = [it for it in target.members if it.casefold() == text.strip().casefold()]
            return alike[0] if len(alike) == 1 else text
    return text
