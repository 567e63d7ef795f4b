"""The whole state at an early height, from the journal.

An index would pass over nearly every later key on its way to the few rows that held then.
"""

from __future__ import annotations

from itertools import accumulate
from typing import NamedTuple
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from state_store.bookkeeping import journal
from state_store.bookkeeping.reader import Reader
from state_store.reads.past_pages import Read
from state_store.storage import PAGE, Rows, Scan, Seek, Table
from state_store.storage.layout import BUNDLES
from state_store.storage.versions import holding

#: A height is early if no more writes than this came up to it.
_FEW_WRITES = 2000
#: Fetching a row costs about as much as passing over this many in an index. So a height is not
#: early unless the table has had that many times its writes.
_PASSES_TO_A_FETCH = 40
#: With fewer writes than this, even a pass over all keys is quick.
_SMALL_TABLE = 10_000


class _Survey(NamedTuple):
    """What one look at a table found. Being out of date costs only time."""

    #: The lowest height that is not early.
    late: int
    #: The table is looked at again once it reaches this height.
    due: int


_surveys: WeakKeyDictionary[Reader, dict[str, _Survey]] = WeakKeyDictionary()


def rows_at(read: Read, reader: Reader, table: Table, height: int, top: int) -> Rows | None:
    """A table's rows at a height, or None if that height is not early."""
    surveys = _surveys.setdefault(reader, {})
    if (survey := surveys.get(table.name)) is None or top >= survey.due:
        survey = surveys[table.name] = _survey(read, table.name, top)
    if height >= survey.late:
        return None
    head, (parts,) = read(journal.scan(table.name, 0, height, _FEW_WRITES + 1))
    # After a prune the journal lacks some keys. Large rows would not fit in memory all at once.
    unfit = table.name in head.floors or table.name in head.large_rows
    if unfit or journal.count(parts) > _FEW_WRITES:
        surveys[table.name] = _Survey(0, survey.due)
        return None
    if not table.versioned:
        return read(Scan(table, _FEW_WRITES, last=height))[1][0]
    keys = sorted(journal.summarise(table, parts).keys)
    return holding(table, read(Seek(table, keys, height))[1][0], height)


def _survey(read: Read, name: str, top: int) -> _Survey:
    _, (bundles,) = read(Scan(BUNDLES, PAGE, equal=(name,), columns=("writes",)))
    written = sum(writes for (writes,) in bundles)
    few = 0 if written < _SMALL_TABLE else min(_FEW_WRITES, written // _PASSES_TO_A_FETCH)
    _, (parts,) = read(replace(journal.scan(name, 0, None, few + 1), columns=("height", "writes")))
    totals = zip(parts, accumulate(writes for _, writes in parts), strict=True)
    late = next((height for (height, _), total in totals if total > few), 0)
    return _Survey(late, due=2 * top + 1 - (parts[0][0] if parts else top))
