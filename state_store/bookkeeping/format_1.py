"""Reading a store of format 1 as it is.

Its block records lack the last two columns, and each index of an entity holds every version.
"""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from state_store.storage import Index, Query, Scan, Snapshot, Storage, Table
from state_store.storage.layout import BLOCKS

BLOCKS_1 = Table(BLOCKS.name, BLOCKS.columns[:-2], BLOCKS.width, BLOCKS.primary, BLOCKS.indexes)
_ADDED = [column.name for column in BLOCKS.columns[-2:]]


def table_1(table: Table) -> Table:
    """A declared table with the indexes that format 1 gave it."""
    indexes = tuple(
        Index(it.fields[0], it.columns, fields=it.fields) if it.fields else it
        for it in table.indexes
        if it.only != "closed"
    )
    return Table(table.name, table.columns, table.width, table.primary, indexes)


def read(storage: Storage, known: int | None, queries: Sequence[Query]) -> Snapshot:
    """`Storage.read`, with None for each column that is missing. A query must name those last."""
    narrowed = list(map(_narrow, queries))
    snapshot = storage.read(known, [query for query, _ in narrowed])
    snapshot.results = [
        [row + (None,) * missing for row in rows] if missing else rows
        for (_, missing), rows in zip(narrowed, snapshot.results, strict=True)
    ]
    return snapshot


def _narrow(query: Query) -> tuple[Query, int]:
    if query.table is not BLOCKS:
        return query, 0
    if isinstance(query, Scan) and query.columns:
        columns = tuple(name for name in query.columns if name not in _ADDED)
        return replace(query, table=BLOCKS_1, columns=columns), len(query.columns) - len(columns)
    return replace(query, table=BLOCKS_1), len(_ADDED)
