"""Reading rows in key order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from state_store.bookkeeping.reader import Reader
from state_store.errors import InvalidValueError, show
from state_store.limits import MAX_HEIGHT, MAX_PAGE
from state_store.reads import events, past_pages
from state_store.reads.references import Pin
from state_store.reads.slices import Slice
from state_store.results import Page
from state_store.schema.codec import Codec
from state_store.storage import Rows, Scan, Seek, StoredKey, Table, pages

T = TypeVar("T")


def check_limit(limit: object) -> None:
    if not (type(limit) is int and 1 <= limit <= MAX_PAGE):
        raise InvalidValueError(f"limit must be from 1 to {MAX_PAGE:,}, not {show(limit)}")


def page(
    codec: Codec,
    fetch: Callable[[Slice, int], Rows],
    prefix: object,
    limit: int,
    after: object,
    reverse: bool,
) -> Page[Any]:
    """Check a listing's arguments, and make a page of what `fetch(slice, limit)` finds."""
    check_limit(limit)
    table, lead = codec.table, codec.encode_prefix(prefix)
    keys: Slice | None = Slice(lead, (), bool(reverse))
    if keys and after is not None:
        parts = table.parts(codec.encode_key(after))
        if parts[: len(lead)] == lead:
            keys = keys.past(table, parts)
        elif (parts < lead) == keys.reverse:
            keys = None
    rows = fetch(keys, limit + 1) if keys else []
    following = codec.decode_key(table.key_of(rows[limit - 1])) if len(rows) > limit else None
    return Page(list(map(codec.decode, rows[:limit])), following)


def current(reader: Reader, codec: Codec, keys: Slice, limit: int) -> Rows:
    table = codec.table
    if codec.kind != "series":
        index = table.index("_live") if codec.kind == "entity" else None
        return reader.rows(keys.scan(table, index, limit))
    ids: list[StoredKey] = []
    rest: Slice | None = keys
    while rest and len(ids) < limit and (found := reader.rows(rest.scan(table, None, 1, table.id))):
        ids.append(table.key_of(found[0]))
        rest = rest.past(table, found[0])
    return sorted(reader.rows(Seek(table, ids, MAX_HEIGHT)), key=table.key_of, reverse=keys.reverse)


def pinned(pin: Pin | None, codec: Codec, keys: Slice, limit: int) -> Rows:
    if pin is None:
        return []
    return past_pages.rows_at(partial(pin.read, codec), pin.reader, codec, pin.height, keys, limit)


def all_pages(table: Table, fetch: Callable[[Slice, int], Rows], size: int) -> Iterator[Rows]:
    keys: Slice | None = Slice()
    while keys:
        rows = fetch(keys, size)
        yield rows
        keys = keys.past(table, rows[-1]) if len(rows) == size else None


def whole_table(
    reader: Reader, codec: Codec, pin: Pin | None, first: int | None = None
) -> Iterator[Rows]:
    """In pages: an entity's rows at a pin, the events from `first` up to it, or all other rows."""
    table, size = codec.table, reader.page_rows(codec)
    if not codec.declaration.in_blocks:
        return pages(reader.rows, Scan(table, size))
    if codec.kind == "entity" or pin is None:
        return all_pages(table, partial(pinned, pin, codec), size)
    scan = Scan(table, size, first=first, last=pin.height)
    if first is None:
        return pages(lambda query: pin.read(codec, query)[1][0], scan)
    return pages(partial(events.read_covered, pin, codec.name, first), scan)


def flatten(chunks: Iterator[Iterable[T]]) -> Iterator[T]:
    """The items of chunks. The first is fetched now, so that a refusal comes at the call."""
    return chain.from_iterable(chain([next(chunks, ())], chunks))
