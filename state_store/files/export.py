"""Writing a table to a file that reads back exactly. `export_bundles` is offered here too."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from state_store.blocks import BlockRef, check_span
from state_store.bookkeeping.reader import Reader
from state_store.errors import InvalidValueError
from state_store.files.bundles import BundlesExported, export_bundles
from state_store.files.columns import FileColumns, has_fractions
from state_store.files.writers import (
    RowCounter,
    replacing,
    write_csv,
    write_json_lines,
    write_parquet,
)
from state_store.reads import events, listing
from state_store.reads.references import pin_at
from state_store.results import Progress
from state_store.schema.codec import Codec
from state_store.schema.declarations import Row
from state_store.storage import Rows
from state_store.store import Store, reader_of

__all__ = ["BundlesExported", "Exported", "export_bundles", "export_table"]


class Exported(NamedTuple):
    """The rows written, and the block that they are the state of (None outside of blocks)."""

    rows: int
    height: int | None


def export_table(
    store: Store,
    entity: type[Row],
    path: str | os.PathLike[str],
    at: BlockRef | None = None,
    *,
    start: int | None = None,
    allow_formulas: bool = False,
    progress: Progress | None = None,
) -> Exported:
    """Write what `scan` gives as CSV, JSON lines or Parquet, by the suffix, in bounded memory.

    Events come with their `block_number`, and begin at the height `start` if it is given, so a gap
    below it does not matter. They come with a `block_timestamp` too if any of their blocks' times
    has a fraction of a second. The file appears, or is replaced, only once it is whole.
    Raises what a view's reads raise, `OSError`, and `InvalidValueError` for text that CSV cannot
    hold safely: a NUL, or a spreadsheet's formula unless `allow_formulas`.
    """
    path, reader = Path(path), reader_of(store)
    writers: dict[str, Callable[[BinaryIO, FileColumns, Iterable[Rows]], None]] = {
        ".csv": partial(write_csv, allow_formulas=allow_formulas),
        **dict.fromkeys((".jsonl", ".ndjson", ".json"), write_json_lines),
        ".parquet": write_parquet,
    }
    write = writers.get(path.suffix.lower())
    if write is None:
        raise InvalidValueError(f"cannot tell the format of {path}; end it in {', '.join(writers)}")
    codec = reader.codec(entity) if at is None else reader.codec(entity, "entity", "event")
    if start is not None:
        codec = reader.codec(entity, "event")
    height, columns, stored = _read_table(reader, codec, at, start)
    counter = RowCounter(codec.name, progress)
    with replacing(path) as file:
        write(file, columns, counter.count(stored))
    return Exported(counter.rows, height)


def _read_table(
    reader: Reader, codec: Codec, at: object, start: int | None
) -> tuple[int | None, FileColumns, Iterator[Rows]]:
    pin = pin_at(reader, at)[1] if codec.declaration.in_blocks else None
    if pin is None or codec.kind != "event":
        columns = FileColumns(codec, heights=codec.kind == "event")
        return pin.height if pin else None, columns, listing.whole_table(reader, codec, pin)
    first = reader.catalog.starts[codec.name] if start is None else check_span(start, pin.height)[0]
    read = partial(events.read_covered, pin, codec.name, first)
    timed = has_fractions(codec, read, first, pin.height)
    columns = FileColumns(codec, heights=True, read_times=read if timed else None)
    return pin.height, columns, listing.whole_table(reader, codec, pin, first)
