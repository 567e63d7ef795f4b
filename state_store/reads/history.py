"""Reading an entity across heights: a key's versions, what changed, and what was written."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

from msgspec.structs import replace

from state_store.bookkeeping import journal
from state_store.bookkeeping.coverage import check_retained, readable
from state_store.bookkeeping.reader import Reader
from state_store.reads.references import check_order, locate, pin_at
from state_store.results import Change, Version
from state_store.schema.codec import Codec
from state_store.storage import Lookup, Query, Rows, Scan, Seek, chunks, pages
from state_store.storage.versions import holding, without_deletes


def versions(
    reader: Reader, codec: Codec, key: Any, first: object, last: object, reverse: bool
) -> Iterator[list[Version[Any]]]:
    table, stored = codec.table, codec.encode_key(key)
    head, top = pin_at(reader, last)
    asked = None if first is None else locate(reader, first)[1]
    if top is None:
        return
    low = asked.height if asked else min(readable(reader, head, codec)[0], top.height)
    check_order(low, top.height)
    size, parts = reader.page_rows(codec), table.parts(stored)
    later = Scan(table, size, None, parts, low + 1, top.height, reverse=reverse)
    head, (earliest, more) = top.read(codec, Seek(table, [stored], low), later)
    if asked:
        asked.check(head, codec)
    else:
        low = max(low, readable(reader, head, codec)[0])  # the window may have moved on
    rows = more if reverse else earliest + more
    while True:
        finished = len(more) < size
        rows = rows + earliest if finished and reverse else rows
        kept = without_deletes(table, holding(table, rows, low))
        yield [Version(codec.decode(row), row[table.lower], row[table.upper]) for row in kept]
        if finished:
            return
        reached = more[-1][table.lower]
        rest = replace(later, last=reached - 1) if reverse else replace(later, first=reached + 1)
        head, (more,) = top.read(codec, rest)
        # Pruning must not have taken any version that this page stands for.
        lowest = more[-1][table.lower] if reverse and len(more) == size else low
        check_retained(reader, head, codec, max(lowest if reverse else reached, low))
        rows = more


def changes(reader: Reader, codec: Codec, a: object, b: object) -> Iterator[list[Change[Any]]]:
    table, pins = codec.table, [locate(reader, at)[1] for at in (a, b)]

    def read(*queries: Query) -> list[Rows]:
        head, results = pins[0].read(codec, *queries)
        pins[1].check(head, codec)
        return results

    read()
    low, high = sorted(pin.height for pin in pins)
    parts = reader.walk(journal.scan(table.name, low + 1, high))
    keys = sorted(journal.summarise(table, parts).keys)
    read()
    values, size = table.fields, reader.page_rows(codec)
    for some in chunks(keys, size):
        results = read(*(Seek(table, some, pin.height) for pin in pins))
        before, after = (
            {table.key_of(row): row for row in holding(table, rows, pin.height)}
            for rows, pin in zip(results, pins, strict=True)
        )
        found = []
        for key in some:
            old, new = before.get(key), after.get(key)
            if (old and old[values]) != (new and new[values]):
                change = Change(
                    codec.decode_key(key), old and codec.decode(old), new and codec.decode(new)
                )
                if change.before != change.after:  # JSON can differ in spelling alone
                    found.append(change)
        yield found


def writes(reader: Reader, codec: Codec, first: int, last: int) -> Iterator[Rows]:
    """The stored rows written at these heights, deletes too, by height and key.

    Nothing is checked: the caller must know that the heights stood still meanwhile.
    """
    table, size = codec.table, reader.page_rows(codec)
    if codec.kind == "event":
        yield from pages(reader.rows, Scan(table, size, first=first, last=last))
        return
    by_height = groupby(journal.entries(reader, table, first, last), itemgetter(0))
    wanted = (
        (*table.parts(key), height)
        for height, parts in by_height
        for key in sorted(chain.from_iterable(keys for _, _, keys in parts))
    )
    for some in chunks(wanted, size):
        rows = reader.rows(Lookup(table.by_primary, some))
        yield sorted(rows, key=itemgetter(table.lower, *range(table.width)))
