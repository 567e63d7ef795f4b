"""Packing operations into commits, within a handle's batch bounds."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator

from state_store.errors import OversizedBlockWarning
from state_store.storage import BatchBounds, Rows, Table, chunks
from state_store.writes.operations import Append, Operation, Replace, Weight, moves_chain

#: A commit needs statements for the head, the block records, the journal, the bundles, the cursors
#: and the log, and two spare. Each table adds one to end its versions and one to insert others.
_FIXED_STATEMENTS = 8
_TABLE_STATEMENTS = 2


class Batch:
    """Operations that share one commit."""

    def __init__(self, bounds: BatchBounds) -> None:
        self.operations: list[Operation] = []
        self._bounds = bounds
        self._rows = self._bytes = 0
        self._tables: set[object] = set()
        self._most_rows = _most_rows(bounds, 0)
        self._last_on_chain: Operation | None = None

    def add(self, operation: Operation) -> bool:
        """Take an operation if it can share this commit. An empty batch takes any."""
        weight, last = operation.weight, self._last_on_chain
        rows, size = self._rows + _stored_rows(weight), self._bytes + weight.bytes
        tables, most_rows = self._tables, self._most_rows
        if not tables.issuperset(weight.tables):
            tables = tables.union(weight.tables)
            most_rows = _most_rows(self._bounds, len(tables))
        if self.operations and (rows > most_rows or size > self._bounds.bytes):
            return False
        # Blocks above the tip always join each other, and are by far the commonest.
        if not (type(operation) is type(last) is Append) and moves_chain(operation):
            if last and not _is_adjacent(last, operation):
                return False
            self._last_on_chain = operation
        self._rows, self._bytes, self._tables, self._most_rows = rows, size, tables, most_rows
        self.operations.append(operation)
        return True


def batches(bounds: BatchBounds, operations: Iterable[Operation]) -> Iterator[list[Operation]]:
    batch = Batch(bounds)
    for operation in operations:
        if not batch.add(operation):
            yield batch.operations
            (batch := Batch(bounds)).add(operation)
    if batch.operations:
        yield batch.operations


def pieces(
    bounds: BatchBounds, table: Table, pages: Iterable[Rows]
) -> Iterator[tuple[Weight, Rows]]:
    """Rows that need not share a commit, cut small enough to be packed into batches."""
    for page in pages:
        for rows in chunks(page, bounds.rows_per_statement):
            if (size := table.size(rows, len(rows))) <= bounds.bytes // 8:
                yield Weight(len(rows), size, [table]), rows
            else:
                yield from ((Weight(1, table.size([row], 1), [table]), [row]) for row in rows)


def warn_if_oversized(bounds: BatchBounds, height: int, weight: Weight) -> None:
    if weight.bytes > bounds.bytes or _stored_rows(weight) > _most_rows(bounds, len(weight.tables)):
        message = f"block {height} is over {bounds}, and goes as one commit"
        warnings.warn(message, OversizedBlockWarning, stacklevel=4)


def _stored_rows(weight: Weight) -> int:
    """Each write may end a version too, and a block adds its record and its journal entries."""
    return 2 * weight.rows + len(weight.tables) + 1


def _most_rows(bounds: BatchBounds, tables: int) -> int:
    for_one_table = max(bounds.statements - _FIXED_STATEMENTS - _TABLE_STATEMENTS, 1)
    statements = for_one_table - _TABLE_STATEMENTS * (tables - 1 if tables else 0)
    return statements * bounds.rows_per_statement


def _is_adjacent(last: Operation, operation: Operation) -> bool:
    """Whether two operations are ranges that can be planned as one."""
    return (
        isinstance(last, Replace)
        and isinstance(operation, Replace)
        and (operation.first, operation.tables) == (last.last + 1, last.tables)
    )
