"""Reading the events of a range of blocks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import partial
from typing import Any

from msgspec.structs import replace

from state_store.blocks import Block
from state_store.bookkeeping.block_records import load_block
from state_store.bookkeeping.coverage import check_covered
from state_store.bookkeeping.reader import Reader
from state_store.errors import InvalidValueError, show
from state_store.reads.references import Pin, check_order, locate, pin_at
from state_store.reads.times import place
from state_store.schema.codec import Codec
from state_store.storage import Lookup, Query, Rows, Scan, pages
from state_store.storage.layout import BLOCKS

#: How many rows of each index are read to judge which has the fewest.
_SAMPLE = 100


def between(
    reader: Reader,
    codec: Codec,
    first: object,
    last: object,
    where: Mapping[str, Any] | None,
    reverse: bool,
) -> Iterator[list[tuple[Block, Any]]]:
    table, wanted = codec.table, _filters(codec, where)
    low, top = _window(reader, codec.name, first, last)
    by_time = isinstance(first, datetime) or isinstance(last, datetime)
    if top is None or (by_time and low > top.through):
        return
    read = partial(read_covered, top, codec.name, low)
    scan = Scan(table, reader.page_rows(codec), first=low, last=top.height, reverse=bool(reverse))
    if wanted:
        scans = [replace(scan, index=table.index(name), equal=(it,)) for name, it in wanted.items()]
        scan = _sparsest(reader, scans)
    for rows in pages(read, scan):
        for name, value in wanted.items():
            rows = [row for row in rows if row[table.positions[name]] == value]
        heights = [row[table.lower] for row in rows]
        blocks = {row[0]: load_block(row) for row in read(Lookup(BLOCKS, sorted(set(heights))))}
        yield [
            (blocks[height], codec.decode(row)) for height, row in zip(heights, rows, strict=True)
        ]


def read_covered(top: Pin, name: str, first: int, query: Query) -> Rows:
    """Run a query on a pin's branch. The table need only be covered from `first` to the pin."""
    head, (rows,) = top.reader.read(query)
    top.check_branch(head, name)
    check_covered(top.reader, head, name, first, min(top.through, head.height))
    return rows


def _window(reader: Reader, name: str, first: object, last: object) -> tuple[int, Pin | None]:
    """The lowest height whose events are wanted, and the highest; None if there is no tip.

    Between two times there may be no block, and then the lowest is above the highest.
    """
    if isinstance(last, datetime):
        end = place(reader, last).check_reached()
        above, through = end.between
        top: Pin | None = Pin(reader, end.head, above - 1, through)
    else:
        top = pin_at(reader, last)[1]
    low = reader.catalog.starts[name]
    if isinstance(first, datetime):
        start = place(reader, first, strictly=True).check_reached()
        if isinstance(last, datetime) and first > last:
            raise InvalidValueError(f"first ({first}) is later than last ({last})")
        low = max(low, start.between[0])
    elif first is not None:
        low = locate(reader, first)[1].height
        if top and not isinstance(last, datetime):
            check_order(low, top.height)
    return low, top


def _sparsest(reader: Reader, scans: list[Scan]) -> Scan:
    """The scan of events with the fewest rows, judged by how far its first few reach."""
    if len(scans) == 1:
        return scans[0]
    _, found = reader.read(*(replace(scan, limit=_SAMPLE, columns=("_lower",)) for scan in scans))
    way = 1 if scans[0].reverse else -1
    density = [(len(rows), way * rows[-1][0] if rows else 0) for rows in found]
    return scans[density.index(min(density))]


def _filters(codec: Codec, where: Mapping[str, Any] | None) -> dict[str, Any]:
    indexed = [name for name, field in codec.fields.items() if field.indexed]
    if where is not None and not (isinstance(where, Mapping) and set(where) <= set(indexed)):
        raise InvalidValueError(
            f"where must map Indexed fields of {codec.name} ({', '.join(indexed) or 'it has none'})"
            f" to values, not {show(where)}"
        )
    return {name: codec.encode_field(name, value) for name, value in (where or {}).items()}
