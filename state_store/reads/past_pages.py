"""A page of the rows that held at a past height, found without walking any key's history.

Every key that was ever written is either live or has a delete, so those two indexes name the
candidates. A live version that is old enough is its own answer. Each other candidate takes one
seek, and may turn out to have been absent. Where many are, and few blocks lie on one side of the
height, the journal of those blocks names fewer candidates than the indexes do.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import ge, le
from typing import NamedTuple, TypeAlias

from state_store.bookkeeping import journal
from state_store.bookkeeping.head import Head
from state_store.bookkeeping.reader import Reader
from state_store.limits import MAX_HEIGHT
from state_store.reads.slices import Slice
from state_store.schema.codec import Codec
from state_store.storage import PAGE, Rows, Seek, StoredRow, Table
from state_store.storage.versions import holding

Read: TypeAlias = Callable[..., tuple[Head, list[Rows]]]

#: A part of the journal holds some tens of keys, so reading one costs about as much as seeking this
#: many candidates. One part is read for each such number of candidates that turned out absent.
_MISSES_TO_A_PART = 16
#: No more misses than this count, which bounds a look at 500 parts on each side.
_MOST_MISSES = 8 * PAGE
#: The next request asks for a quarter more than the share of hits so far suggests, and a few more,
#: so that it usually is the last. It grows at most fourfold, in case that share was bad luck.
_MARGIN, _FEW, _GROWTH = 1.25, 8, 4


class _Candidates(NamedTuple):
    live: Rows
    #: `(*key, height)` for deleted or changed keys. One that changed after the page takes a seek.
    others: Rows
    #: The last key up to which these are all the candidates, or None if there are no more.
    end: StoredRow | None


def rows_at(read: Read, reader: Reader, codec: Codec, height: int, keys: Slice, limit: int) -> Rows:
    table = codec.table
    rows: Rows = []
    rest: Slice | None = keys
    step, seen = limit, 0
    while rest and len(rows) < limit:
        head, found = _candidates(read, table, height, rest, step, misses=seen - len(rows))
        if head.tip == height:
            return (rows + found.live)[:limit]
        rows += _versions(read, table, height, found, keys.reverse)
        rest = rest.past(table, found.end) if found.end else None
        seen += len(found.live) + len(found.others)
        expected = int((limit - len(rows)) * (seen + 1) / (len(rows) + 1) * _MARGIN)
        most = max(limit, _GROWTH * head.page_rows(table.name))
        step = _FEW + min(expected, _GROWTH * seen, most)
    return rows[:limit]


def _candidates(
    read: Read, table: Table, height: int, keys: Slice, count: int, misses: int
) -> tuple[Head, _Candidates]:
    """The next `count` keys of each index, or fewer from the journal if it is short enough."""
    scans = [
        keys.scan(table, table.index("_live"), count),
        keys.scan(table, table.index("_deleted"), count, table.primary),
    ]
    misses = min(misses, _MOST_MISSES)
    if parts := misses // _MISSES_TO_A_PART:
        scans.append(journal.scan(table.name, 0, height, parts))
        scans.append(journal.scan(table.name, height + 1, None, parts))
    head, (live, deleted, *sides) = read(*scans)
    if head.tip == height:
        return head, _Candidates(live, [], None)
    if sides:
        below, above = (len(side) < parts and journal.count(side) <= misses for side in sides)
        if below and table.name not in head.floors:
            return head, _Candidates([], _journalled(table, sides[0], keys), None)
        if above:
            changed = _journalled(table, sides[1], keys)
            return head, _up_to(table, live, changed, live[count - 1 :], keys.reverse)
    ends = live[count - 1 :] + deleted[count - 1 :]
    return head, _up_to(table, live, deleted, ends, keys.reverse)


def _up_to(table: Table, live: Rows, others: Rows, ends: Rows, reverse: bool) -> _Candidates:
    """Cut candidates at the nearest end of a full page, beyond which its index may hold more."""
    key_of = table.key_of
    end = (max if reverse else min)(ends, key=key_of, default=None)
    if end and others:
        edge, within = key_of(end), ge if reverse else le
        live, others = ([row for row in it if within(key_of(row), edge)] for it in (live, others))
    return _Candidates(live, others, end)


def _journalled(table: Table, parts: Rows, keys: Slice) -> Rows:
    written = list(map(table.parts, journal.summarise(table, parts).keys))
    return [(*key, MAX_HEIGHT) for key in keys.among(table, written)]


def _versions(read: Read, table: Table, height: int, found: _Candidates, reverse: bool) -> Rows:
    """The candidates' versions that hold at the height, in order."""
    key_of, lower = table.key_of, table.lower
    rows = {key_of(row): row for row in found.live if row[lower] <= height}
    # The page may have ended among one key's deletes, so that key always takes a seek.
    newer = {
        key_of(it) for it in found.live + found.others if it[lower] > height or it is found.end
    }
    if sought := sorted(newer - rows.keys()):
        _, (older,) = read(Seek(table, sought, height))
        rows.update([(key_of(row), row) for row in holding(table, older, height)])
    return [rows[key] for key in sorted(rows, reverse=reverse)]
