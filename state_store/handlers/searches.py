"""A handler's `find` and `list`: the uncommitted rows, merged with the stored ones."""

from __future__ import annotations

import threading
from typing import Any

from state_store.bookkeeping.reader import Reader
from state_store.errors import InvalidValueError
from state_store.finding import plans, search, times
from state_store.finding.order import Position, identity, order_of
from state_store.finding.plans import Plan
from state_store.finding.query import Query
from state_store.finding.sources import Source, Stored
from state_store.handlers.uncommitted import Uncommitted
from state_store.reads.references import Pin
from state_store.reads.slices import Slice
from state_store.results import Page
from state_store.schema.codec import Codec
from state_store.schema.declarations import BLOCK
from state_store.storage import Rows, StoredKey, StoredRow
from state_store.storage.conditions import NEVER, Comparison, all_of
from state_store.writes.encoding import EncodedBlock
from state_store.writes.stream import Stream

#: A search that passes over this many more hidden rows than it wants commits the finished blocks.
_MOST_HIDDEN = 256


class Searches:
    def __init__(self, reader: Reader, stream: Stream) -> None:
        self._reader, self._stream = reader, stream
        self._lock = threading.Lock()
        #: The tables that have been searched. `note_write` must be told of each of their writes.
        self.tables: dict[Codec, Uncommitted] = {}

    def note_write(self, codec: Codec, block: EncodedBlock, key: StoredKey) -> None:
        with self._lock:
            if (uncommitted := self.tables.get(codec)) is None:
                return
            if uncommitted.above == self._stream.base.height:
                uncommitted.add(block.block, block.tables[codec][key])
            else:  # its rows have been committed, and the next search starts afresh
                del self.tables[codec]

    def find(
        self, block: EncodedBlock, query: Query, after: Position | None, limit: int
    ) -> Page[Any]:
        uncommitted, stored = self._sources(block, query.codec)

        def blocks(heights: list[int]) -> dict[int, StoredRow]:
            if uncommitted is None:
                return stored.blocks(heights)
            newer = uncommitted.blocks([it for it in heights if it > uncommitted.above])
            return newer | stored.blocks([it for it in heights if it not in newer])

        rows = self._rows(uncommitted, stored, query, after, limit + 1)
        return search.page(blocks, query, rows, limit)

    def slice(self, block: EncodedBlock, codec: Codec, keys: Slice, limit: int) -> Rows:
        id = codec.table.id
        prefix = zip(id, keys.prefix, strict=False)
        condition = all_of(Comparison(name, "in", frozenset([it])) for name, it in prefix)
        query = Query(codec, condition, order_of(codec, id, (keys.reverse,) * len(id)))
        after = keys.prefix + keys.after if keys.after else None
        return self._rows(*self._sources(block, codec), query, after, limit)

    def _rows(
        self,
        uncommitted: Uncommitted | None,
        stored: Stored,
        query: Query,
        after: Position | None,
        count: int,
    ) -> Rows:
        rows: Rows = []
        most = self._stream.base.head.page_rows(query.codec.name)
        # The uncommitted rows go first: they cost no request, and bound the walks in the store.
        sources: list[Source] = [uncommitted, stored] if uncommitted else [stored]
        for source in sources:
            rows = search.run(source, query, self._plan(source, query), after, count, most, rows)
        if stored.passed_over > count + _MOST_HIDDEN:
            self._stream.flush()
        return rows

    def _plan(self, source: Source, query: Query) -> Plan:
        codec, condition, order = query
        if (condition := times.as_heights(source, codec, condition)) == NEVER:
            return []
        declared = plans.paths_of(codec, self._reader.catalog.whole(codec.name).table)
        plan = plans.plans(declared, condition, order)[0]
        if any(route.is_scan for route in plan):
            raise _refusal(query)
        built = search.paths(self._reader, codec)
        return plan if built is declared else plans.plans(built, condition, order)[0]

    def _sources(self, block: EncodedBlock, codec: Codec) -> tuple[Uncommitted | None, Stored]:
        reader, (head, height), backfill = self._reader, self._stream.base, self._stream.backfill
        if not codec.declaration.in_blocks:
            return None, Stored(reader, codec, None)
        if backfill and codec.name not in backfill:
            pin = Pin(reader, head, block.block.number, block.block.number)
            return None, Stored(reader, codec, pin, checked=True)
        with self._lock:
            uncommitted = self.tables.get(codec)
            if uncommitted is None or uncommitted.above != height:
                (head, height), waiting = self._stream.waiting()
                uncommitted = self.tables[codec] = Uncommitted(codec.table, height)
                for it in (*waiting, block):
                    for row in list(it.tables.get(codec, {}).values()):
                        uncommitted.add(it.block, row)
        pin = Pin(reader, head, height, height)
        return uncommitted, Stored(reader, codec, pin, hidden=uncommitted.written)

    def forget(self) -> None:
        with self._lock:
            self.tables.clear()


def _refusal(query: Query) -> InvalidValueError:
    codec, condition, order = query
    columns, key = order.columns, identity(codec.table)
    while columns and columns[-1] in key:
        columns = columns[:-1]
    indexes = [
        tuple(BLOCK if column == "_lower" else column for column in index)
        for index in plans.wanted_indexes(condition, columns)
        if all(codec.types[column].ordered for column in index if column in codec.types)
    ]
    way_out = (
        f"declare {codec.cls.__name__} with indexes={indexes!r}, and call migrate()"
        if indexes
        else "narrow it by an equality or a range on an indexed field"
    )
    return InvalidValueError(
        f"in a handler, find must be served by an index or the key, and this one would scan "
        f"{codec.name}; {way_out}".replace("'", '"')
    )
