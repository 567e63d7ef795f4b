"""The rows that a run's handlers see: the store, under the blocks that are not committed yet."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial

from state_store.bookkeeping.coverage import check_covered
from state_store.reads import listing
from state_store.reads.by_key import holding
from state_store.reads.listing import Slice
from state_store.reads.references import Pin
from state_store.schema.codec import Codec
from state_store.session import Rows
from state_store.storage import Seek, StoredKey, StoredRow, Table
from state_store.writes.encoding import Staged
from state_store.writes.stream import Run

#: The cache starts afresh once it has taken in about this many bytes.
_CACHE_BYTES = 192 * 2**20
_ENTRY_BYTES = 300
#: A listing sorts uncommitted writes into its page. Beyond this many, committing them is cheaper.
_OVERLAY_BLOCKS = 200
#: After this many requests to a server for a table, it is fetched whole, if it is this small.
_MISSES_BEFORE_WHOLE = 50
_WHOLE_ROWS = 20_000


class Cached(dict[StoredKey, StoredRow | None]):
    """One table's rows, with None for a key that is known to be absent."""

    #: Whether every row of the table is here, so that a miss needs no request.
    whole = False
    misses = 0


class WorkingSet:
    """A cache in which every key that a waiting block wrote is present, so a miss is safe."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._session = run.session
        self._tables: defaultdict[Codec, Cached] = defaultdict(Cached)
        self._bytes = 0
        self._seeker = cache(run.session.storage.seeker)

    def refresh(self) -> None:
        """Catch up with the store between blocks, forgetting what others have changed."""
        run = self._run
        before, reached = run.base, run.committed
        run.refresh()
        head = run.base
        moved = head.upset != before.upset if run.backfill else head.mover != before.mover
        moved = moved or run.committed != reached
        for codec in list(self._tables):
            if moved or head.rewritten.get(codec.name) != before.rewritten.get(codec.name):
                del self._tables[codec]

    def owns(self, codec: Codec) -> bool:
        return not self._run.backfill or codec.name in self._run.backfill

    def open(self, codec: Codec, height: int) -> Cached:
        """The cached rows of a table that a handler is to read at a height."""
        run, name = self._run, codec.name
        if name not in run.read and self.owns(codec):
            # In this order, since a flush in another thread sets them in the other.
            start, committed, head = self._session.schema.starts[name], run.committed, run.base
            if height < start:
                check_covered(self._session, head, name, start, height)
            if committed >= start:
                check_covered(self._session, head, name, start, committed)
        run.read.add(name)
        return self._tables[codec] if self.owns(codec) else Cached()

    def load(self, codec: Codec, cached: Cached, keys: Sequence[StoredKey], height: int) -> None:
        """Fetch keys that are not cached, for the handler of the block at `height`."""
        table, committed = codec.table, self._run.committed
        rows: Rows = []
        if not self.owns(codec):
            _, (rows,) = self._pin(height).read(codec, Seek(table, keys, height))
        elif committed < self._session.schema.starts[codec.name]:
            cached.whole = True
        elif not cached.whole:
            height = committed
            rows = self._seek(table, keys, height)
            cached.misses += 1
            if cached.misses == _MISSES_BEFORE_WHOLE and not self._session.storage.local:
                self._load_whole(codec, cached, height)
        found: dict[StoredKey, StoredRow | None] = dict.fromkeys(keys)
        for row in holding(codec, rows, height) if rows else ():
            found[table.key_of(row)] = row
        if cached.whole:  # and so it may have some of these by now
            found = {key: row for key, row in found.items() if key not in cached}
        cached.update(found)  # all at once: another task may be reading
        self._bytes += _ENTRY_BYTES * len(keys) + codec.size(rows, 0)

    def _load_whole(self, codec: Codec, cached: Cached, height: int) -> None:
        fetch = partial(listing.as_of, self._session.read, self._session, codec, height)
        count = 0
        for rows in listing.all_pages(codec.table, fetch, self._session.page_rows(codec)):
            for row in rows:
                cached.setdefault(codec.table.key_of(row), row)
            count += len(rows)
            self._bytes += _ENTRY_BYTES * len(rows) + codec.size(rows, 0)
            if count > _WHOLE_ROWS or self._bytes > _CACHE_BYTES // 2:
                return
        cached.whole = True

    def keep(self, staged: Staged) -> None:
        """Take in a finished block, which must be waiting or committed by now."""
        self._take_in(staged)
        if self._bytes > _CACHE_BYTES:
            self._tables = defaultdict(Cached)
            for block in self._run.waiting[:]:
                self._take_in(block)
            self._bytes = 0  # those rows are the batch's, which has a bound of its own

    def _take_in(self, block: Staged) -> None:
        for codec, writes in block.writes.items():
            if codec.kind == "entity":
                self._tables[codec].update(writes)
                self._bytes += _ENTRY_BYTES * len(writes) + codec.size(writes.values(), 0)

    def slice(self, codec: Codec, staged: Staged, keys: Slice, limit: int) -> Rows:
        """The first rows of a slice, as the handler of `staged` sees them."""
        run, table = self._run, codec.table
        if not self.owns(codec):
            return listing.pinned(self._pin(staged.block.number), codec, keys, limit)
        if len(run.waiting) > _OVERLAY_BLOCKS:
            run.flush()
        # Copies, because other tasks of an async handler may be writing meanwhile.
        overlay = {
            key: row
            for block in [*run.waiting, staged]
            for key, row in block.writes.get(codec, {}).copy().items()
            if keys.holds(table.parts(key))
        }
        upper = table.width + 1
        wanted = limit + sum(row[upper] is not None for row in overlay.values())
        session = self._session
        stored = listing.as_of(session.read, session, codec, run.committed, keys, wanted)
        merged = {table.key_of(row): row for row in stored if table.key_of(row) not in overlay}
        merged.update((key, row) for key, row in overlay.items() if row[upper] is None)
        return [merged[key] for key in sorted(merged, reverse=keys.reverse)[:limit]]

    def _seek(self, table: Table, keys: Sequence[StoredKey], height: int) -> Rows:
        seek = self._seeker(table) if len(keys) == 1 else None
        found = seek(keys[0], height) if seek else None
        if found is None:
            return self._session.rows(Seek(table, keys, height))
        return [(*table.parts(keys[0]), -1, *found[1:])]  # nothing here needs its true `_lower`

    def _pin(self, height: int) -> Pin:
        return Pin(self._session, self._run.base, height, height)
