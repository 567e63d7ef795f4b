"""What the rows of a job's files say about their blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from state_store.blocks import Block
from state_store.errors import InvalidValueError
from state_store.hashes import hash_key, load_hash, store_hash
from state_store.jobs.importing.sorting import BatchFile

#: A time is in microseconds. A hash is there as it was spelt, and as the key to compare it by.
SCHEMA = pa.schema(
    {
        "height": pa.int64(),
        "block_hash": pa.binary(),
        "block_timestamp": pa.int64(),
        "parent_hash": pa.binary(),
        "block_hash_key": pa.binary(),
        "parent_hash_key": pa.binary(),
        "place": pa.int64(),
    }
)
#: What all rows of a block must agree on. A whole second agrees with each of its fractions.
_AGREED = (
    ("block_hash_key", "hashes"),
    ("block_timestamp // 1000000", "times"),
    ("nullif(block_timestamp % 1000000, 0)", "times"),
    ("parent_hash_key", "parent hashes"),
)
#: A stored hash of this size is its own key.
_USUAL_BYTES = 33


def keys_of(hashes: Any) -> Any:
    """Stored hashes, each in the one spelling that all of its spellings share."""
    if pc.all(pc.equal(pc.binary_length(hashes), _USUAL_BYTES), min_count=0).as_py():
        return hashes
    spelt = hashes.dictionary_encode()
    keys = [store_hash(hash_key(load_hash(it))) for it in spelt.dictionary.to_pylist()]
    return pa.array(keys, pa.binary()).take(spelt.indices)


def distinct(rows: Any) -> Any:
    """The different headers in a batch of rows, each with the first place that has it."""
    grouped = pa.table(rows.select(SCHEMA.names)).group_by(SCHEMA.names[:-1], use_threads=False)
    return grouped.aggregate([("place", "min")]).rename_columns({"place_min": "place"})


def merged(headers: BatchFile, name_place: Callable[[int], str]) -> Iterator[Any]:
    """One header for each height, ascending. Raises `InvalidValueError` if rows disagree."""
    fields = ", ".join(f"max({name}) AS {name}" for name in SCHEMA.names[1:-1])
    disputes = ", ".join(
        f"CASE WHEN min({it}) <> max({it}) THEN [arg_min(place, {it}), arg_max(place, {it})] "
        f"END AS dispute{n}"
        for n, (it, _) in enumerate(_AGREED)
    )
    for batch in headers.query(
        f"SELECT height, {fields}, min(place) AS place, {disputes} "
        "FROM batches GROUP BY height ORDER BY height"
    ):
        for n, (_, what) in enumerate(_AGREED):
            disputed = batch.column(f"dispute{n}")
            if (row := pc.index(disputed.is_valid(), True).as_py()) >= 0:
                one, other = map(name_place, sorted(disputed[row].as_py()))
                raise InvalidValueError(
                    f"{other}: block {batch.column('height')[row]} has two {what}, here and in "
                    f"{one}; keep one branch's rows, or ignore the column"
                )
        yield batch.select(SCHEMA.names).cast(SCHEMA)


def check_hashes_differ(headers: BatchFile, name_place: Callable[[int], str]) -> None:
    for batch in headers.query(
        "SELECT min(height), max(height), arg_max(place, height) FROM batches WHERE block_hash "
        "IS NOT NULL GROUP BY block_hash_key HAVING count(*) > 1 ORDER BY 1 LIMIT 1"
    ):
        low, high, place = (column[0].as_py() for column in batch.columns)
        raise InvalidValueError(
            f"{name_place(place)}: block {high} has the hash of block {low}; "
            "ignore the column if it holds something else"
        )


def blocks(headers: BatchFile) -> Iterator[Block]:
    for batch in headers:
        columns = (batch.column(name).to_pylist() for name in SCHEMA.names[:4])
        for height, hash, time, parent in zip(*columns, strict=True):
            seconds, microsecond = (None, 0) if time is None else divmod(time, 10**6)
            hash, parent = hash and load_hash(hash), parent and load_hash(parent)
            yield Block(height, hash, seconds, parent, microsecond=microsecond)
