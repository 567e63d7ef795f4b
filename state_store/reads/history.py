"""Reading across heights: a key's versions, the changes between two blocks, and events."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any, TypeVar

from msgspec.structs import replace

from state_store.blocks import Block, load_block
from state_store.bookkeeping import journal
from state_store.bookkeeping.coverage import check_covered, check_retained, oldest_retained
from state_store.errors import InvalidValueError, show
from state_store.reads.by_key import holding
from state_store.reads.references import Pin, locate, pin_at, place
from state_store.results import Change, Version
from state_store.schema.codec import Codec
from state_store.session import Rows, Session
from state_store.storage import Lookup, Query, Scan, Seek, pages
from state_store.storage.layout import BLOCKS

T = TypeVar("T")

_SAMPLE = 100


def started(chunks: Iterator[Iterable[T]]) -> Iterator[T]:
    """Flatten chunks, fetching the first now so that a refusal comes at the call."""
    return chain.from_iterable(chain([next(chunks, ())], chunks))


def versions(
    session: Session, codec: Codec, key: Any, first: object, last: object
) -> Iterator[list[Version[Any]]]:
    table, stored = codec.table, codec.encode_key(key)
    head, top = pin_at(session, last)
    start = session.schema.starts[codec.name]
    asked = None if first is None else locate(session, first)[1]
    if top is None:
        return
    low = (
        asked.height
        if asked
        else min(max(start, oldest_retained(session, head, codec)), top.height)
    )
    _check_order(low, top.height)
    lower, upper = table.width, table.width + 1
    later = Scan(
        table, session.page_rows(codec), equal=table.parts(stored), first=low + 1, last=top.height
    )
    head, (earliest, more) = top.read(codec, Seek(table, [stored], low), later)
    if asked:
        asked.check(head, codec)
    else:
        low = max(low, oldest_retained(session, head, codec))  # the window may have moved on
    rows = holding(codec, earliest + more, low)
    while True:
        yield [
            Version(codec.decode(row), row[lower], row[upper])
            for row in rows
            if row[lower] != row[upper]
        ]
        if len(more) < later.limit:
            return
        reached = more[-1][lower]
        head, (more,) = top.read(codec, replace(later, first=reached + 1))
        check_retained(session, head, codec, max(reached, low))
        rows = holding(codec, more, low)


def changes(session: Session, codec: Codec, a: object, b: object) -> Iterator[list[Change[Any]]]:
    table, pins = codec.table, [locate(session, at)[1] for at in (a, b)]

    def read(*queries: Query) -> list[Rows]:
        head, results = pins[0].read(codec, *queries)
        pins[1].check(head, codec)
        return results

    read()
    low, high = sorted(pin.height for pin in pins)
    parts = session.walk(journal.scan(table.name, low + 1, high))
    keys = sorted(journal.summarise(table, parts).keys)
    read()
    values, size = table.width + 2, session.page_rows(codec)
    for start in range(0, len(keys), size):
        some = keys[start : start + size]
        results = read(*(Seek(table, some, pin.height) for pin in pins))
        before, after = (
            {table.key_of(row): row for row in holding(codec, rows, pin.height)}
            for rows, pin in zip(results, pins, strict=True)
        )
        found = []
        for key in some:
            old, new = before.get(key), after.get(key)
            if (old and old[values:]) != (new and new[values:]):
                change = Change(
                    codec.decode_key(key), old and codec.decode(old), new and codec.decode(new)
                )
                if change.before != change.after:  # JSON can differ in spelling alone
                    found.append(change)
        yield found


def events(
    session: Session,
    codec: Codec,
    first: object,
    last: object,
    where: Mapping[str, Any] | None,
    reverse: bool,
) -> Iterator[list[tuple[Block, Any]]]:
    table, wanted = codec.table, _filters(codec, where)
    low, top = _window(session, codec.name, first, last)
    if top is None:
        return

    def read(query: Query) -> Rows:
        head, (rows,) = session.read(query)
        top.check_branch(head, codec.name)
        through = min(top.through, head.tail.height)
        if low <= through or not (isinstance(first, datetime) or isinstance(last, datetime)):
            check_covered(session, head, codec.name, low, through)
        return rows

    scan = Scan(table, session.page_rows(codec), first=low, last=top.height, reverse=bool(reverse))
    if wanted:
        scans = [
            replace(scan, index=table.index(name), equal=(value,)) for name, value in wanted.items()
        ]
        scan = _sparsest(session, scans)
    lower = table.width
    for rows in pages(read, scan):
        for name, value in wanted.items():
            rows = [row for row in rows if row[codec.positions[name]] == value]
        recorded = read(Lookup(BLOCKS, sorted({row[lower] for row in rows})))
        blocks = {row[0]: load_block(row) for row in recorded}
        yield [(blocks[row[lower]], codec.decode(row)) for row in rows]


def _window(session: Session, name: str, first: object, last: object) -> tuple[int, Pin | None]:
    """The lowest height whose events are wanted, and the highest; None if there is no tip.

    Between two times there may be no block, and then the lowest is above the highest.
    """
    if isinstance(last, datetime):
        end = place(session, last)
        end.check_reached()
        above, through = end.between
        top: Pin | None = Pin(session, end.head, above - 1, through)
    else:
        top = pin_at(session, last)[1]
    low = session.schema.starts[name]
    if isinstance(first, datetime):
        start = place(session, first, strictly=True)
        start.check_reached()
        if isinstance(last, datetime) and first > last:
            raise InvalidValueError(f"first ({first}) is later than last ({last})")
        low = max(low, start.between[0])
    elif first is not None:
        low = locate(session, first)[1].height
        if top and not isinstance(last, datetime):
            _check_order(low, top.height)
    return low, top


def _sparsest(session: Session, scans: list[Scan]) -> Scan:
    """The scan of events with the fewest rows, judged by how far its first few reach."""
    if len(scans) == 1:
        return scans[0]
    _, found = session.read(*(replace(scan, limit=_SAMPLE, columns=("_lower",)) for scan in scans))
    way = 1 if scans[0].reverse else -1
    density = [(len(rows), way * rows[-1][0] if rows else 0) for rows in found]
    return scans[density.index(min(density))]


def writes(session: Session, codec: Codec, first: int, last: int) -> Iterator[Rows]:
    """The stored rows written at these heights, deletes too, by height and key.

    Nothing is checked: the caller must know that the heights stood still meanwhile.
    """
    table, size = codec.table, session.page_rows(codec)
    if codec.kind == "event":
        yield from pages(session.rows, Scan(table, size, first=first, last=last))
        return
    by_height = groupby(journal.entries(session, table, first, last), itemgetter(0))
    wanted = (
        (*table.parts(key), height)
        for height, parts in by_height
        for key in sorted(chain.from_iterable(keys for _, _, keys in parts))
    )
    while some := list(islice(wanted, size)):
        rows = session.rows(Lookup(table.by_primary, some))
        yield sorted(rows, key=itemgetter(table.width, *range(table.width)))


def _filters(codec: Codec, where: Mapping[str, Any] | None) -> dict[str, Any]:
    indexed = [name for name, field in codec.fields.items() if field.indexed]
    if where is not None and not (isinstance(where, Mapping) and set(where) <= set(indexed)):
        raise InvalidValueError(
            f"where must map Indexed fields of {codec.name} ({', '.join(indexed) or 'it has none'})"
            f" to values, not {show(where)}"
        )
    return {name: codec.encode_field(name, value) for name, value in (where or {}).items()}


def _check_order(first: int, last: int) -> None:
    if first > last:
        raise InvalidValueError(f"first (block {first}) is above last (block {last})")
