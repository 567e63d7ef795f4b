"""The columns of an exported file, and pages of stored rows as Arrow tables of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import datetime
from operator import itemgetter
from typing import Any, TypeAlias

from state_store.bookkeeping.block_records import load_block
from state_store.extras import needs
from state_store.jobs.importing.columns import fold
from state_store.reads import arrow
from state_store.schema.codec import Codec
from state_store.storage import PAGE, Lookup, Query, Rows, Scan, pages
from state_store.storage.layout import BLOCKS, JOURNAL
from state_store.storage.versions import is_delete

with needs("arrow"):
    import pyarrow as pa

Read: TypeAlias = Callable[[Query], Rows]


class FileColumns:
    """A file's columns: a table's fields, after the block and before the mark of a delete."""

    def __init__(
        self, codec: Codec, *, heights: bool = False, read_times: Read | None = None
    ) -> None:
        self.codec, self._read_times = codec, read_times
        self.deletes = heights and codec.kind == "entity"
        self.time: str | None = None
        if read_times:
            taken = "blocktimestamp" in map(fold, codec.fields)
            self.time = "_block_timestamp" if taken else "block_timestamp"
        self.height: str | None = None
        if heights:
            taken = any(name.lower() == "block_number" for name in codec.fields)
            self.height = "_block_number" if taken else "block_number"
        self.schema = self.to_table([]).schema

    def to_table(self, rows: Rows) -> Any:
        stored, table = self.codec.table, arrow.to_table(self.codec, [rows])
        if self.time:
            times = pa.array(self.times(rows), pa.timestamp("us", "UTC"))
            table = table.add_column(0, self.time, times)
        if self.height:
            heights = pa.array(map(itemgetter(stored.lower), rows), pa.int64())
            table = table.add_column(0, self.height, heights)
        if self.deletes:
            marks = pa.array([is_delete(stored, row) for row in rows], pa.bool_())
            table = table.append_column("_deleted", marks)
        return table

    def times(self, rows: Rows) -> list[datetime | None]:
        """The time of each row's block, if the file has a column for it."""
        if not (self._read_times and rows):
            return [None] * len(rows)
        heights = [row[self.codec.table.lower] for row in rows]
        found = _times(self._read_times, heights)
        return list(map(found.get, heights))


def _times(read: Read, heights: Iterable[int]) -> dict[int, datetime | None]:
    blocks = map(load_block, read(Lookup(BLOCKS, sorted(set(heights)))))
    return {block.number: block.time for block in blocks}


def has_fractions(codec: Codec, read: Read, first: int, last: int) -> bool:
    """Whether the table was written in a block whose time is not a whole second."""
    written = Scan(JOURNAL, PAGE, None, (codec.name,), first, last, columns=("height", "part"))
    return any(
        time and time.microsecond
        for parts in pages(read, written)
        for time in _times(read, (height for height, _ in parts)).values()
    )
