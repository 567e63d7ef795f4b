"""Which heights a table can answer for."""

from __future__ import annotations

from collections.abc import Iterator

from state_store.bookkeeping import spans
from state_store.bookkeeping.head import Head
from state_store.errors import BlockNotCoveredError, BlockNotRetainedError
from state_store.results import Bundle, Coverage
from state_store.schema.codec import Codec
from state_store.session import PAGE, Session
from state_store.storage import Scan
from state_store.storage.layout import BUNDLES

BUNDLE = 1000


def bundle_of(height: int) -> int:
    return (height + BUNDLE - 1) // BUNDLE


def bundle_span(number: int) -> tuple[int, int]:
    return max((number - 1) * BUNDLE + 1, 0), number * BUNDLE


def consensus(session: Session, head: Head, name: str) -> int:
    """The table's consensus height, or one below its start if it has none."""
    return spans.reach(head.covered.get(name, ()), session.schema.starts[name])


def oldest_retained(session: Session, head: Head, codec: Codec) -> int:
    """The lowest height that retention and the floor let this handle read."""
    depth, tip = session.options.readable_depth, head.tail.tip
    if codec.kind != "entity":
        return 0
    return max(head.floors.get(codec.name, 0), 0 if depth is None or tip is None else tip - depth)


def check_processed(head: Head, height: int) -> int:
    """Refuse a height above the tip, and return the tip."""
    tip = head.tail.tip
    if tip is None or height > tip:
        reached = "no block has been applied" if tip is None else f"the tip is {tip}"
        raise BlockNotCoveredError(f"block {height} has not been processed: {reached}")
    return tip


def check_retained(session: Session, head: Head, codec: Codec, height: int) -> None:
    tip, first = check_processed(head, height), oldest_retained(session, head, codec)
    if height < first:
        floor = head.floors.get(codec.name, 0)
        limit = f"the pruned floor {floor}" if height < floor else "the retention window"
        raise BlockNotRetainedError(
            f"block {height} is below {limit}; this store keeps {first} to {tip} of {codec.name}",
            height,
            first,
            tip,
        )


def check_covered(session: Session, head: Head, name: str, first: int, last: int) -> None:
    start = session.schema.starts[name]
    if min(first, last) < start:
        raise BlockNotCoveredError(f"block {min(first, last)} is below {name}'s start, {start}")
    if gap := spans.first_gap(head.covered.get(name, ()), first, last):
        raise BlockNotCoveredError(
            f"{name} cannot answer up to block {last}: blocks {gap[0]} to {gap[1]} have "
            "not been processed; backfill them"
        )


def check_readable(session: Session, head: Head, codec: Codec, height: int, through: int) -> None:
    """Refuse a read at `height` unless it is retained, and covered up to `through`."""
    name, start = codec.name, session.schema.starts[codec.name]
    if height < start:
        check_covered(session, head, name, start, height)
    check_retained(session, head, codec, height)
    if through > consensus(session, head, name):
        check_covered(session, head, name, start, through)


def coverage_at(session: Session, head: Head, name: str) -> Coverage:
    start, covered, tip = session.schema.starts[name], head.covered.get(name, ()), head.tail.tip
    gaps = () if tip is None else spans.missing(covered, start, tip)
    reach = spans.reach(covered, start)
    return Coverage(start, list(covered), list(gaps), reach if reach >= start else None)


def bundles(session: Session, codec: Codec) -> Iterator[Bundle]:
    name, start = codec.name, session.schema.starts[codec.name]
    head, (rows,) = session.read(Scan(BUNDLES, PAGE, equal=(name,)))
    while rows:
        covered = head.covered.get(name, ())
        for _, number, writes, revision in rows:
            first, last = bundle_span(number)
            complete = not spans.first_gap(covered, max(first, start), last)
            yield Bundle(number, writes, complete, revision)
        head, (rows,) = session.read(Scan(BUNDLES, PAGE, equal=(name,), after=(rows[-1][1],)))
