"""Columns of a file to the stored forms of their fields.

Plain columns take a shortcut through Arrow. All others go value by value through the field's own
encoder, once for each distinct value.
"""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import cached_property
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from state_store.blocks import Block
from state_store.errors import InvalidValueError, show
from state_store.fields.encodings import bounded, pack_items
from state_store.fields.text import split_list
from state_store.fields.types import BIG_INTEGERS, BOOL, DATETIME, INT, INT256, FieldType
from state_store.hashes import store_hash, to_hash
from state_store.jobs.importing import notations
from state_store.jobs.importing.notations import Unreadable, convert_each
from state_store.jobs.importing.request import Dates
from state_store.jobs.importing.source import Batch, Source
from state_store.limits import MAX_HEIGHT, MAX_VALUE_BYTES
from state_store.schema.codec import Codec

_STORED = {
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    str: pa.string(),
    bytes: pa.binary(),
}
_NULLS = pa.array(["", "null", "none", "na", "n/a", "#n/a", "\\n"])
#: PostgreSQL, and so Dune, writes bytes after `\x`. Its COPY doubles the backslash.
_HEX_PREFIX = re.compile(r"0[xX]|\\{1,2}x")
_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)
_pack = bounded(pack_items, MAX_VALUE_BYTES)
_LOST = "its last digits may have been rounded away; export the column again as text"


class Target(NamedTuple):
    """What a column must become."""

    type: FieldType
    optional: bool = False
    is_key: bool = False

    @property
    def stored(self) -> Any:
        """The Arrow type of the stored forms."""
        return _STORED[self.type.stored]

    @property
    def any_text(self) -> bool:
        """Whether every text is a value, so that none can stand for null or be trimmed."""
        return self.type.textual and not self.type.members


def target_of(codec: Codec, name: str) -> Target:
    within_limits = replace(codec.types[name], encode=codec.encoders[name])
    return Target(within_limits, codec.fields[name].optional, name in codec.table.id)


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


def _with_0x(text: str) -> str:
    return "0x" + text[prefix.end() :] if (prefix := _HEX_PREFIX.match(text)) else text


_HASH = FieldType("hash", bytes, _hash, python=str, from_text=_with_0x)
_BLOCK_TIME = replace(DATETIME, encode=_microseconds)
#: The columns that say where a row belongs.
ROLES = {
    "block_number": Target(replace(INT, encode=_height)),
    "block_hash": Target(_HASH, optional=True),
    "block_timestamp": Target(_BLOCK_TIME, optional=True),
    "parent_hash": Target(_HASH, optional=True),
    "log_index": Target(INT, optional=True),
    "transaction_index": Target(INT, optional=True),
    "removed": Target(replace(BOOL, encode=_mark), optional=True),
    "deleted": Target(BOOL),
}


