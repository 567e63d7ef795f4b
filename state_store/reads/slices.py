"""A stretch of a table's keys."""

from __future__ import annotations

from typing import Any, NamedTuple

from state_store.storage import Index, Scan, StoredRow, Table
from state_store.storage.ordering import places


class Slice(NamedTuple):
    """The keys that start with `prefix`. The other fields bound them as they do a `Scan`."""

    prefix: tuple[Any, ...] = ()
    after: tuple[Any, ...] = ()
    reverse: bool = False
    first: Any = None
    last: Any = None
    until: tuple[Any, ...] = ()

    def scan(
        self, table: Table, index: Index | None, limit: int, columns: tuple[str, ...] | None = None
    ) -> Scan:
        prefix, after, reverse, first, last, until = self
        return Scan(table, limit, index, prefix, first, last, after, reverse, columns, until)

    def past(self, table: Table, row: StoredRow) -> Slice | None:
        """What is left after a row, or None if nothing can be."""
        after = row[len(self.prefix) : table.width]
        first, last = (self.first, None) if self.reverse else (None, self.last)
        return Slice(self.prefix, after, self.reverse, first, last, self.until) if after else None

    def among(self, table: Table, keys: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        low, high = places(self.scan(table, None, 0))
        return [key for key in keys if low <= key < high]
