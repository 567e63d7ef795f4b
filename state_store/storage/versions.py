"""Whether a version of a row holds at a height.

A version holds from its `_lower` up to, but not at, its `_upper`. The live one has no `_upper`. A
delete is stored as a version with `_upper = _lower`, which holds at no height.
"""

from __future__ import annotations

from collections.abc import Iterable

from state_store.limits import MAX_HEIGHT
from state_store.storage.contract import StoredRow, Table


def holds(upper: int | None, height: int) -> bool:
    """Whether a version that was written at or below a height still holds there."""
    return upper is None or height < upper


def holding(table: Table, rows: list[StoredRow], height: int) -> list[StoredRow]:
    """The rows that hold at a height, among those written at or below it. Events always do."""
    if not table.versioned:
        return rows
    upper = table.upper
    # Most versions are live, and for those the first test saves a call.
    return [row for row in rows if row[upper] is None or holds(row[upper], height)]


def is_delete(table: Table, row: StoredRow) -> bool:
    return table.versioned and bool(row[table.lower] == row[table.upper])


def without_deletes(table: Table, rows: Iterable[StoredRow]) -> list[StoredRow]:
    return [row for row in rows if not is_delete(table, row)]


def ending_at(table: Table, row: StoredRow, upper: int | None) -> StoredRow:
    """The same version with another `_upper`."""
    return (*row[: table.upper], upper, *row[table.upper + 1 :])


def anchor(lower: int, upper: int) -> int:
    """The height with the most trailing zero bits among those at which a closed version holds.

    All versions with one anchor hold there, so no key has two of them. This is the relational
    interval tree of Kriegel, Pötke and Seidl.
    """
    if lower == 0:
        return 0
    bits = ((lower - 1) ^ (upper - 1)).bit_length() - 1
    return (upper - 1) >> bits << bits


def anchors(height: int, first: int = 0, last: int = MAX_HEIGHT) -> list[int]:
    """The anchors from `first` to `last` that a version which holds at a height can have."""
    found = {0, height}
    if height:
        zeros = (height & -height).bit_length()
        found.update((height >> bit | 1) << bit for bit in range(zeros, last.bit_length()))
    return sorted(it for it in found if first <= it <= last)
