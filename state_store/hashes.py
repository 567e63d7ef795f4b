"""Block hashes: their spellings, and their stored form.

Some chains write a hash as a number, with or without its leading zeros. A block keeps the spelling
that it was given, and hashes are compared and indexed by their key.
"""

from __future__ import annotations

import re
from typing import Any

from state_store.fields.encodings import bounded, encode_as
from state_store.fields.types import STR
from state_store.limits import MAX_HASH_BYTES

HEX_NUMBER = re.compile(r"0[xX][0-9a-fA-F]+")
#: Most chains' hashes have this many hex digits, and so are their own keys.
_USUAL_DIGITS = 64
_encode_text = bounded(STR.encode, MAX_HASH_BYTES)


def to_hash(value: object) -> str:
    """A hash as text. Raises `InvalidValueError` if it cannot be one."""
    text: str = encode_as("a block hash", _hash, value)
    return text


def _hash(value: Any) -> str:
    if isinstance(value, bytes | bytearray | memoryview):
        value = "0x" + bytes(value).hex()
    text: str = _encode_text(value)
    if HEX_NUMBER.fullmatch(text):
        return text.lower()
    if text[:2] in ("0x", "0X") or text.split() != [text]:
        raise ValueError("expected bytes, 0x and hex digits, or other text without spaces")
    return text


def hash_key(text: str) -> str:
    """The one spelling that all spellings of a hash share: whole bytes, and at least 32."""
    if len(text) == 2 + _USUAL_DIGITS or text[:2] != "0x":
        return text
    digits = text[2:].lstrip("0")
    return "0x" + digits.zfill(max(_USUAL_DIGITS, len(digits) + len(digits) % 2))


def same_hash(a: str | None, b: str | None) -> bool:
    return a == b or (a is not None and b is not None and hash_key(a) == hash_key(b))


def with_digits(text: str, digits: int) -> str:
    """A `0x` hash with as many leading zeros as bring it to this many digits."""
    return "0x" + text[2:].lstrip("0").zfill(digits)


def spellings(text: str) -> set[str]:
    """Every way in which a hash may be written."""
    if text[:2] != "0x":
        return {text}
    return {with_digits(text, digits) for digits in range(1, MAX_HASH_BYTES - 1)}


def store_hash(text: str | None) -> bytes | None:
    """A spelling as stored: 0x00 and its bytes, or 0x01 and its text if not whole hex bytes."""
    if text is None:
        return None
    if text[:2] == "0x" and len(text) % 2 == 0:
        return bytes.fromhex("00" + text[2:])
    return b"\x01" + text.encode()


def load_hash(stored: bytes) -> str:
    return stored[1:].decode() if stored[0] else "0x" + stored[1:].hex()
