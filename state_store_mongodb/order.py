"""Tuples of stored values as text that sorts as the tuples do.

BSON orders binary data by length first, so it cannot hold a key. The text of a tuple starts with
the text of each of its prefixes, which makes a prefix one range of an index.
"""

import struct
from collections.abc import Iterable
from typing import Any

#: Sorts after the text of every value.
END = "~"
#: Sorts before the text of every value.
NULL = "-"


def spell(values: Iterable[Any]) -> str:
    return "".join(map(_spell, values))


def _spell(value: int | float | str | bytes | None) -> str:
    if isinstance(value, int):  # a bool is one too
        return f"{value + 2**63:016x}" if value < 2**63 else END
    if value is None:
        return NULL
    if isinstance(value, float):
        # The bits of a float's magnitude sort as the magnitude does.
        bits = int.from_bytes(struct.pack(">d", abs(value)), "big")
        return _spell(-bits if value < 0 else bits)
    # The full stop sorts below every digit, so "a" comes before "ab".
    return (value.encode() if isinstance(value, str) else value).hex() + "."
