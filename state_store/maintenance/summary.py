"""A store at a glance, from its bookkeeping alone."""

from __future__ import annotations

from collections import Counter

from state_store.bookkeeping.coverage import coverage_at
from state_store.bookkeeping.reader import Reader
from state_store.results import CursorState, Summary, TableSummary
from state_store.storage import EVERYTHING, Scan
from state_store.storage.layout import BUNDLES, CURSORS


def summary(reader: Reader) -> Summary:
    head, (cursors, bundles) = reader.read(Scan(CURSORS, EVERYTHING), Scan(BUNDLES, EVERYTHING))
    writes: Counter[str] = Counter()
    for name, _, count, _ in bundles:
        writes[name] += count
    tables = [
        TableSummary(
            name,
            stored.kind,
            head.floors.get(name),
            writes[name] if stored.in_blocks else None,
            coverage_at(reader, head, name) if stored.in_blocks else None,
        )
        for name, stored in reader.catalog.stored.items()
    ]
    states = [CursorState(key, value, height, bool(stale)) for key, value, height, stale in cursors]
    return Summary(head.format, head.tip, states, tables, reader.backend.size())
