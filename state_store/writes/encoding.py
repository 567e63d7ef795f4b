"""Blocks that have been validated and encoded, and are waiting for a commit."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from msgspec import Struct

from state_store.blocks import Block, Cursor, Delete
from state_store.errors import InvalidValueError, OversizedBlockWarning, each, show
from state_store.schema.codec import Codec
from state_store.session import Session
from state_store.storage import StoredKey, StoredRow

Writes: TypeAlias = dict[StoredKey, StoredRow]

#: Statements that a commit needs whatever it holds, and for each table that it writes.
_FIXED_STATEMENTS = 8
_TABLE_STATEMENTS = 2
_ROW_OVERHEAD = 32


class Staged(Struct, gc=False):
    """One block: the last write to each key of each table, and its cursors."""

    block: Block
    writes: dict[Codec, Writes]
    cursors: tuple[Cursor, ...] = ()
    #: Its share of the batch bounds, once weighed: 1 is a whole commit of one table.
    load: float = 0.0


def begin(block: object) -> Staged:
    if not isinstance(block, Block):
        raise InvalidValueError(f"expected a Block, not {show(block)}")
    return Staged(block, {})


def unpack(update: Any) -> tuple[Staged, Iterable[Any], Any]:
    """An empty staged block, its mutations and its cursor, from one item of `updates`."""
    if not (isinstance(update, (tuple, list)) and 2 <= len(update) <= 3):
        raise InvalidValueError(
            f"an update is (block, mutations) or (block, mutations, cursor), not {show(update)}"
        )
    return begin(update[0]), update[1], update[2] if len(update) == 3 else None


def stage(session: Session, staged: Staged, mutations: Iterable[Any], cursor: Any = None) -> None:
    """Add mutations and a cursor to a block. Raises `InvalidValueError` for a bad one."""
    height, cls = staged.block.number, None
    for mutation in each(mutations, "mutations"):
        if type(mutation) is not cls:
            if type(mutation) is Delete:
                deleting = session.codec(mutation.entity, "entity", write=True)
                key = deleting.encode_key(mutation.key)
                _writes_of(session, staged, deleting)[key] = deleting.deletion(key, height)
                continue
            cls = type(mutation)
            codec = session.codec(cls, "entity", "event", write=True)
            encode, once = codec.encode, codec.kind == "event"
            key, row = encode(mutation, height)
            writes = _writes_of(session, staged, codec)
        else:
            key, row = encode(mutation, height)
        if once and key in writes:
            raise InvalidValueError(
                f"block {height} has two {codec.name} events with the id "
                f"{show(codec.decode_key(key))}; add what tells them apart to the key"
            )
        writes[key] = row
    if cursor is not None:
        staged.cursors += (check_cursor(cursor),)


def check_cursor(cursor: object) -> Cursor:
    if not isinstance(cursor, Cursor):
        raise InvalidValueError(f"expected a Cursor, not {show(cursor)}")
    return cursor


def _writes_of(session: Session, staged: Staged, codec: Codec) -> Writes:
    writes = staged.writes.get(codec)
    if writes is None:
        height, start = staged.block.number, session.schema.starts[codec.name]
        if height < start:
            raise InvalidValueError(f"block {height} is below {codec.name}'s start, {start}")
        writes = staged.writes[codec] = {}
    return writes


class Scale:
    """Weighs blocks against a handle's batch bounds."""

    def __init__(self, session: Session) -> None:
        bounds = session.batch
        spare = max(bounds.statements - _FIXED_STATEMENTS - _TABLE_STATEMENTS, 1)
        self._rows = spare * bounds.rows_per_statement
        self._table = _TABLE_STATEMENTS / spare
        self._bytes = bounds.bytes
        self._bounds = bounds

    def measure(self, tables: Mapping[Codec, Writes]) -> tuple[int, int, float]:
        """The number of rows, their bytes, and their share of one commit."""
        rows, size = 0, 128
        for codec, writes in tables.items():
            rows += len(writes)
            size += codec.size(writes.values(), len(writes))
        size += _ROW_OVERHEAD * rows
        # Each write may close a version too, and a block adds its record and journal entries.
        return rows, size, max((2 * rows + len(tables) + 1) / self._rows, size / self._bytes)

    def fits(self, load: float, tables: int) -> bool:
        """Whether one commit takes a load that is spread over this many tables."""
        return load + self._table * max(tables - 1, 0) <= 1

    def weigh(self, staged: Staged) -> tuple[int, int]:
        """Set a block's load, and return the number of its rows and their bytes."""
        rows, size, staged.load = self.measure(staged.writes)
        for cursor in staged.cursors:
            staged.load += len(cursor.value) / self._bytes
        if not self.fits(staged.load, len(staged.writes)):
            warnings.warn(
                f"block {staged.block.number} is over {self._bounds}, and goes as one commit",
                OversizedBlockWarning,
                stacklevel=5,
            )
        return rows, size
