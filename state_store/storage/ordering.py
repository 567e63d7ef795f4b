"""Scans over rows that a sorted container keeps in memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import total_ordering
from itertools import islice
from typing import Any

from state_store.storage.conditions import matching
from state_store.storage.contract import Rows, Scan, StoredRow


@total_ordering
class _Extreme:
    """A marker that sorts below every value if it is `low`, and otherwise above."""

    def __init__(self, low: bool) -> None:
        self._low = low

    def __lt__(self, other: object) -> bool:
        return self._low and other is not self


_NULL, END = _Extreme(low=True), _Extreme(low=False)


def sortable(values: Iterable[Any]) -> tuple[Any, ...]:
    """A row's place in an index, given its values of the index's columns."""
    return tuple([_NULL if value is None else value for value in values])


def places(scan: Scan) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The place at which a scan's rows begin, and the one before which they end."""
    lead = sortable(scan.equal)
    low = lead if scan.first is None else (*lead, scan.first)
    high = (*lead, END) if scan.last is None else (*lead, scan.last, END)
    below, above = (scan.until, scan.after) if scan.reverse else (scan.after, scan.until)
    return (*lead, *below, END) if below else low, (*lead, *above) if above else high


def first_matching(scan: Scan, rows: Iterator[StoredRow]) -> Rows:
    """What a scan gives, of the whole rows between its places."""
    found: Rows = []
    while some := list(islice(rows, scan.limit - len(found))):
        found += matching(scan.where, scan.table.positions, some) if scan.where else some
    if scan.columns:
        positions = [scan.table.positions[name] for name in scan.columns]
        return [tuple([row[n] for n in positions]) for row in found]
    return found
