"""A table's rows in the blocks that a stream has not committed, kept for searching."""

from __future__ import annotations

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from datetime import datetime

from sortedcontainers import SortedDict

from state_store.blocks import Block
from state_store.bookkeeping.block_records import store_block
from state_store.fields.types import DATETIME
from state_store.finding.order import Position, identity
from state_store.finding.sources import Walk
from state_store.finding.stretches import Stretch
from state_store.finding.times import time_of
from state_store.limits import MAX_HEIGHT
from state_store.storage import Index, Rows, StoredKey, StoredRow, Table
from state_store.storage.ordering import first_matching, places, sortable
from state_store.storage.versions import is_delete


class Uncommitted:
    """A `finding.sources.Source`. It sorts its rows by an index when that is first walked."""

    revision = 0

    def __init__(self, table: Table, above: int) -> None:
        #: The height up to which the store has the table's rows.
        self.above = above
        #: For some queries, the position up to which all their stored rows are hidden.
        self.hidden_up_to: dict[str, Position] = {}
        #: Hold it for a whole search. The tasks of an async handler may write meanwhile.
        self.lock = threading.RLock()
        #: An entity's newest write of each key, deletes too, and the order of the keys' first ones.
        self._written: dict[StoredKey, StoredRow] = {}
        self._arrivals: dict[StoredKey, int] = {}
        self._table = table
        self._events: Rows = []
        self._records: dict[int, StoredRow] = {}
        self._heights: list[int] = []
        self._orders: dict[Index | None, tuple[list[int], SortedDict]] = {}

    def add(self, block: Block, row: StoredRow) -> None:
        table, old = self._table, None
        with self.lock:
            if table.versioned:
                old = self._written.get(key := table.key_of(row))
                self._written[key] = row
                self._arrivals.setdefault(key, len(self._arrivals))
            else:
                self._events.append(row)
                if block.number not in self._records:
                    self._records[block.number] = store_block(block)
                    self._heights.append(block.number)
            for columns, rows in self._orders.values():
                if old and not is_delete(table, old):
                    del rows[_place(columns, old)]
                if not is_delete(table, row):
                    rows[_place(columns, row)] = row

    def hiding(self) -> Callable[[StoredKey], bool] | None:
        """A test of whether a key has been written by now, which later writes do not change."""
        arrivals, count = self._arrivals, len(self._arrivals)
        return (lambda key: arrivals.get(key, count) < count) if count else None

    def walks(self, stretches: list[Stretch]) -> list[list[Walk]]:
        return [list(map(Walk, stretches))]

    def read(self, walks: Sequence[Walk], limits: Sequence[int]) -> list[Rows]:
        pages = []
        for (stretch, _), limit in zip(walks, limits, strict=True):
            scan, rows = stretch.scan(self._table, limit), self._sorted(stretch.index)
            keys = rows.irange(*places(scan), (True, False), scan.reverse)
            pages.append(first_matching(scan, map(rows.__getitem__, keys)))
        return pages

    def visible(self, rows: Rows) -> Rows:
        return rows

    def blocks(self, heights: list[int]) -> dict[int, StoredRow]:
        return {height: self._records[height] for height in heights}

    def first_height(self, time: datetime, *, inclusive: bool) -> int:
        search = bisect_left if inclusive else bisect_right
        n = search(self._heights, DATETIME.encode(time), key=lambda it: time_of(self._records[it]))
        return self._heights[n] if n < len(self._heights) else MAX_HEIGHT + 1

    def _sorted(self, index: Index | None) -> SortedDict:
        if index not in self._orders:
            table = self._table
            columns = [table.positions[it] for it in (index.columns if index else identity(table))]
            rows = [
                it for it in (*self._written.values(), *self._events) if not is_delete(table, it)
            ]
            self._orders[index] = columns, SortedDict({_place(columns, it): it for it in rows})
        return self._orders[index][1]


def _place(columns: list[int], row: StoredRow) -> tuple[object, ...]:
    return sortable([row[n] for n in columns])
