"""Values to text and back, and to JSON values that no parser rounds."""

from __future__ import annotations

import math
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec

_TRUE, _FALSE = ("true", "t", "yes", "1", "1.0"), ("false", "f", "no", "0", "0.0")


def parse_integer(text: str) -> int:
    try:
        return int(text, 16 if "x" in text.lower() else 10)
    except ValueError:
        raise ValueError("expected an integer, in decimal or with 0x") from None


def parse_decimal(text: str) -> Decimal:
    try:
        return Decimal(text)
    except InvalidOperation:
        raise ValueError("expected a decimal number") from None


def parse_bytes(text: str) -> bytes:
    try:
        return bytes.fromhex(text.removeprefix("0x"))
    except ValueError:
        raise ValueError("expected 0x and pairs of hex digits") from None


def parse_bool(text: str) -> bool | str:
    """Any other word is returned as it is, for the encoder to refuse."""
    return text.lower() in _TRUE if text.lower() in _TRUE + _FALSE else text


def parse_time(text: str) -> datetime:
    """An ISO 8601 time, which is in UTC if it has no zone."""
    time = datetime.fromisoformat(text)
    return time if time.tzinfo else time.replace(tzinfo=UTC)


_raw_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_unquote = msgspec.json.Decoder(str).decode


def split_list(text: str, quoted: bool) -> list[str | None]:
    """The items of a JSON array as text. Numbers stay as they are spelt, so none is rounded.

    With `quoted`, each item must be a string or null.
    """
    try:
        items = list(map(bytes, _raw_items(text)))
    except (msgspec.DecodeError, RecursionError):
        raise ValueError('expected a JSON array, such as [1, 2] or ["a", "b"]') from None
    texts: list[str | None] = []
    for n, item in enumerate(items, 1):
        if item[:1] == b'"':
            texts.append(_unquote(item))
        elif item == b"null":
            texts.append(None)
        elif quoted or item[:1] in b"[{":
            raise ValueError(f"expected {'text in quotes' if quoted else 'one value'} as item {n}")
        else:
            texts.append(item.decode())
    return texts


def parse_list(parse_item: Callable[[str], Any], quoted: bool, text: str) -> list[Any]:
    return [None if it is None else parse_item(it) for it in split_list(text, quoted)]


def format_decimal(value: Decimal) -> str:
    return format(value, "f")


def float_to_json(value: float) -> float | str:
    return value if math.isfinite(value) else str(Decimal(value))


def exact_json(value: Any) -> Any:
    """A JSON value with text in place of each integer that a double cannot hold."""
    if isinstance(value, dict):
        return {name: exact_json(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(exact_json, value))
    return str(value) if isinstance(value, int) and abs(value) >= 2**53 else value
