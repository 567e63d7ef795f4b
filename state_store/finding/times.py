"""`_time`, which events do not store. Blocks are in the order of their times, so heights do."""

from __future__ import annotations

from state_store.bookkeeping.block_records import load_block
from state_store.errors import NoSuchBlockError
from state_store.fields.encodings import decode_datetime
from state_store.fields.types import DATETIME
from state_store.finding.filters import TIME
from state_store.finding.sources import Source
from state_store.reads.series import bucket_end
from state_store.schema.codec import Codec
from state_store.storage import Rows, StoredRow
from state_store.storage.conditions import Comparison, Condition, all_of, any_of, negate, rewrite


def as_heights(source: Source, codec: Codec, condition: Condition) -> Condition:
    """The same condition, with the heights or the buckets that its times stand for."""

    def since(micros: int, inclusive: bool) -> Condition:
        height = source.first_height(decode_datetime(micros), inclusive=inclusive)
        return Comparison("_lower", "gte", height)

    def before(micros: int, inclusive: bool) -> Condition:
        height = source.first_height(decode_datetime(micros), inclusive=not inclusive)
        return Comparison("_lower", "lt", height)

    def for_event(it: Comparison) -> Condition:
        if it.column != TIME:
            return it
        if it.operator == "in":
            found = any_of(all_of([since(time, True), before(time, True)]) for time in it.value)
        else:
            found = (since if it.operator[0] == "g" else before)(it.value, it.operator[-1] == "e")
        return negate(found) if it.negated else found

    def for_sample(it: Comparison) -> Condition:
        if it.column != "time_at" or it.negated:
            return it
        if it.operator == "in":
            return all_of([it, Comparison("_lower", "in", frozenset(map(bucket_end, it.value)))])
        return all_of([it, Comparison("_lower", f"{it.operator[:2]}e", bucket_end(it.value))])

    if codec.kind in ("event", "series"):
        return rewrite(condition, for_event if codec.kind == "event" else for_sample)
    return condition


def with_times(source: Source, codec: Codec, rows: Rows) -> Rows:
    """Events, each with its block's time as one more value."""
    lower = codec.table.lower
    records = source.blocks(sorted({row[lower] for row in rows}))
    micros = {height: time_of(record) for height, record in records.items()}
    return [(*row, micros[row[lower]]) for row in rows]


def time_of(record: StoredRow) -> int:
    if (time := load_block(record).time) is None:
        raise NoSuchBlockError(
            f"_time is not known: block {record[0]} has no timestamp; give it one with "
            "record_blocks",
            "missing-timestamps",
        )
    micros: int = DATETIME.encode(time)
    return micros
