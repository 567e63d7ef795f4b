"""The whole state at an early height, from the journal.

An index would pass over nearly every later key on its way to the few rows that held then.
"""

from __future__ import annotations

from itertools import accumulate
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from state_store.bookkeeping import journal
from state_store.bookkeeping.reader import Reader
from state_store.reads.past_pages import Read
from state_store.storage import Rows, Scan, Seek, Table
from state_store.storage.versions import holding

#: A height is early if no more writes than this came up to it.
_FEW_WRITES = 2000
#: For each table, a height that was seen not to be early. Being out of date costs only time.
_late_from: WeakKeyDictionary[Reader, dict[str, int]] = WeakKeyDictionary()


def rows_at(read: Read, reader: Reader, table: Table, height: int) -> Rows | None:
    """A table's rows at a height, or None if that height is not early."""
    late_from = _late_from.setdefault(reader, {})
    if height >= late_from.get(table.name, height + 1):
        return None
    scan = journal.scan(table.name, 0, height, _FEW_WRITES + 1)
    head, (counts,) = read(replace(scan, columns=("height", "writes")))
    totals = zip(counts, accumulate(writes for _, writes in counts), strict=True)
    late = next((at for (at, _), total in totals if total > _FEW_WRITES), None)
    if late is None:
        head, (parts,) = read(scan)
    # After a prune the journal lacks some keys. Large rows would not fit in memory all at once.
    if table.name in head.floors or table.name in head.large_rows:
        late = 0
    if late is not None:
        late_from[table.name] = late
        return None
    if not table.versioned:
        return read(Scan(table, _FEW_WRITES, last=height))[1][0]
    keys = sorted(journal.summarise(table, parts).keys)
    return holding(table, read(Seek(table, keys, height))[1][0], height)
