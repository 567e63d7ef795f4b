"""Values to text and back, and to JSON values that no parser rounds."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

_TRUE, _FALSE = ("true", "t", "yes", "1", "1.0"), ("false", "f", "no", "0", "0.0")


def parse_integer(text: str) -> int:
    try:
        return int(text, 16 if "x" in text.lower() else 10)
    except ValueError:
        raise ValueError("expected an integer, in decimal or with 0x") from None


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


def parse_list(parse_item: Callable[[str], Any], text: str) -> list[Any]:
    """A JSON array. Its numbers reach `parse_item` as they are spelt, so none is rounded."""
    items = json.loads(text, parse_int=str, parse_float=str, parse_constant=str)
    if not isinstance(items, list) or any(isinstance(it, list | dict) for it in items):
        raise ValueError("expected a JSON array of plain values")
    spelt = (json.dumps(it) if isinstance(it, bool) else it for it in items)
    return [None if it is None else parse_item(it) for it in spelt]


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
