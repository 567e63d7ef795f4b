"""A stretch of a table's keys."""

from __future__ import annotations

from typing import Any, NamedTuple

from state_store.storage import Index, Scan, StoredRow, Table


class Slice(NamedTuple):
    """The keys that start with `prefix` and whose other columns come after `after`."""

    prefix: tuple[Any, ...] = ()
    after: tuple[Any, ...] = ()
    reverse: bool = False

    def scan(
        self, table: Table, index: Index | None, limit: int, columns: tuple[str, ...] | None = None
    ) -> Scan:
        return Scan(table, limit, index, self.prefix, None, None, self.after, self.reverse, columns)

    def past(self, table: Table, row: StoredRow) -> Slice | None:
        """What is left after a row, or None if nothing can be."""
        after = row[len(self.prefix) : table.width]
        return Slice(self.prefix, after, self.reverse) if after else None

    def holds(self, parts: tuple[Any, ...]) -> bool:
        lead, rest = parts[: len(self.prefix)], parts[len(self.prefix) :]
        beyond = not self.after or (rest < self.after if self.reverse else rest > self.after)
        return lead == self.prefix and beyond
