"""Reading rows by key."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from state_store.bookkeeping.coverage import readable
from state_store.bookkeeping.reader import Reader
from state_store.errors import InvalidValueError, each, show
from state_store.limits import MAX_HEIGHT
from state_store.reads.pairs import newest_up_to, seek_each
from state_store.reads.references import Pin, locate, locate_each
from state_store.reads.series import sample_at, samples_at
from state_store.schema.codec import Codec
from state_store.schema.declarations import Row
from state_store.storage import Lookup, Rows, Seek, StoredKey
from state_store.storage.versions import holding, holds

#: Stands for "now" where None would be a mistake in a caller's block reference.
CURRENT: Any = object()


def in_order(codec: Codec, keys: Sequence[StoredKey], rows: Rows) -> list[Any]:
    found = dict(zip(map(codec.table.key_of, rows), rows, strict=True))
    decode = codec.decode
    return [row and decode(row) for row in map(found.get, keys)]


def get_many(reader: Reader, codec: Codec, keys: Iterable[Any], at: object) -> list[Any]:
    """The rows of these keys now (`at` is CURRENT), at a block reference, or at a pin."""
    stored = codec.encode_keys(keys)
    table, distinct = codec.table, sorted(set(stored))
    if at is CURRENT:
        height = MAX_HEIGHT
        rows = reader.rows(
            Lookup(table, distinct) if codec.kind == "record" else Seek(table, distinct, height)
        )
    elif isinstance(at, Pin):
        height = at.height
        _, (rows,) = at.read(codec, Seek(table, distinct, height))
    else:
        head, pin, rows = locate(reader, at, lambda found: Seek(table, distinct, found))
        pin.check(head, codec)
        height = pin.height
    return in_order(codec, stored, holding(table, rows, height))


def get_each(reader: Reader, codec: Codec, pairs: Iterable[Any]) -> list[Any]:
    """The row of each `(key, at)`. All of them come from one snapshot."""
    pairs, table = list(each(pairs, "pairs")), codec.table
    for pair in pairs:
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise InvalidValueError(f"each pair must be (key, at), not {show(pair)}")
    keys, references = codec.encode_keys([it[0] for it in pairs]), [it[1] for it in pairs]
    if codec.kind == "series":
        return samples_at(reader, codec, keys, references)
    heights, pins = locate_each(reader, references)
    head, (rows,) = reader.read(seek_each(table, zip(keys, heights, strict=True)))
    for pin in pins:
        pin.check(head, codec)
    found = newest_up_to(table, rows, table.lower, keys, heights)
    upper, decode = table.positions.get("_upper"), codec.decode
    return [
        decode(row) if row and (upper is None or holds(row[upper], height)) else None
        for row, height in zip(found, heights, strict=True)
    ]


def get(reader: Reader, cls: type[Row], key: Any, at: object) -> Any:
    if at is CURRENT:
        return get_many(reader, reader.codec(cls), [key], at)[0]
    codec = reader.codec(cls, "entity", "event", "series")
    if codec.kind == "series":
        return sample_at(reader, codec, key, at, exact=True)
    return get_many(reader, codec, [key], at)[0]


def getter(reader: Reader, cls: type[Row]) -> Callable[[Any, Any], Any]:
    """`get` for one table, in a single statement where the backend offers that.

    It notes the heights that the last head allows. The statement returns the stored revision with
    the row, and the note is good for exactly as long as that revision matches.
    """
    codec, slow = reader.codec(cls), partial(get, reader, cls)
    seek = reader.storage.seeker(codec.table) if codec.kind == "entity" else None
    if seek is None:
        return slow
    encode_key, decode = codec.encode_key, codec.decode_found
    allowed = (0, 0, -1)

    def read(key: Any, at: Any) -> Any:
        nonlocal allowed
        revision, first, last = allowed
        if at is CURRENT or (type(at) is int and first <= at <= last):
            stored, height = encode_key(key), MAX_HEIGHT if at is CURRENT else at
            row = seek(stored, height)
            if row is not None and row[0] == revision:
                return decode(stored, row) if row[1] is None or holds(row[1], height) else None
        found = slow(key, at)
        if head := reader.head:
            allowed = (head.revision, *readable(reader, head, codec))
        return found

    return read
