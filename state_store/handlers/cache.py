"""The rows that a stream's handlers see: the store, under the blocks that are not committed yet."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

from state_store.bookkeeping.coverage import check_covered
from state_store.bookkeeping.reader import Reader
from state_store.handlers.searches import Searches
from state_store.reads import past_pages
from state_store.reads.listing import all_pages
from state_store.reads.references import Pin
from state_store.schema.codec import Codec
from state_store.storage import Rows, Seek, Seeker, StoredKey, StoredRow, Table
from state_store.storage.versions import holding
from state_store.writes.encoding import EncodedBlock
from state_store.writes.stream import Base, Stream

#: The cache starts afresh once it has taken in about this many bytes.
_CACHE_BYTES = 192 * 2**20
#: What Python's objects add to each cached row.
_ENTRY_BYTES = 300
#: After this many requests to a server for a table, it is fetched whole, if it is this small.
_MISSES_BEFORE_WHOLE = 50
_WHOLE_ROWS = 20_000

#: One table's rows, with None for a key that is known to be absent.
Cached: TypeAlias = dict[StoredKey, StoredRow | None]


class Cache:
    """Each cached table has every key that a waiting block wrote, so the store can answer a miss.

    The tasks of an async handler may fetch on several threads at once, so rows are added under a
    lock, and never replace one that is there.
    """

    def __init__(self, reader: Reader, stream: Stream) -> None:
        self.backfill = stream.backfill
        self.searches = Searches(reader, stream)
        self._reader, self._stream = reader, stream
        self._seekers: dict[Table, Seeker | None] = {}
        self._lock = threading.RLock()
        self._tables: dict[Codec, Cached] = {}
        #: The tables whose every row is here, so that a miss needs no request.
        self._whole: set[Codec] = set()
        self._misses: dict[Codec, int] = {}
        self._bytes = 0

    def rows_of(self, codec: Codec, height: int) -> Cached:
        """The cached rows of a table that a handler is to read at a height."""
        first_read = self._stream.note_read(codec.name)
        if not first_read and (rows := self._tables.get(codec)) is not None:
            return rows
        if not self._stream.writes(codec.name):
            return {}  # it may differ at each height
        (_, committed), waiting = self._stream.waiting()
        start = self._check_covered(codec, height)
        with self._lock:
            if codec not in self._tables:
                written = (block.tables.get(codec, {}) for block in waiting)
                self._tables[codec] = {key: row for some in written for key, row in some.items()}
                if committed < start:
                    self._whole.add(codec)
            return self._tables[codec]

    def open_events(self, codec: Codec, height: int) -> None:
        """Refuse to search events that have a gap. None of them is cached."""
        self._stream.note_read(codec.name)
        if self._stream.writes(codec.name):
            self._check_covered(codec, height)

    def is_whole(self, codec: Codec) -> bool:
        return codec in self._whole

    def fetch(
        self,
        codec: Codec,
        cached: Cached,
        keys: Sequence[StoredKey],
        height: int,
    ) -> None:
        """Add to `cached` the rows of keys that it lacks, for the handler of a block."""
        if codec in self._whole:
            return
        table = codec.table
        if self._stream.writes(codec.name):
            height = self._stream.base.height
            rows = self._seek(table, keys, height)
        else:
            _, (rows,) = self._pin(height).read(codec, Seek(table, keys, height))
        with self._lock:
            self._add(table, cached, holding(table, rows, height))
            for key in keys:
                cached.setdefault(key, None)
            self._bytes += _ENTRY_BYTES * (len(keys) - len(rows))
            self._misses[codec] = misses = self._misses.get(codec, 0) + 1
        remote = not self._reader.storage.local
        if misses == _MISSES_BEFORE_WHOLE and remote and self._stream.writes(codec.name):
            self._fetch_whole(codec, cached, height)

    def take_in(self, block: EncodedBlock) -> None:
        """Update the cache with a block that has just joined the stream."""
        if not self._tables:
            return
        with self._lock:
            for codec, written in block.tables.items():
                if (cached := self._tables.get(codec)) is not None:
                    cached.update(written)
                    self._bytes += _ENTRY_BYTES * len(written) + codec.table.size(
                        written.values(), 0
                    )
            if self._bytes > _CACHE_BYTES:
                self._forget(list(self._tables))
                self._bytes = 0

    def forget_changed(self, before: Base, now: Base) -> None:
        """Drop what other writers have changed between two bases of the stream."""
        self.searches.forget()
        old, new = before.head, now.head
        undone, moved = new.undo_position != old.undo_position, new.tip_writer != old.tip_writer
        everything = (undone if self.backfill else moved) or now.height != before.height
        with self._lock:
            self._forget(
                [
                    codec
                    for codec in self._tables
                    if everything or new.rewritten.get(codec.name) != old.rewritten.get(codec.name)
                ]
            )

    def _check_covered(self, codec: Codec, height: int) -> int:
        """Refuse a table that has a gap below a handler's block, and return its start."""
        (head, committed), start = self._stream.base, self._reader.catalog.starts[codec.name]
        if height < start or committed >= start:
            check_covered(
                self._reader, head, codec.name, start, height if height < start else committed
            )
        return start

    def _add(self, table: Table, cached: Cached, rows: Rows) -> None:
        for row in rows:
            cached.setdefault(table.key_of(row), row)
        self._bytes += _ENTRY_BYTES * len(rows) + table.size(rows, 0)

    def _forget(self, codecs: list[Codec]) -> None:
        for codec in codecs:
            del self._tables[codec]
            self._whole.discard(codec)
            self._misses.pop(codec, None)

    def _fetch_whole(self, codec: Codec, cached: Cached, height: int) -> None:
        reader, count = self._reader, 0
        fetch = partial(past_pages.rows_at, reader.read, reader, codec, height)
        for rows in all_pages(codec.table, fetch, reader.page_rows(codec)):
            with self._lock:
                self._add(codec.table, cached, rows)
            if (count := count + len(rows)) > _WHOLE_ROWS or self._bytes > _CACHE_BYTES // 2:
                return
        with self._lock:
            self._whole.add(codec)

    def _seek(self, table: Table, keys: Sequence[StoredKey], height: int) -> Rows:
        if table not in self._seekers:
            self._seekers[table] = self._reader.storage.seeker(table)
        seek = self._seekers[table] if len(keys) == 1 else None
        found = seek(keys[0], height) if seek else None
        if found is None:
            return self._reader.rows(Seek(table, keys, height))
        return [(*table.parts(keys[0]), -1, *found[1:])]  # nothing here needs its true `_lower`

    def _pin(self, height: int) -> Pin:
        return Pin(self._reader, self._stream.base.head, height, height)
