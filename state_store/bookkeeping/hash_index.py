"""Finding recorded blocks by their hashes."""

from __future__ import annotations

from collections.abc import Iterable

from state_store.blocks import Block
from state_store.bookkeeping.reader import Reader
from state_store.errors import ForkError
from state_store.hashes import hash_key, load_hash, store_hash
from state_store.storage import Lookup
from state_store.storage.layout import BLOCK_HASHES, BY_HASH


def heights_of(reader: Reader, spellings: Iterable[str]) -> dict[str, int]:
    """The heights of the recorded blocks whose hashes are stored with these spellings."""
    keys = sorted(filter(None, map(store_hash, set(spellings))))
    found = reader.rows(Lookup(BLOCK_HASHES, keys, BY_HASH)) if keys else []
    return {load_hash(stored): height for stored, height in found}


def check_unique(reader: Reader, blocks: Iterable[Block]) -> None:
    """Raise `ForkError` for the first block whose hash is that of a block at another height."""
    hashed = [(hash_key(block.hash), block) for block in blocks if block.hash]
    heights = heights_of(reader, (key for key, _ in hashed))
    for key, block in hashed:
        if (other := heights.setdefault(key, block.number)) != block.number:
            raise ForkError(
                f"block {block.number} has the hash {block.hash}, which block {other} has too; "
                "give no hash for a block whose own is not known"
            )
