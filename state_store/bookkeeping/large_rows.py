"""Keeping a page of rows small in bytes, though one value may take megabytes.

A backend cannot be asked for "as many rows as fit". So the head counts the large rows that each
table has ever been given, and a read asks for as many rows as would fit if they were the largest.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from state_store.storage import PAGE, Table

_PAGE_BYTES = 32 * 2**20
#: A whole page of rows up to this size is within the bytes of a page.
_SMALL_BYTES = _PAGE_BYTES // PAGE
#: Rows to a request, where a table may have large rows that were never counted.
_CAUTIOUS_PAGE = 100

#: For each n, the number of large rows that need 2**n bytes.
Sizes: TypeAlias = dict[int, int]


@lru_cache(maxsize=1024)
def unbounded_columns(table: Table) -> Sequence[int]:
    """The positions of the columns that can make a declared table's row large."""
    if table.name.startswith("_"):
        return ()
    fields = enumerate(table.columns[table.fields], table.fields.start)
    return [n for n, it in fields if it.type.size is None]


def measure(table: Table, values: Sequence[Any]) -> Sizes:
    """The sizes of the large rows in a flat list of values."""
    columns = [values[n :: len(table.columns)] for n in unbounded_columns(table)]
    if sum([max(map(len, filter(None, column)), default=0) for column in columns]) <= _SMALL_BYTES:
        return {}
    sizes = (sum(map(len, filter(None, row))) for row in zip(*columns, strict=True))
    return Counter((size - 1).bit_length() for size in sizes if size > _SMALL_BYTES)


def added(a: Mapping[int, int], b: Mapping[int, int]) -> Sizes:
    return dict(Counter(a) + Counter(b))


def page_rows(sizes: Sizes | None) -> int:
    """How many rows to ask for at once. `sizes` is None if they were never counted."""
    if sizes is None:
        return _CAUTIOUS_PAGE
    rows, room = 0, _PAGE_BYTES
    for bits, count in sorted(sizes.items(), reverse=True):
        if count << bits > room:
            return min(max(rows + (room >> bits), 1), PAGE)
        rows, room = rows + count, room - (count << bits)
    return PAGE
