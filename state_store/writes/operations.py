"""The operations that change a store's rows. Every way to write comes down to these."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from state_store.blocks import Cursor
from state_store.schema.codec import Codec
from state_store.storage import Rows, Table
from state_store.writes.encoding import EncodedBlock, RowsByKey

#: What a request takes for a block and for each row, beyond their values.
_BLOCK_BYTES, _ROW_BYTES = 128, 32


class Weight(Struct, gc=False):
    """What an operation adds to a commit."""

    rows: int = 0
    bytes: int = 0
    tables: Collection[object] = ()


def weigh(tables: Mapping[Codec, RowsByKey], cursors: Iterable[Cursor] = ()) -> Weight:
    rows, size = 0, _BLOCK_BYTES
    for codec, written in tables.items():
        rows += len(written)
        size += codec.table.size(written.values(), len(written))
    for cursor in cursors:
        size += len(cursor.value)
    return Weight(rows, size + _ROW_BYTES * rows, tables)


class Fetched(NamedTuple):
    """When a range's blocks were taken from the chain, as positions in the log.

    A later revert below the range's end may have left them on a dead branch. This handle's reverts
    count from another position than other handles', since it knows what it has reverted itself.
    """

    others: int
    own: int


class Operation(Struct, gc=False):
    weight: Weight


class Append(Operation):
    """Apply a block above the tip. The heights before it are covered as empty."""

    block: EncodedBlock


class Replace(Operation):
    """Make `blocks` all that some tables hold from `first` to `last`."""

    first: int
    last: int
    blocks: Sequence[EncodedBlock]
    tables: Sequence[str]
    fetched: Fetched


class Undo(Operation):
    """Revert to the block `at`.

    If pruning has passed that block, a floor no higher than `or_up_to` will do in its place.
    """

    at: object
    cursor: Cursor | None = None
    or_up_to: int = -1


class UpsertRows(Operation):
    """Add or replace records and samples, given by their primary keys."""

    rows: dict[Codec, RowsByKey]


class CopyRows(Operation):
    """Insert stored rows as they are."""

    table: Table
    rows: Rows


def append(block: EncodedBlock) -> Append:
    return Append(weigh(block.tables, block.cursors), block)


def replace(
    first: int, last: int, block: EncodedBlock | None, tables: Sequence[str], fetched: Fetched
) -> Replace:
    """A range of at most one block, which may share a commit with the ranges beside it."""
    weight = weigh(block.tables, block.cursors) if block else Weight()
    return Replace(weight, first, last, [block] if block else [], tables, fetched)


def upsert(rows: dict[Codec, RowsByKey]) -> UpsertRows:
    return UpsertRows(weigh(rows), rows)


def undo(at: Any, cursor: Cursor | None = None, or_up_to: int = -1) -> Undo:
    return Undo(Weight(), at, cursor, or_up_to)


def moves_chain(operation: Operation) -> bool:
    """Whether it writes or reverts blocks. Such operations must keep the order they came in."""
    return isinstance(operation, (Append, Replace, Undo))
