"""A block as a row of the table of block records."""

from __future__ import annotations

from state_store.blocks import Block, Instant
from state_store.hashes import hash_key, load_hash, store_hash, with_digits
from state_store.storage import StoredRow

#: Where a record has its height and its timestamp.
NUMBER, TIMESTAMP = 0, 2


def store_block(block: Block) -> StoredRow:
    text = block.hash
    key = text and hash_key(text)
    digits = len(text) - 2 if text and key != text else None
    parent, microsecond = store_hash(block.parent_hash), block.microsecond or None
    return block.number, store_hash(key), block.timestamp, parent, microsecond, digits


def load_block(row: StoredRow) -> Block:
    number, key, timestamp, parent, microsecond, digits = row
    text = key and load_hash(key)
    block = object.__new__(Block)
    block.__dict__.update(
        number=number,
        hash=with_digits(text, digits) if text and digits else text,
        timestamp=timestamp,
        parent_hash=parent and load_hash(parent),
    )
    if microsecond:
        block.__dict__["microsecond"] = microsecond
    return block


def is_by(row: StoredRow, limit: Instant) -> bool:
    """Whether a record has a time, and that is at or before the limit."""
    _, _, timestamp, _, microsecond, _ = row
    return timestamp is not None and (timestamp, microsecond or 0) <= limit
