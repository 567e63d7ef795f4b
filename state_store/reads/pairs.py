"""Reading many keys, each at a height of its own."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from operator import itemgetter

from state_store.storage import Rows, SeekEach, StoredKey, StoredRow, Table


def seek_each(table: Table, pairs: Iterable[tuple[StoredKey, int]]) -> SeekEach:
    flat = set(pairs) if table.width == 1 else {(*key, height) for key, height in pairs}
    return SeekEach(table, sorted(flat))


def newest_up_to(
    table: Table, rows: Rows, column: int, keys: Sequence[StoredKey], limits: Sequence[int]
) -> list[StoredRow | None]:
    """For each key, its row with the highest value in a column that is not above its limit."""
    by_key: dict[StoredKey, Rows] = {}
    value_of = itemgetter(column)
    for key, row in zip(map(table.key_of, rows := sorted(rows, key=value_of)), rows, strict=True):
        by_key.setdefault(key, []).append(row)
    return [
        own[n - 1] if own and (n := bisect_right(own, limit, key=value_of)) else None
        for own, limit in zip(map(by_key.get, keys), limits, strict=True)
    ]
