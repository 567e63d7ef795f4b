"""Which heights a table can answer for."""

from __future__ import annotations

from functools import partial

from state_store.bookkeeping import spans
from state_store.bookkeeping.head import Head
from state_store.bookkeeping.reader import Reader
from state_store.errors import BlockNotCoveredError, BlockNotRetainedError
from state_store.results import Coverage
from state_store.schema.codec import Codec


def consensus(reader: Reader, head: Head, name: str) -> int:
    """The table's consensus height, or one below its start if it has none."""
    return spans.reach(head.covered.get(name, ()), reader.catalog.starts[name])


def _oldest_retained(reader: Reader, head: Head, codec: Codec) -> int:
    """The lowest height that retention and the floor let this handle read."""
    if codec.kind != "entity":
        return 0
    depth = reader.options.readable_depth
    return max(head.floors.get(codec.name, 0), 0 if depth is None else head.height - depth)


def readable(reader: Reader, head: Head, codec: Codec) -> tuple[int, int]:
    """The first and the last height at which this handle can read a table."""
    first = max(reader.catalog.starts[codec.name], _oldest_retained(reader, head, codec))
    return first, consensus(reader, head, codec.name)


def check_processed(head: Head, height: int) -> int:
    """Refuse a height above the tip, and return the tip."""
    tip = head.tip
    if tip is None or height > tip:
        reached = "no block has been applied" if tip is None else f"the tip is {tip}"
        raise BlockNotCoveredError(f"block {height} has not been processed: {reached}")
    return tip


def check_retained(reader: Reader, head: Head, codec: Codec, height: int) -> None:
    tip, first = check_processed(head, height), _oldest_retained(reader, head, codec)
    if height < first:
        floor = head.floors.get(codec.name, 0)
        limit = f"the pruned floor {floor}" if height < floor else "the retention window"
        raise BlockNotRetainedError(
            f"block {height} is below {limit}; this store keeps {first} to {tip} of {codec.name}",
            height,
            first,
            tip,
        )


def check_covered(reader: Reader, head: Head, name: str, first: int, last: int) -> None:
    start = reader.catalog.starts[name]
    if min(first, last) < start:
        raise BlockNotCoveredError(f"block {min(first, last)} is below {name}'s start, {start}")
    if gap := spans.first_gap(head.covered.get(name, ()), first, last):
        raise BlockNotCoveredError(
            f"{name} cannot answer up to block {last}: blocks {gap[0]} to {gap[1]} have "
            "not been processed; backfill them"
        )


def check_readable(reader: Reader, head: Head, codec: Codec, height: int, through: int) -> None:
    """Refuse a read at `height` unless it is retained, and covered up to `through`."""
    first, last = readable(reader, head, codec)
    if not (first <= height <= last and through <= last):
        start = reader.catalog.starts[codec.name]
        if height >= start:
            check_retained(reader, head, codec, height)
        check_covered(reader, head, codec.name, start, through if height >= start else height)


def check_some_retained(reader: Reader, head: Head, height: int) -> None:
    """Refuse a height that none of the declared entities retains."""
    oldest = partial(_oldest_retained, reader, head)
    if entities := reader.catalog.entities:
        check_retained(reader, head, min(entities, key=oldest), height)


def coverage_at(reader: Reader, head: Head, name: str) -> Coverage:
    start, covered, tip = reader.catalog.starts[name], head.covered.get(name, ()), head.tip
    gaps = () if tip is None else spans.missing(covered, start, tip)
    reach = spans.reach(covered, start)
    return Coverage(start, list(covered), list(gaps), reach if reach >= start else None)


def unprocessed(reader: Reader, head: Head, first: int, last: int) -> spans.Spans:
    """The heights in a range, from the lowest start on, that no table covers."""
    if first > last or not reader.catalog.starts:
        return ()
    covered = spans.union(spans.within(ranges, first, last) for ranges in head.covered.values())
    return spans.missing(covered, max(first, min(reader.catalog.starts.values())), last)
