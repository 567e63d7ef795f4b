"""Values to their stored forms and back.

Stored forms are exact, and they sort as the values do. An encoder raises `TypeError` or
`ValueError` with what it expected; its caller knows which field to blame.
"""

from __future__ import annotations

import json
import math
import operator
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from typing import Any

import msgspec

from state_store.errors import InvalidValueError, show
from state_store.limits import MAX_DECIMAL_DIGITS, MAX_JSON_DEPTH

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
#: Decimal arithmetic that never rounds.
EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
#: The bits of a `BigInt`, apart from its sign.
BIGINT_BITS = 1000
_MICROSECOND = timedelta(microseconds=1)


def encode_str(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError("expected a str")
    if type(value) is not str:
        value = str.__str__(value)
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise ValueError("expected text without lone surrogates") from None
    return value


def encode_bytes(value: Any) -> bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    raise TypeError("expected bytes")


def _integer(value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError("expected an int")
    return operator.index(value)


def encode_int(value: int) -> int:
    if type(value) is not int:
        value = _integer(value)
    if -(2**63) <= value < 2**63:
        return value
    raise ValueError("expected a 64-bit integer; UInt256, Int256 and BigInt hold more")


def unboxed(value: Any) -> Any:
    """A NumPy scalar, as pandas gives them, in its Python form."""
    return value.item() if getattr(value, "shape", None) == () else value


def encode_float(value: Any) -> float:
    if type(value) is not float:
        value = unboxed(value)
        if isinstance(value, bool) or not isinstance(value, float | int):
            raise TypeError("expected a float")
    stored = float(value) + 0.0  # the sum turns -0.0 into 0.0
    if stored != value:
        raise ValueError("expected a number that a float holds exactly, and not NaN")
    return stored


def encode_bool(value: Any) -> bool:
    if not isinstance(flag := value if type(value) is bool else unboxed(value), bool):
        raise TypeError("expected a bool")
    return flag


# A big integer is a lead byte, then its n big-endian bytes. The lead byte is 0x80 + n from zero
# up and 0x7f - n below zero, so the bytes sort as the numbers do.
BIAS = [
    lead << 8 * (lead - 0x80) if lead >= 0x80 else (lead + 1) << 8 * (0x7F - lead)
    for lead in range(256)
]
_from_bytes = int.from_bytes


def big_encoder(bits: int, signed: bool, expected: str) -> Callable[[Any], bytes]:
    """The encoder of integers whose magnitude takes up to `bits` bits, which is at most 1,016."""
    # For each bit length, these hold what to add to the number and how many bytes the sum takes.
    sizes = [(length + 7) // 8 for length in range(bits + 1)]
    up = [(BIAS[0x80 + size], size + 1) for size in sizes]
    down = [(BIAS[0x7F - size], size + 1) for size in sizes if signed]

    def encode(value: int) -> bytes:
        if type(value) is not int:
            value = _integer(value)
        try:
            bias, size = up[value.bit_length()] if value >= 0 else down[(~value).bit_length()]
        except IndexError:
            raise ValueError(f"expected an integer {expected}") from None
        return (value + bias).to_bytes(size)

    return encode


#: Encodes an integer that may be wider than any field, such as a sum.
encode_big = big_encoder(1016, True, "of at most 1,016 bits")


def encode_bigint(value: Any) -> bytes:
    if type(value) is not int:
        value = _integer(value)
    if value.bit_length() > BIGINT_BITS:
        raise ValueError(f"expected an integer from -(2**{BIGINT_BITS}-1) to 2**{BIGINT_BITS}-1")
    return encode_big(value)


def decode_big(stored: bytes) -> int:
    return _from_bytes(stored) - BIAS[stored[0]]


# A decimal is a sign byte, a biased exponent, its digits and a terminator. Below zero all but the
# sign byte is inverted, so these bytes sort as the numbers do too.
_INVERT = bytes(range(255, -1, -1))


def encode_decimal(value: Any) -> bytes:
    if type(value) is int:
        value = Decimal(value)
    if not isinstance(value, Decimal) or not value.is_finite():
        raise TypeError("expected a finite Decimal")
    if not value:
        return b"\x01"
    digits = bytes(digit + 0x30 for digit in value.as_tuple().digits).rstrip(b"0")
    if max(len(digits), abs(value.adjusted())) > MAX_DECIMAL_DIGITS:
        raise ValueError(f"expected digits and an exponent of at most {MAX_DECIMAL_DIGITS}")
    body = (value.adjusted() + 0x8000).to_bytes(2) + digits + b"\x00"
    return b"\x02" + body if value > 0 else b"\x00" + body.translate(_INVERT)


def decode_decimal(stored: bytes) -> Decimal:
    if stored[0] == 1:
        return Decimal(0)
    sign, body = ("", stored[1:]) if stored[0] else ("-", stored[1:].translate(_INVERT))
    digits = body[2:-1].decode()
    exponent = _from_bytes(body[:2]) - 0x8000 - len(digits) + 1
    return Decimal(f"{sign}{digits}{'0' * exponent}E{min(exponent, 0)}")


def encode_datetime(value: Any) -> int:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise TypeError("expected a datetime with a time zone")
    if getattr(value, "nanosecond", 0):
        raise ValueError("expected a time in whole microseconds")
    return (value.astimezone(UTC) - EPOCH) // _MICROSECOND


def decode_datetime(stored: int) -> datetime:
    return EPOCH + stored * _MICROSECOND


_fromhex = bytes.fromhex


def encode_hex(value: Any) -> bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str) and value[:2] in ("0x", "0X"):
        try:
            stored = _fromhex(value[2:])
            if len(stored) * 2 + 2 == len(value):  # fromhex skips spaces
                return stored
        except ValueError:
            pass
    raise ValueError("expected bytes, or 0x and pairs of hex digits")


def encode_address(value: Any) -> bytes:
    try:
        if type(value) is str and len(value) == 42 and value[:2] == "0x":
            stored = _fromhex(value[2:])
        else:
            stored = encode_hex(value)
        if len(stored) == 20:
            return stored
    except ValueError:
        pass
    raise ValueError("expected an address: 20 bytes, or 0x and 40 hex digits")


def decode_hex(stored: bytes) -> str:
    return "0x" + stored.hex()


def _check_json(value: Any, depth: int) -> None:
    """Refuse what `json` would change on the way: tuples, and keys that are not text."""
    if isinstance(value, dict | list):
        if depth >= MAX_JSON_DEPTH:
            raise ValueError(f"expected JSON nested at most {MAX_JSON_DEPTH} deep")
        if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
            raise TypeError("expected JSON, whose keys are str")
        for item in value.values() if isinstance(value, dict) else value:
            _check_json(item, depth + 1)
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError("expected JSON, whose numbers are finite")
    elif not (value is None or isinstance(value, str | int)):
        raise TypeError("expected JSON: dict, list, str, int, float, bool or None")


_dump_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def encode_json(value: Any) -> str:
    _check_json(value, 0)
    return encode_str(_dump_json(value))


# A list is a MessagePack array of its items' stored forms.
pack_items, unpack_items = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode


def encode_list(encode_item: Callable[[Any], Any], optional: bool, values: Any) -> bytes:
    if not isinstance(values, list | tuple):
        raise TypeError("expected a list")
    stored = []
    try:
        for value in values:
            stored.append(None if value is None and optional else encode_item(value))
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"item {len(stored) + 1} is {show(value)}: {error}") from None
    return pack_items(stored)


def decode_list(decode_item: Callable[[Any], Any] | None, stored: bytes) -> list[Any]:
    items: list[Any] = unpack_items(stored)
    return [None if it is None else decode_item(it) for it in items] if decode_item else items


def only_item(stored: bytes) -> bytes:
    """Of a stored list of one item, the bytes that every list with that item has too."""
    return stored[1:]


def encode_as(what: str, encode: Callable[[Any], Any], value: object) -> Any:
    """Run an encoder, and blame `what` with an `InvalidValueError` if it refuses."""
    try:
        return encode(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidValueError(f"{what} cannot be {show(value)}: {error}") from None


def bounded(encode: Callable[[Any], Any], limit: int, why: str = "") -> Callable[[Any], Any]:
    """An encoder that also refuses a stored form of more than `limit` bytes."""
    surely_fits = limit // 4

    def encode_within(value: Any) -> Any:
        stored = encode(value)
        if len(stored) > surely_fits and stored_size(stored) > limit:
            raise ValueError(f"expected at most {limit:,} bytes{why}")
        return stored

    return encode_within


def stored_size(stored: Any) -> int:
    """The bytes that a stored form takes."""
    if type(stored) is str:
        return len(stored) if stored.isascii() else len(stored.encode())
    return len(stored) if type(stored) is bytes else 8


def to_address(value: str | bytes) -> str:
    """An address as lower-case `0x` text. Raises `InvalidValueError` unless it has 20 bytes."""
    return decode_hex(encode_as("an address", encode_address, value))


def to_hex(value: str | bytes) -> str:
    """Bytes or `0x` text as lower-case `0x` text. Raises `InvalidValueError` for anything else."""
    return decode_hex(encode_as("a hex value", encode_hex, value))
