"""Logs that a node has taken back.

After a reorganisation a node sends the dead blocks' logs again, marked `removed`. If the chain
turns back to those blocks, it sends them once more, unmarked.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from state_store.jobs.importing.sorting import BatchFile


def judged(entries: BatchFile, id: Sequence[str]) -> Iterator[Any]:
    """Batches of all entries, with `removed` true for each one that is to be left out.

    A mark takes back the earlier copies of its log. A block that the files show first alive and
    then dead goes whole, even if they end before all of its logs are marked. `dead_block` is true
    where nothing is left of a block with a hash.
    """
    log = ", ".join(["height", "block_hash_key", "transaction_index", "log_index", *id])
    return entries.query(f"""
        WITH marked AS (
            SELECT *, max(place) FILTER (removed) OVER (PARTITION BY {log}) AS last_mark
            FROM batches
        ), blocks AS (
            SELECT *, block_hash IS NOT NULL
                AND bool_or(removed IS NOT TRUE AND place < last_mark) OVER block
                AND NOT bool_or(place > last_mark) OVER block AS seen_to_die
            FROM marked WINDOW block AS (PARTITION BY height, block_hash_key)
        ), judged AS (
            SELECT * REPLACE ((place <= last_mark OR seen_to_die) IS TRUE AS removed) FROM blocks
        )
        SELECT *, block_hash IS NOT NULL
            AND bool_and(removed) OVER (PARTITION BY height, block_hash_key) AS dead_block
        FROM judged
    """)
