"""Deleting the history that retention no longer needs."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from functools import partial
from itertools import accumulate, islice

from state_store.bookkeeping import journal
from state_store.bookkeeping.coverage import consensus
from state_store.bookkeeping.head import Draft, load_entry
from state_store.errors import InvalidValueError, show
from state_store.results import PruneReport
from state_store.session import PAGE, Session
from state_store.storage import Closed, Erase, Scan, StoredKey, StoredRow, Table, Trim, pages
from state_store.storage.layout import JOURNAL, LOG

#: The most versions to a step, which holds the write lock. Small batch bounds lower it.
_STEP = 100_000
#: The same for entries of the feed.
_STEP_ENTRIES = 10 * PAGE


def prune(session: Session, max_versions: int | None) -> PruneReport:
    if max_versions is not None and not (type(max_versions) is int and max_versions >= 0):
        raise InvalidValueError(f"max_versions must be a count, not {show(max_versions)}")
    bounds = session.batch
    size = min(_STEP, bounds.statements * bounds.rows_per_statement // 3 + 1)
    deleted, first = 0, True
    while True:
        budget = size if max_versions is None else min(size, max_versions - deleted)
        step, wrote = session.transact(partial(_step, session, first, budget, size))
        deleted, first = deleted + step.versions_deleted, False
        if step.complete or not wrote:
            return step._replace(versions_deleted=deleted)


def _step(
    session: Session, first: bool, budget: int, size: int, draft: Draft
) -> tuple[PruneReport, bool]:
    """Plan one commit's share of the work, and say whether there was any that it could do."""
    head, deleted, more = draft.head, 0, False
    if first:
        # In the same commit as the first deletes, so no read answers from partial history.
        _raise_floors(session, draft)
    journals = session.walk_each([journal.scan(name, 0, top) for name, top in head.floors.items()])
    for name, parts in zip(head.floors, journals, strict=True):
        table = session.schema.whole(name).table
        count, more = _trim(session, draft, table, parts, budget - deleted, size)
        deleted += count
        if more:
            break
    more = more or _drop_feed(session, draft)
    highest = max(head.floors.values(), default=None)
    return PruneReport(head.tail.tip, highest, deleted, not more), bool(draft.writes)


def _raise_floors(session: Session, draft: Draft) -> None:
    head, depth = draft.head, session.options.kept_depth
    if depth is None or head.tail.tip is None:
        return
    for name, start in session.schema.starts.items():
        floor = min(head.tail.tip - depth, consensus(session, head, name))
        versioned = session.schema.stored[name].kind == "entity"
        if versioned and floor >= start and floor > head.floors.get(name, -1):
            head.floors = head.floors | {name: floor}


def _trim(
    session: Session, draft: Draft, table: Table, parts: Iterable[StoredRow], budget: int, size: int
) -> tuple[int, bool]:
    """Delete up to `budget` versions of the oldest journalled keys: how many, and if more wait."""
    floor = draft.head.floors[table.name]
    keys: set[StoredKey] = set()
    seen, through, more = 0, -1, False
    for height, writes, some in journal.unpacked(table, parts):
        if height > through and seen >= min(size, 2 * budget + PAGE):
            more = True
            break
        keys.update(some)
        seen, through = seen + writes, height
    if not keys:
        return 0, False
    ended = session.rows(Closed(table, sorted(keys), floor))
    counts = {table.key_of(row): row[-1] for row in ended if row[-1] is not None}
    whole, total = sorted(counts), sum(counts.values())
    if total <= budget:
        draft.writes.append(Erase(JOURNAL, [table.name], (0, through)))
    else:
        sums = [0, *accumulate(map(counts.__getitem__, whole))]
        fit = bisect_right(sums, budget) - 1
        if sums[fit] < budget:
            cut = _upper_of_nth(session, table, whole[fit], budget - sums[fit])
            draft.writes.append(Trim(table, [whole[fit]], cut))
        whole, total, more = whole[:fit], budget, True
    if whole:
        draft.writes.append(Trim(table, whole, floor))
    return total, more


def _upper_of_nth(session: Session, table: Table, key: StoredKey, n: int) -> int:
    """Where a key's nth oldest version ends. Records of deletes are not versions."""
    scan = Scan(table, min(n, 10 * PAGE), equal=table.parts(key), columns=("_lower", "_upper"))
    uppers: list[int] = []
    for rows in pages(session.rows, scan):
        uppers += [upper for lower, upper in rows if lower != upper]
        if len(uppers) >= n:
            return uppers[n - 1]
    return -1  # another pruner got there first, so the guard will refuse this plan


def _drop_feed(session: Session, draft: Draft) -> bool:
    """Drop a page of the oldest log entries that lie below every floor. Says if more may wait."""
    head, stored = draft.head, session.schema.stored
    floors = [head.floors.get(name, 0) for name in stored if stored[name].kind == "entity"]
    floor, seen = min(floors, default=0), 0
    for position, text in islice(session.walk(Scan(LOG, PAGE)), _STEP_ENTRIES if floor else 0):
        entry = load_entry(text)
        if entry.last >= floor:
            break
        seen += 1
        head.dropped = position
        if entry.upsets:
            head.dropped_upset = position
    if head.dropped > draft.before.dropped:
        draft.writes.append(Erase(LOG, None, (0, head.dropped)))
    return seen == _STEP_ENTRIES
