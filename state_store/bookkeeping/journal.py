"""The keys that each block wrote, packed. Revert, prune, rewrite and diff start from them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from state_store.bookkeeping.bundles import bundle_of
from state_store.bookkeeping.reader import Reader
from state_store.storage import PAGE, Scan, StoredKey, StoredRow, Table, chunks
from state_store.storage.layout import JOURNAL

#: A longer row would spill out of a SQLite page into one of its own, mostly empty.
_PART_BYTES = 800
_pack = msgspec.msgpack.Encoder().encode
_unpack_values = msgspec.msgpack.Decoder(list[Any]).decode
_unpack_tuples = msgspec.msgpack.Decoder(list[tuple[Any, ...]]).decode
NO_KEYS = _pack([])


class Summary(NamedTuple):
    keys: set[StoredKey]
    #: The number of writes in each bundle.
    writes: dict[int, int]


def record(values: list[Any], name: str, height: int, keys: list[StoredKey]) -> None:
    """Add a block's rows of the journal to the flat list `values`."""
    packed = _pack(keys)
    if len(packed) <= _PART_BYTES:
        values += (name, height, 0, len(keys), packed)
        return
    size = max(1, len(keys) * _PART_BYTES // len(packed))
    for part, some in enumerate(chunks(keys, size)):
        values += (name, height, part, len(some), _pack(some))


def scan(name: str, first: int, last: int | None, limit: int = PAGE) -> Scan:
    """The parts of a table's blocks in a range, oldest first."""
    columns = ("height", "part", "writes", "keys")
    return Scan(JOURNAL, limit, equal=(name,), first=first, last=last, columns=columns)


def unpacked(
    table: Table, parts: Iterable[StoredRow]
) -> Iterator[tuple[int, int, list[StoredKey]]]:
    """`(height, writes, keys)` for each part that a scan found."""
    unpack: Callable[[bytes], list[Any]] = _unpack_tuples if table.width > 1 else _unpack_values
    for height, _, writes, packed in parts:
        yield height, writes, unpack(packed)


def count(parts: Iterable[StoredRow]) -> int:
    """The number of writes in the parts that a scan found."""
    return sum(writes for _, _, writes, _ in parts)


def entries(
    reader: Reader, table: Table, first: int, last: int
) -> Iterator[tuple[int, int, list[StoredKey]]]:
    return unpacked(table, reader.walk(scan(table.name, first, last)))


def summarise(table: Table, parts: Iterable[StoredRow]) -> Summary:
    summary = Summary(set(), {})
    for height, writes, keys in unpacked(table, parts):
        bundle = bundle_of(height)
        summary.keys.update(keys)
        summary.writes[bundle] = summary.writes.get(bundle, 0) + writes
    return summary