class Converter:
    """Converts the columns of one file. `separator` is None unless that is a CSV file."""

    def __init__(self, separator: str | None, dates: Dates | None) -> None:
        self._separator = separator
        self._numbers = notations.numbers()
        self._times = notations.times(10**8, dates)
        self._block_times = notations.times(0, dates)

    def convert(self, column: Any, target: Target) -> Any:
        """An array of stored forms. Raises `Unreadable` with the position of a bad value."""
        column, encode = self._tidied(column, target), target.type.encode
        if column.null_count and not target.optional:
            raise Unreadable(pc.index(column.is_null(), True).as_py(), "it needs a value")
        if column.null_count == len(column):
            return pa.nulls(len(column), target.stored)
        if item := target.type.item:
            return self._lists(column, Target(item, target.type.optional_items))
        with suppress(ValueError, OverflowError):
            if (stored := self._plain(column, target.type)) is not None:
                return stored
        if pa.types.is_nested(column.type):
            encoded = convert_each(lambda it: it if it is None else encode(it), column.to_pylist())
            return pa.array(encoded, target.stored)
        distinct = column.dictionary_encode()
        try:
            encoded = convert_each(encode, self._values(distinct.dictionary, target.type))
        except Unreadable as refusal:
            raise Unreadable(pc.index(distinct.indices, refusal.index).as_py(), refusal) from None
        return pa.array(encoded, target.stored).take(distinct.indices)

    @cached_property
    def _of_items(self) -> Converter:
        """Items are spelt as in JSON, even in CSV, but their dates keep to the file's way."""
        converter = Converter(None, None)
        converter._times = self._times
        return converter

    def _lists(self, column: Any, item: Target) -> Any:
        """Convert Arrow lists or JSON arrays. All their items go through as one column."""
        if column.type == pa.string():
            quoted = item.type.binary
            lists: list[Any] = convert_each(
                lambda text: () if text is None else split_list(text, quoted), column.to_pylist()
            )
            items, lengths = pa.array(chain.from_iterable(lists), pa.string()), map(len, lists)
        elif isinstance(column.type, _LISTS):
            items, lengths = column.flatten(), column.value_lengths().fill_null(0).to_pylist()
        else:
            first = pc.index(column.is_valid(), True).as_py()
            raise Unreadable(first, "expected a list, or a JSON array as text")
        offsets = list(accumulate(lengths, initial=0))
        try:
            stored = self._of_items.convert(items, item).to_pylist()
        except Unreadable as refusal:
            n = bisect_right(offsets, refusal.index) - 1
            raise Unreadable(n, f"item {refusal.index - offsets[n] + 1}: {refusal}") from None
        packed = convert_each(_pack, [stored[start:end] for start, end in pairwise(offsets)])
        return pc.if_else(column.is_valid(), pa.array(packed, pa.binary()), None)

    def _tidied(self, column: Any, target: Target) -> Any:
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if isinstance(column.type, pa.BaseExtensionType):
            column = column.storage
        if column.type in (pa.large_string(), pa.string_view()):
            column = column.cast(pa.string())
        if column.type in (pa.large_binary(), pa.binary_view()):
            column = column.cast(pa.binary())
        if target.any_text and pa.types.is_integer(column.type):
            column = column.cast(pa.string())
        if column.type != pa.string():
            return column
        if target.any_text:
            # Most programs write empty text as they write null, and this field holds no null.
            bare = self._separator and not (target.optional or target.is_key)
            return column.fill_null("") if bare else column
        if target.type.textual:
            return column
        column = pc.utf8_trim_whitespace(column)
        if target.optional and (pc.min(pc.binary_length(column)).as_py() or 0) <= 4:
            return pc.if_else(pc.is_in(pc.ascii_lower(column), _NULLS), None, column)
        return column

    def _plain(self, column: Any, kind: FieldType) -> Any:
        """The stored forms of a column that holds nothing unusual, or None."""
        text = column.type == pa.string()
        counted = kind.python is int or kind is _BLOCK_TIME
        whole = pa.types.is_integer(column.type) or (
            text and counted and _all(column, r"^-?[0-9]{1,78}$")
        )
        if counted and kind.stored is int and whole:
            column = column.cast(pa.int64())
            low, high = (bound.as_py() for bound in pc.min_max(column).values())
            if kind is _BLOCK_TIME:
                seconds = low >= 0 and high < notations.MILLISECONDS
                return pc.multiply(column, 10**6) if seconds else None
            kind.encode(low), kind.encode(high)
            return column
        if kind.sql_family == BIG_INTEGERS and whole and not column.null_count:
            # Arrow's widest number has 76 digits.
            if _all(digits := column.cast(pa.string()), "^[0-9]{1,76}$"):
                return _unsigned(digits, kind)
            return pa.array(map(kind.encode, map(int, column.to_pylist())), pa.binary())
        if (
            kind.binary
            and kind.size
            and text
            and _all(column, f"^0x[0-9a-fA-F]{{{2 * kind.size}}}$")
        ):
            return None if column.null_count else _from_hex(column, kind.size)
        if kind.python is float and text and self._separator in (None, ","):
            plain = _all(column, r"^-?[0-9]{1,30}(\.[0-9]+)?$")
            if plain and (_all(column, "^[^.]*$") or self._numbers.assume_usual()):
                return pc.add(column.cast(pa.float64()), 0.0)
        if (
            kind.python is float
            and column.type == pa.float64()
            and not pc.any(column.is_nan()).as_py()
        ):
            return pc.add(column, 0.0)
        return None

    def _values(self, column: Any, kind: FieldType) -> Sequence[Any]:
        """Distinct values as the field's encoder takes them."""
        times = self._block_times if kind is _BLOCK_TIME else self._times
        if pa.types.is_timestamp(column.type):
            micros = column.cast(pa.timestamp("us", column.type.tz), safe=False)
            if (cut := pc.index(pc.equal(micros, column), False).as_py()) >= 0:
                raise Unreadable(cut, "expected a time in whole microseconds")
            naive = convert_each(lambda scalar: scalar.as_py(), micros.cast(pa.timestamp("us")))
            return convert_each(_aware, naive)
        numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        if kind.python is datetime and numeric:
            return times.read([format(Decimal(str(n)), "f") for n in column.to_pylist()])
        values = column.to_pylist()
        if kind.python is int and isinstance(values[0], bytes):
            if pa.types.is_fixed_size_binary(column.type):
                _check_big_endian(values)
            return convert_each(lambda word: _from_word(word, kind), values)
        if column.type != pa.string():
            exact = 2**24 if column.type == pa.float32() else 2**53
            return convert_each(lambda value: _from_typed(value, kind, exact), values)
        if kind.python is datetime:
            return times.read(values)
        if kind.numeric:
            # Where commas separate the columns, a point is taken for a decimal point. The exception
            # is an integer field, where `1.000` may well mean a thousand.
            presume = self._separator is None or (self._separator == "," and kind.python is not int)
            presume = presume and not any("," in value for value in values)
            numbers = self._numbers.read(values, presume)
            return convert_each(
                lambda pair: self._number(*pair, kind), [*zip(values, numbers, strict=True)]
            )
        return convert_each(lambda text: _from_text(text, kind), values)

    def _number(self, text: str, number: Any, kind: FieldType) -> Any:
        if kind.python is float:
            if number.is_finite() and math.isinf(number):
                raise ValueError("expected a number that a float holds")
            return float(number)
        scientific = "e" in text.lower() and "x" not in text.lower()
        if kind.python is Decimal:
            # Spreadsheets round numbers of twelve digits or more into scientific notation.
            if scientific and self._separator and number.adjusted() >= 11:
                raise ValueError(_LOST)
            return number
        # The notation is harmless if it spells out every digit, and a double could hold them.
        if scientific and (number.as_tuple().exponent > 0 or number.adjusted() >= 15):
            raise ValueError(_LOST)
        return _whole(number)


