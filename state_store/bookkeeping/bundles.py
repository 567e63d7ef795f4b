"""Bundles: for each table and thousand heights, a count of writes and a revision."""

from __future__ import annotations

from collections.abc import Iterator

from state_store.bookkeeping import spans
from state_store.bookkeeping.reader import Reader
from state_store.results import Bundle
from state_store.storage import PAGE, Scan
from state_store.storage.layout import BUNDLES

_HEIGHTS = 1000


def bundle_of(height: int) -> int:
    return (height + _HEIGHTS - 1) // _HEIGHTS


def bundle_span(number: int) -> tuple[int, int]:
    return max((number - 1) * _HEIGHTS + 1, 0), number * _HEIGHTS


def bundles_of(reader: Reader, name: str) -> Iterator[Bundle]:
    start = reader.catalog.starts[name]
    head, (rows,) = reader.read(Scan(BUNDLES, PAGE, equal=(name,)))
    while rows:
        covered = head.covered.get(name, ())
        for _, number, writes, revision in rows:
            first, last = bundle_span(number)
            complete = not spans.first_gap(covered, max(first, start), last)
            yield Bundle(number, writes, complete, revision)
        head, (rows,) = reader.read(Scan(BUNDLES, PAGE, equal=(name,), after=(number,)))
