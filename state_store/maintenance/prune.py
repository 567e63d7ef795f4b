"""Deleting the history that retention no longer needs."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from functools import partial
from itertools import accumulate, islice

from state_store.bookkeeping import journal
from state_store.bookkeeping.coverage import consensus
from state_store.bookkeeping.draft import Draft
from state_store.bookkeeping.log import load_entry
from state_store.bookkeeping.reader import Reader
from state_store.bookkeeping.transactions import Transactions
from state_store.errors import InvalidValueError, show
from state_store.results import PruneReport
from state_store.storage import PAGE, Closed, Erase, Scan, StoredKey, StoredRow, Table, Trim, pages
from state_store.storage.layout import JOURNAL, LOG

#: The most versions to a step, which holds the write lock. Small batch bounds lower it.
_STEP = 100_000
#: The most entries of the feed that a step removes.
_STEP_ENTRIES = 10 * PAGE


def prune(transactions: Transactions, max_versions: int | None) -> PruneReport:
    if max_versions is not None and not (type(max_versions) is int and max_versions >= 0):
        raise InvalidValueError(f"max_versions must be a count, not {show(max_versions)}")
    size = min(_STEP, transactions.reader.bounds.rows // 3 + 1)
    deleted, first = 0, True
    while True:
        budget = size if max_versions is None else min(size, max_versions - deleted)
        step, wrote = transactions.run(partial(_step, transactions.reader, first, budget, size))
        deleted, first = deleted + step.versions_deleted, False
        if step.complete or not wrote:
            return step._replace(versions_deleted=deleted)


def _step(
    reader: Reader, first: bool, budget: int, size: int, draft: Draft
) -> tuple[PruneReport, bool]:
    """Plan one commit's share of the work, and say whether there was any that it could do."""
    head, deleted, more = draft.head, 0, False
    if first:
        # The floors rise in the commit of the first deletes, so no read sees partial history.
        _raise_floors(reader, draft)
    journals = reader.walk_each([journal.scan(name, 0, top) for name, top in head.floors.items()])
    for name, parts in zip(head.floors, journals, strict=True):
        table = reader.catalog.whole(name).table
        count, more = _trim(reader, draft, table, parts, budget - deleted, size)
        deleted += count
        if more:
            break
    more = more or _drop_feed(reader, draft)
    highest = max(head.floors.values(), default=None)
    return PruneReport(head.tip, highest, deleted, not more), bool(draft.writes)


def _raise_floors(reader: Reader, draft: Draft) -> None:
    head, depth = draft.head, reader.options.kept_depth
    if depth is None or head.tip is None:
        return
    for name, start in reader.catalog.starts.items():
        floor = min(head.tip - depth, consensus(reader, head, name))
        versioned = reader.catalog.stored[name].kind == "entity"
        if versioned and floor >= start and floor > head.floors.get(name, -1):
            head.floors = head.floors | {name: floor}


def _trim(
    reader: Reader, draft: Draft, table: Table, parts: Iterable[StoredRow], budget: int, size: int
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
    ended = reader.rows(Closed(table, sorted(keys), floor))
    counts = {table.key_of(row): row[-1] for row in ended if row[-1] is not None}
    whole, total = sorted(counts), sum(counts.values())
    if total <= budget:
        draft.writes.append(Erase(JOURNAL, [table.name], (0, through)))
    else:
        sums = [0, *accumulate(map(counts.__getitem__, whole))]
        fit = bisect_right(sums, budget) - 1
        if sums[fit] < budget:
            cut = _upper_of_nth(reader, table, whole[fit], budget - sums[fit])
            draft.writes.append(Trim(table, [whole[fit]], cut))
        whole, total, more = whole[:fit], budget, True
    if whole:
        draft.writes.append(Trim(table, whole, floor))
    return total, more


def _upper_of_nth(reader: Reader, table: Table, key: StoredKey, n: int) -> int:
    """Where a key's nth oldest version ends. Records of deletes are not versions."""
    scan = Scan(table, min(n, 10 * PAGE), equal=table.parts(key), columns=("_lower", "_upper"))
    uppers: list[int] = []
    for rows in pages(reader.rows, scan):
        uppers += [upper for lower, upper in rows if lower != upper]
        if len(uppers) >= n:
            return uppers[n - 1]
    return -1  # another pruner got there first, so this plan will be made again


def _drop_feed(reader: Reader, draft: Draft) -> bool:
    """Drop a page of the oldest log entries that lie below every floor. Says if more may wait."""
    head, stored = draft.head, reader.catalog.stored
    floors = [head.floors.get(name, 0) for name in stored if stored[name].kind == "entity"]
    floor, seen = min(floors, default=0), 0
    for position, text in islice(reader.walk(Scan(LOG, PAGE)), _STEP_ENTRIES if floor else 0):
        entry = load_entry(text)
        if entry.last >= floor:
            break
        seen += 1
        head.pruned_position = position
        if entry.undoes:
            head.pruned_undo_position = position
    if head.pruned_position > draft.before.pruned_position:
        draft.writes.append(Erase(LOG, None, (0, head.pruned_position)))
    return seen == _STEP_ENTRIES
