"""Validating a block's rows and turning them into stored forms. Nothing is sent yet."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

from msgspec import Struct

from state_store.blocks import Block, Cursor, Delete, check_block, check_cursor
from state_store.bookkeeping.reader import Reader
from state_store.errors import InvalidValueError, each, show
from state_store.schema.codec import Codec
from state_store.storage import StoredKey, StoredRow

RowsByKey: TypeAlias = dict[StoredKey, StoredRow]


class EncodedBlock(Struct, gc=False):
    """One block: the last write to each key of each table, and its cursors."""

    block: Block
    tables: dict[Codec, RowsByKey]
    cursors: tuple[Cursor, ...] = ()


def unpack_update(update: Any) -> tuple[Block, tuple[Any, Any]]:
    """The block of one item of `updates`, and its mutations and cursor."""
    if not (isinstance(update, (tuple, list)) and 2 <= len(update) <= 3):
        raise InvalidValueError(
            f"an update is (block, mutations) or (block, mutations, cursor), not {show(update)}"
        )
    return check_block(update[0]), (update[1], update[2] if len(update) == 3 else None)


def encode(
    reader: Reader, encoded: EncodedBlock, mutations: Iterable[Any], cursor: Any = None
) -> EncodedBlock:
    """Add mutations and a cursor to a block. Raises `InvalidValueError` for a bad one."""
    height, cls = encoded.block.number, None
    for mutation in each(mutations, "mutations"):
        if type(mutation) is not cls:
            if type(mutation) is Delete:
                deleting = reader.codec(mutation.entity, "entity", write=True)
                key = deleting.encode_key(mutation.key)
                _rows_of(reader, encoded, deleting)[key] = deleting.deletion(key, height)
                continue
            cls = type(mutation)
            codec = reader.codec(cls, "entity", "event", write=True)
            encode_row, is_event = codec.encode, codec.kind == "event"
            key, row = encode_row(mutation, height)
            rows = _rows_of(reader, encoded, codec)
        else:
            key, row = encode_row(mutation, height)
        if is_event and key in rows:
            raise InvalidValueError(
                f"block {height} has two {codec.name} events with the id "
                f"{show(codec.decode_key(key))}; add what tells them apart to the key"
            )
        rows[key] = row
    if cursor is not None:
        encoded.cursors += (check_cursor(cursor),)
    return encoded


def _rows_of(reader: Reader, encoded: EncodedBlock, codec: Codec) -> RowsByKey:
    rows = encoded.tables.get(codec)
    if rows is None:
        height, start = encoded.block.number, reader.catalog.starts[codec.name]
        if height < start:
            raise InvalidValueError(f"block {height} is below {codec.name}'s start, {start}")
        rows = encoded.tables[codec] = {}
    return rows