class Cells:
    """One batch of a file, which knows where its values came from."""

    def __init__(self, source: Source, converter: Converter, batch: Batch) -> None:
        self._source, self._names, self._converter = source, source.names, converter
        self.batch = batch

    def where(self, mask: Any) -> Cells:
        columns = {n: column.filter(mask) for n, column in self.batch.columns.items()}
        return Cells(self._source, self._converter, Batch(self.batch.rows.filter(mask), columns))

    def get(self, n: int, target: Target) -> Any:
        column = self.batch.columns[n]
        if target.is_key and target.any_text:
            self._source.check_unpadded(n, column)
        try:
            return self._converter.convert(column, target)
        except Unreadable as refusal:
            value = column[refusal.index]
            if pa.types.is_temporal(value.type):
                value = value.cast(pa.string())
            elif isinstance(value.type, _LISTS) and pa.types.is_temporal(value.type.value_type):
                value = pa.scalar(value.values and value.values.cast(pa.string()).to_pylist())
            found = f"cannot take {show(value.as_py())}" if value.is_valid else "it is empty"
            name = show(self._names[n]) if self._names[n].strip() else n + 1
            raise InvalidValueError(
                f"row {self.batch.rows[refusal.index]}, column {name}: {found}: {refusal}"
            ) from None

    def name_as(self, n: int, target: Target) -> Any:
        """A column's name as a value."""
        try:
            return self._converter.convert(pa.array([self._names[n].strip()]), target)[0]
        except Unreadable as refusal:
            raise InvalidValueError(
                f"column {show(self._names[n])} is not an id of the series ({refusal}); ignore "
                "it, or map the columns of id and value"
            ) from None


