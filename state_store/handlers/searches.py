"""A handler's `find` and `list`: the uncommitted rows, merged with the stored ones."""

from __future__ import annotations

import threading
from typing import Any

from state_store.bookkeeping.reader import Reader
from state_store.errors import InvalidValueError, NoSuchBlockError
from state_store.finding import plans, search, times
from state_store.finding.criteria import Criteria
from state_store.finding.order import Position, identity, order_of
from state_store.finding.plans import Plan
from state_store.finding.sources import Source, Stored
from state_store.handlers.uncommitted import Uncommitted
from state_store.reads.references import Pin
from state_store.reads.slices import Slice
from state_store.results import Page
from state_store.schema.codec import Codec
from state_store.schema.stored import BLOCK
from state_store.storage import Rows, StoredKey, StoredRow
from state_store.storage.conditions import NEVER, Comparison, all_of
from state_store.writes.encoding import EncodedBlock
from state_store.writes.stream import Base, Stream

#: A search that passes over this many more hidden rows than it wants commits the finished blocks.
_MOST_HIDDEN = 256
#: One that passes over this many more notes where they end, for up to so many different queries.
_FEW_HIDDEN, _QUERIES_NOTED = 8, 1000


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
        self, block: EncodedBlock, criteria: Criteria, after: Position | None, limit: int
    ) -> Page[Any]:
        rows, blocks = self._rows(block, criteria, after, limit + 1)
        return search.page(blocks, criteria, rows, limit)

    def slice(self, block: EncodedBlock, codec: Codec, keys: Slice, limit: int) -> Rows:
        id = codec.table.id
        prefix = zip(id, keys.prefix, strict=False)
        condition = all_of(Comparison(name, "in", frozenset([it])) for name, it in prefix)
        criteria = Criteria(codec, condition, order_of(codec, id, (keys.reverse,) * len(id)))
        after = keys.prefix + keys.after if keys.after else None
        return self._rows(block, criteria, after, limit)[0]

    def _rows(
        self, block: EncodedBlock, criteria: Criteria, after: Position | None, count: int
    ) -> tuple[Rows, search.Blocks]:
        """The first rows past a position, and a way to read their blocks."""
        reader, stream, codec = self._reader, self._stream, criteria.codec
        if not (codec.declaration.in_blocks and stream.writes(codec.name)):
            pin = Pin(reader, stream.base.head, block.block.number, block.block.number)
            stored = Stored(
                reader, codec, pin if codec.declaration.in_blocks else None, checked=True
            )
            return self._run(stored, criteria, after, count, []), stored.blocks
        while True:
            base, uncommitted = self._uncommitted(block, codec)
            try:
                return self._merged(base, uncommitted, criteria, after, count)
            except NoSuchBlockError:  # after a commit, pruning may take the old base away
                if stream.base.height == base.height:
                    raise

    def _merged(
        self,
        base: Base,
        uncommitted: Uncommitted,
        criteria: Criteria,
        after: Position | None,
        count: int,
    ) -> tuple[Rows, search.Blocks]:
        # The uncommitted rows go first: they cost no request, and bound the walks in the store.
        with uncommitted.lock:
            rows, hidden = self._run(uncommitted, criteria, after, count, []), uncommitted.hiding()
            known = uncommitted.hidden_up_to
            start = after or (known.get(criteria.text) if known else None)
        pin = Pin(self._reader, base.head, base.height, base.height)
        stored = Stored(self._reader, criteria.codec, pin, hidden=hidden)
        rows = self._run(stored, criteria, start, count, rows)
        if len(stored.passed_over) > count + _MOST_HIDDEN:
            self._stream.flush()
        if len(stored.passed_over) > count + _FEW_HIDDEN and not after:
            _note_hidden(uncommitted, criteria, stored.passed_over, rows, count)

        def blocks(heights: list[int]) -> dict[int, StoredRow]:
            newer = uncommitted.blocks([it for it in heights if it > base.height])
            return newer | stored.blocks([it for it in heights if it not in newer])

        return rows, blocks

    def _run(
        self, source: Source, criteria: Criteria, after: Position | None, count: int, known: Rows
    ) -> Rows:
        most = self._stream.base.head.page_rows(criteria.codec.name)
        return search.run(source, criteria, self._plan(source, criteria), after, count, most, known)

    def _plan(self, source: Source, criteria: Criteria) -> Plan:
        codec, condition, order = criteria
        if (condition := times.as_heights(source, codec, condition)) == NEVER:
            return []
        declared = plans.paths_of(codec, self._reader.catalog.whole(codec.name).table)
        plan = plans.plans(declared, condition, order)[0]
        if any(route.is_scan for route in plan):
            raise _refusal(criteria)
        built = search.paths(self._reader, codec)
        return plan if built is declared else plans.plans(built, condition, order)[0]

    def _uncommitted(self, block: EncodedBlock, codec: Codec) -> tuple[Base, Uncommitted]:
        with self._lock:
            base, uncommitted = self._stream.base, self.tables.get(codec)
            if uncommitted is None or uncommitted.above != base.height:
                base, waiting = self._stream.waiting()
                uncommitted = self.tables[codec] = Uncommitted(codec.table, base.height)
                for it in (*waiting, block):
                    for row in list(it.tables.get(codec, {}).values()):
                        uncommitted.add(it.block, row)
        return base, uncommitted

    def forget(self) -> None:
        with self._lock:
            self.tables.clear()


def _note_hidden(
    uncommitted: Uncommitted, criteria: Criteria, hidden: Rows, found: Rows, count: int
) -> None:
    """Let the next such search skip the hidden rows that lead the stored ones.

    Otherwise a handler that takes the first row away, again and again, would pass over them all.
    """
    lower, order = criteria.codec.table.lower, criteria.order
    ends = [row for row in found if row[lower] <= uncommitted.above] + found[count - 1 :]
    if leading := [row for row in hidden if not ends or order.precedes(row, ends[0])]:
        with uncommitted.lock:
            if len(uncommitted.hidden_up_to) >= _QUERIES_NOTED:
                uncommitted.hidden_up_to.clear()
            uncommitted.hidden_up_to[criteria.text] = order.position(order.sorted(leading)[-1])


def _refusal(criteria: Criteria) -> InvalidValueError:
    codec, condition, order = criteria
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
