"""Numbers and times as people and spreadsheets write them.

`1,234` and `01/02/2024` each have two readings. A file is taken to keep to one convention, so its
other values may rule a reading out. If they don't, the value is refused.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal, InvalidOperation
from typing import Generic, TypeVar

from state_store.fields.encodings import EPOCH
from state_store.jobs.importing.request import Dates

T = TypeVar("T")


class Unreadable(Exception):
    """The value at `index` of a list is refused."""

    def __init__(self, index: int, reason: object) -> None:
        super().__init__(str(reason))
        self.index = index


def convert_each(convert: Callable[[T], object], values: Sequence[T]) -> list[object]:
    """Convert every value, or raise `Unreadable` for the first that is refused."""
    converted: list[object] = []
    try:
        converted.extend(map(convert, values))
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise Unreadable(len(converted), error) from None
    return converted


class Conventions(Generic[T]):
    """Keeps the ways of reading that have fitted all of a file's values, the usual one first."""

    def __init__(self, readers: Sequence[Callable[[str], T]], advice: str) -> None:
        self._all = readers
        self._left = readers
        self._advice = advice

    def read(self, texts: Sequence[str], presume: bool = False) -> list[object]:
        """With `presume`, the usual convention is taken if it fits. Raises `Unreadable`."""
        readings, refusals = {}, []
        for reader in self._left:
            try:
                readings[reader] = convert_each(reader, texts)
            except Unreadable as refusal:
                refusals.append(refusal)
        if not readings:
            raise self._explained(max(refusals, key=lambda refusal: refusal.index), texts)
        (usual, first), *others = readings.items()
        self._left = list(readings)
        for _, other in others:
            if other == first:
                continue
            if not (presume and usual is self._all[0]):
                n = next(n for n, value in enumerate(first) if value != other[n])
                raise Unreadable(n, f"it could mean {first[n]} or {other[n]}; {self._advice}")
            self._left = [usual]
        return first

    def assume_usual(self) -> bool:
        """Settle on the usual convention, unless earlier values have ruled it out."""
        if fits := self._all[0] in self._left:
            self._left = self._all[:1]
        return fits

    def _explained(self, refusal: Unreadable, texts: Sequence[str]) -> Unreadable:
        for reader in self._all:
            with suppress(ValueError, OverflowError):
                reader(texts[refusal.index])
                reason = f"other values of the file are written another way; {self._advice}"
                return Unreadable(refusal.index, reason)
        return refusal


_HEX = re.compile(r"-?0[xX][0-9a-fA-F]+")
_SPACES = " \u00a0\u202f'\u2019"


def _number_reader(point: str, thousands: str) -> Callable[[str], Decimal]:
    grouped = rf"[1-9]\d{{0,2}}(?P<mark>[{thousands}{_SPACES}])\d{{3}}(?:(?P=mark)\d{{3}})*"
    shape = re.compile(rf"[-+]?(?:{grouped}|\d*)(?:[{point}]\d*)?(?:[eE][-+]?\d{{1,4}})?", re.ASCII)
    plain = str.maketrans(point, ".", thousands + _SPACES)

    def read(text: str) -> Decimal:
        text = text.replace("\u2212", "-")
        if _HEX.fullmatch(text):
            return Decimal(int(text, 16))
        if shape.fullmatch(text) or text.lstrip("+-").lower() in ("inf", "infinity"):
            with suppress(InvalidOperation):
                return Decimal(text.translate(plain))
        raise ValueError("expected a number")

    return read


_NUMBERS = (_number_reader(".", ","), _number_reader(",", "."))


def numbers() -> Conventions[Decimal]:
    return Conventions(_NUMBERS, "write numbers with a decimal point and no thousands separators")


_UNIX = re.compile(r"\d+(\.\d+)?", re.ASCII)
_ZONE = re.compile(r"\s*(UTC|GMT)$", re.IGNORECASE)
_NANOSECONDS = re.compile(r"[.,]\d{6}0*[1-9]")
# These formats are listed because libraries guess. python-dateutil and pandas read "March 2024" and
# "12:30" as whole dates, reverse the sign of "UTC+3" and swap day and month unasked, and dateutil
# takes twice as long. DuckDB's cast refuses "31 Jan 2024" and drops the offset of "UTC+3".
_CLOCKS = (" %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p", "")
_PLAIN_DAYS = ("%Y/%m/%d", "%d/%b/%Y", "%d/%b/%y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_DAY_MARKS = re.compile(r"^(\w+)[-./](\w+)[-./](\d+)T?")
#: A Unix time this large is not in seconds: that would be after the year 5000.
MILLISECONDS = 10**11


def _time_reader(days: Sequence[str], earliest: int) -> Callable[[str], datetime]:
    formats = [
        day + clock + zone
        for day in (*days, *_PLAIN_DAYS)
        for clock in _CLOCKS
        for zone in (("", "%z", " %z") if clock else ("",))
    ]

    def spelt(text: str) -> datetime:
        if _NANOSECONDS.search(text):
            raise ValueError("expected a time in whole microseconds")
        with suppress(ValueError):
            return datetime.fromisoformat(text)
        text = " ".join(_DAY_MARKS.sub(r"\1/\2/\3 ", text).replace(",", " ").split())
        for n, format in enumerate(formats):
            with suppress(ValueError):
                time = datetime.strptime(text, format)
                formats.insert(0, formats.pop(n))  # the next value is likely to look the same
                return time
        raise ValueError("expected a time, such as 2024-01-31T12:00:00Z, or Unix seconds")

    def read(text: str) -> datetime:
        if _HEX.fullmatch(text):
            return _unix(Decimal(int(text, 16)), earliest)
        if _UNIX.fullmatch(text):
            return _unix(Decimal(text), earliest)
        time = spelt(_ZONE.sub("", text))
        return time if time.tzinfo else time.replace(tzinfo=UTC)

    return read


def _unix(count: Decimal, earliest: int) -> datetime:
    if count < earliest or (count < 10**8 and count % 1):
        raise ValueError("it could be Unix seconds or a spreadsheet's date; write it as 2024-01-31")
    micros = count * 1_000_000
    if count >= MILLISECONDS:
        # Only one unit puts a count between 1973 and 2286.
        units = (1000, 1, Decimal("0.001"))
        micros = next((count * it for it in units if 10**14 <= count * it < 10**16), -Decimal(1))
    if micros < 0:
        raise ValueError(
            "expected Unix seconds, milliseconds or microseconds, or a time such as 2024-01-31"
        )
    if micros % 1:
        raise ValueError("expected a time in whole microseconds")
    return EPOCH + timedelta(microseconds=int(micros))


def times(earliest: int, dates: Dates | None) -> Conventions[datetime]:
    """A time without a zone is UTC. A bare number below `earliest` is not taken for Unix time."""
    orders = {
        "day-first": ("%d/%m/%Y", "%d/%m/%y"),
        "month-first": ("%m/%d/%Y", "%m/%d/%y"),
        "year-first": ("%y/%m/%d",),
    }
    readers = [_time_reader(days, earliest) for it, days in orders.items() if dates in (None, it)]
    return Conventions(readers, "give --dates day-first or month-first, or write it as 2024-01-31")