def _all(column: Any, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(column, pattern)).as_py())


def _from_hex(column: Any, size: int) -> Any:
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(column)], column), "")[0].as_py()
    packed = pa.py_buffer(bytes.fromhex(text.replace("0x", "")))
    return pa.Array.from_buffers(pa.binary(size), len(column), [None, packed]).cast(pa.binary())


def _unsigned(digits: Any, kind: FieldType) -> Any:
    """Encode digits as `big_encoder` does: a byte for the length, then the significant bytes."""
    little = digits.cast(pa.decimal256(76, 0)).view(pa.binary(32)).cast(pa.binary())
    body = pc.ascii_ltrim(pc.binary_reverse(little).view(pa.string()), "\0").view(pa.binary())
    leads = pa.array([kind.encode(256**size // 4)[:1] for size in range(33)])
    return pc.binary_join_element_wise(leads.take(pc.binary_length(body)), body, b"")


def _aware(naive: Any) -> datetime:
    return datetime.combine(naive.date(), naive.time(), UTC)


def _whole(number: Any) -> int:
    if not Decimal(number).is_finite() or number != int(number):
        raise ValueError("expected a whole number")
    return int(number)


def _from_word(word: bytes, kind: FieldType) -> int:
    # Other lengths, and digits, are more likely text in a column that is not marked as such.
    if len(word) != 32 or word.removeprefix(b"-").isdigit():
        raise ValueError("expected a number, or 32 big-endian bytes; export the column as text")
    if word[0] >= 0x80 and (kind.size or 0) > (INT256.size or 0):
        raise ValueError("it could be a uint256 or a negative int256; export the column as text")
    return int.from_bytes(word, signed=kind.signed)


def _check_big_endian(words: Sequence[bytes]) -> None:
    """ClickHouse writes such columns little-endian, and then the padding is at the end."""
    padding = (bytes(8), b"\xff" * 8)
    if all(word[-8:] in padding for word in words):
        for n, word in enumerate(words):
            if word[:8] not in padding:
                raise Unreadable(n, "the column may be little-endian; export it as text")


def _from_typed(value: Any, kind: FieldType, exact: int) -> Any:
    if kind.python is int and isinstance(value, float | Decimal):
        if isinstance(value, float) and abs(value) >= exact:
            raise ValueError(_LOST)
        return _whole(value)
    if kind.python is Decimal and isinstance(value, float):
        if abs(value) >= exact:
            raise ValueError(_LOST)
        return Decimal(repr(value))
    if kind.python is float and isinstance(value, Decimal):
        return float(value)
    if kind.python is bool and value in (0, 1):
        return bool(value)
    return datetime.combine(value, time(), UTC) if type(value) is date else value


def _from_text(text: str, kind: FieldType) -> Any:
    if kind.binary and _HEX_PREFIX.match(text):
        text = _with_0x(text)
    elif kind.binary and kind.python is bytes:  # without a prefix it could be text or base64
        raise ValueError("expected 0x and pairs of hex digits")
    elif kind.binary and text:
        text = "0x" + text
    elif kind.members and text not in kind.members:
        alike = [it for it in kind.members if it.casefold() == text.strip().casefold()]
        text = alike[0] if len(alike) == 1 else text
    return kind.from_text(text)
