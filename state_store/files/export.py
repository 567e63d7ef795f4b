"""Writing a table, or its bundles, to files that read back exactly."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeAlias

from state_store.blocks import BlockRef, check_span
from state_store.bookkeeping.block_records import load_block
from state_store.bookkeeping.bundles import bundle_of, bundle_span
from state_store.bookkeeping.head import Head
from state_store.bookkeeping.reader import Reader
from state_store.errors import (
    BackendError,
    BlockNotRetainedError,
    InvalidValueError,
    NoSuchBlockError,
    show,
)
from state_store.extras import needs
from state_store.jobs.importing.columns import fold
from state_store.reads import arrow, events, history, listing
from state_store.reads.references import Pin, pin_at
from state_store.results import Progress
from state_store.schema.codec import Codec, to_dict
from state_store.schema.declarations import Entity, Event, Row
from state_store.storage import PAGE, Lookup, Query, Rows, Scan, pages
from state_store.storage.layout import BLOCKS, BUNDLES, JOURNAL
from state_store.store import Store, reader_of

with needs("arrow"):
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv as pcsv
    import pyarrow.parquet as pq

_ROW_GROUP_BYTES = 16 * 2**20
_ATTEMPTS = 5
_REVISION = b"state_store.revision"
_BUNDLE_FILE = re.compile(r"[0-9]{7,}\.parquet")
# A spreadsheet runs text that starts like this, quoted or not, unless it is just a number.
_FORMULA = r"^\s*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]"
_NUMBER = r"^[+-]?[0-9]*\.?[0-9]*$"


Read: TypeAlias = Callable[[Query], Rows]


class Exported(NamedTuple):
    """The rows written, and the block that they are the state of (None outside of blocks)."""

    rows: int
    height: int | None


class BundlesExported(NamedTuple):
    """The numbers of the bundles, by what became of their files."""

    written: list[int]
    unchanged: list[int]
    removed: list[int]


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
    writers: dict[str, Callable[[BinaryIO, _Shape, Iterable[Rows]], None]] = {
        ".csv": partial(_write_csv, allow_formulas=allow_formulas),
        **dict.fromkeys((".jsonl", ".ndjson", ".json"), _write_lines),
        ".parquet": _write_parquet,
    }
    write = writers.get(path.suffix.lower())
    if write is None:
        raise InvalidValueError(f"cannot tell the format of {path}; end it in {', '.join(writers)}")
    codec = reader.codec(entity) if at is None else reader.codec(entity, "entity", "event")
    if start is not None:
        codec = reader.codec(entity, "event")
    height, shape, stored = _state(reader, codec, at, start)
    tally = _Tally(codec.name, progress)
    with _replacing(path) as file:
        write(file, shape, tally.count(stored))
    return Exported(tally.rows, height)


def export_bundles(
    store: Store,
    entity: type[Entity] | type[Event],
    folder: str | os.PathLike[str],
    *,
    start: int = 0,
    progress: Progress | None = None,
) -> BundlesExported:
    """Make `folder/<table>/` hold the writes of each bundle that has any, a Parquet file each.

    A file's metadata has the revision that it holds, and it is written again only if that has
    changed. Bundles that begin below the height `start` are left alone. Raises `OSError`, and
    `BlockNotRetainedError` for a bundle that is due but has lost writes to pruning.
    """
    reader = reader_of(store)
    codec = reader.codec(entity, "entity", "event")
    folder, tally = Path(folder, codec.name), _Tally(codec.name, progress)
    revisions = {bundle.number: bundle.revision for bundle in store.bundles(entity) if bundle.rows}
    folder.mkdir(parents=True, exist_ok=True)
    files = {int(path.stem) for path in folder.iterdir() if _BUNDLE_FILE.fullmatch(path.name)}
    report, head = BundlesExported([], [], []), reader.fresh()
    paths = {
        number: folder / f"{number:07}.parquet"
        for number in sorted(revisions.keys() | files)
        if _first_height(reader, codec, number) >= start
    }
    labels = {number: _label(path) for number, path in paths.items()}
    # All files have a column of times, or none has. A file that is up to date tells which.
    shape = _Shape(codec, heights=True, read_times=reader.rows)
    if not any(
        shape.time in schema.names
        if held is not None and held == revisions.get(number)
        else _has_fractions(codec, reader.rows, *bundle_span(number))
        for number, (held, schema) in labels.items()
    ):
        shape = _Shape(codec, heights=True)
    for number, path in paths.items():
        held, schema = labels[number]
        # New fields call for a new file, unless the old one is all that is left of its writes.
        if (held is not None and held == revisions.get(number)) and (
            schema == shape.schema or _pruned(reader, head, codec, number)
        ):
            report.unchanged.append(number)
        elif number in revisions and _write_bundle(reader, shape, number, path, tally):
            report.written.append(number)
        elif held is not None:
            path.unlink()
            report.removed.append(number)
    return report


class _Shape:
    """A file's columns: a table's fields, after the block and before the mark of a delete."""

    def __init__(
        self, codec: Codec, *, heights: bool = False, read_times: Read | None = None
    ) -> None:
        self.codec, self._read_times = codec, read_times
        self.deletes = heights and codec.kind == "entity"
        self.time: str | None = None
        if read_times:
            taken = "blocktimestamp" in map(fold, codec.fields)
            self.time = "_block_timestamp" if taken else "block_timestamp"
        self.height: str | None = None
        if heights:
            taken = any(name.lower() == "block_number" for name in codec.fields)
            self.height = "_block_number" if taken else "block_number"
        self.schema = self.to_table([]).schema

    def to_table(self, rows: Rows) -> Any:
        table, lower = arrow.to_table(self.codec, [rows]), self.codec.table.width
        if self.time:
            times = pa.array(self.times(rows), pa.timestamp("us", "UTC"))
            table = table.add_column(0, self.time, times)
        if self.height:
            table = table.add_column(0, self.height, pa.array([r[lower] for r in rows], pa.int64()))
        if self.deletes:
            marks = pa.array([row[lower] == row[lower + 1] for row in rows], pa.bool_())
            table = table.append_column("_deleted", marks)
        return table

    def times(self, rows: Rows) -> list[datetime | None]:
        """The time of each row's block, if the file has a column for it."""
        heights = [row[self.codec.table.width] for row in rows]
        found = _times(self._read_times, heights) if self._read_times and rows else {}
        return list(map(found.get, heights))


def _times(read: Read, heights: Iterable[int]) -> dict[int, datetime | None]:
    blocks = map(load_block, read(Lookup(BLOCKS, sorted(set(heights)))))
    return {block.number: block.time for block in blocks}


def _has_fractions(codec: Codec, read: Read, first: int, last: int) -> bool:
    """Whether the table was written in a block whose time is not a whole second."""
    written = Scan(JOURNAL, PAGE, None, (codec.name,), first, last, columns=("height", "part"))
    return any(
        time and time.microsecond
        for parts in pages(read, written)
        for time in _times(read, (height for height, _ in parts)).values()
    )


class _Tally:
    def __init__(self, name: str, progress: Progress | None) -> None:
        self.rows = 0
        self._name, self._progress = name, progress

    def count(self, stored: Iterable[Rows]) -> Iterator[Rows]:
        for rows in stored:
            yield rows
            self.rows += len(rows)
            if self._progress:
                self._progress(self._name, self.rows)


def _state(
    reader: Reader, codec: Codec, at: object, start: int | None
) -> tuple[int | None, _Shape, Iterator[Rows]]:
    pin = pin_at(reader, at)[1] if codec.declaration.in_blocks else None
    if pin is None or codec.kind != "event":
        shape = _Shape(codec, heights=codec.kind == "event")
        return pin.height if pin else None, shape, listing.whole_table(reader, codec, pin)
    first = reader.catalog.starts[codec.name] if start is None else check_span(start, pin.height)[0]
    read = partial(events.read_covered, pin, codec.name, first)
    timed = _has_fractions(codec, read, first, pin.height)
    shape = _Shape(codec, heights=True, read_times=read if timed else None)
    return pin.height, shape, listing.whole_table(reader, codec, pin, first)


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` on a clean exit. Readers of folders skip its name."""
    draft = path.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if draft.exists():
            draft.unlink()


def _write_lines(file: BinaryIO, shape: _Shape, stored: Iterable[Rows]) -> None:
    codec, dump = shape.codec, json.JSONEncoder(separators=(",", ":")).encode
    documents = [name for name, field in codec.fields.items() if field.type == "Json"]
    for rows in stored:
        for row, time in zip(rows, shape.times(rows), strict=True):
            decoded = codec.decode(row)
            # An integer within JSON stays a number, or importing the file would make it text.
            values = to_dict(decoded) | {name: getattr(decoded, name) for name in documents}
            if shape.time:
                values = {shape.time: time and time.isoformat(), **values}
            if shape.height:
                height = row[codec.table.width]
                values = {shape.height: height if height < 2**53 else str(height), **values}
            file.write(dump(values).encode() + b"\n")


def _write_parquet(
    file: BinaryIO, shape: _Shape, stored: Iterable[Rows], revision: int | None = None
) -> None:
    schema = shape.schema
    if revision is not None:
        schema = schema.with_metadata({_REVISION: str(revision)})
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        group: list[Any] = []
        size = 0
        for table in map(shape.to_table, stored):
            group.append(table)
            size += table.nbytes
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.concat_tables(group))


def _write_csv(
    file: BinaryIO, shape: _Shape, stored: Iterable[Rows], *, allow_formulas: bool
) -> None:
    """Arrow quotes all text and leaves a null bare, which keeps it apart from empty text."""
    codec = shape.codec

    def as_text(rows: Rows) -> Any:
        table = shape.to_table(rows)
        for name, field in codec.fields.items():
            if field.type in ("str", "enum"):
                _check_text(codec, name, table[name], rows, allow_formulas)
            elif field.type in ("bytes", "datetime"):
                n = codec.positions[name]
                text = pa.array([arrow.to_text(codec, name, row[n]) for row in rows], pa.string())
                table = table.set_column(table.column_names.index(name), name, text)
        return table

    with pcsv.CSVWriter(file, as_text([]).schema) as writer:
        for rows in stored:
            writer.write_table(as_text(rows))


def _check_text(codec: Codec, name: str, column: Any, rows: Rows, allow_formulas: bool) -> None:
    """Refuse what CSV would spoil. Any escape for it would change the value for other readers."""
    checks = [(pc.match_substring(column, "\0"), "CSV readers would cut at its NUL", "")]
    if not allow_formulas:
        formula, number = (pc.match_substring_regex(column, it) for it in (_FORMULA, _NUMBER))
        way_out = ", or give --allow-formulas (allow_formulas=True) if no spreadsheet will open it"
        checks.append((pc.and_not(formula, number), "a spreadsheet would run", way_out))
    for found, harm, way_out in checks:
        if (n := pc.index(found, True).as_py()) >= 0:
            row = rows[n]
            block = f" in block {row[codec.table.width]}" if codec.kind == "event" else ""
            raise InvalidValueError(
                f"{codec.name}.{name} of the row {show(codec.decode_key(codec.table.key_of(row)))}"
                f"{block} is {show(column[n].as_py())}, which {harm}; export to Parquet or JSON "
                f"lines{way_out}"
            )


def _label(path: Path) -> tuple[int | None, Any]:
    """The revision that a bundle's file holds, and its columns; None if it is no such file."""
    try:
        schema = pq.read_schema(path)
        return int((schema.metadata or {})[_REVISION]), schema
    except (KeyError, ValueError, OSError):
        return None, None


def _first_height(reader: Reader, codec: Codec, number: int) -> int:
    return max(bundle_span(number)[0], reader.catalog.starts[codec.name])


def _pruned(reader: Reader, head: Head, codec: Codec, number: int) -> bool:
    return _first_height(reader, codec, number) <= head.floors.get(codec.name, -1)


class _Changed(Exception):
    """The bundle changed while it was being read."""


def _write_bundle(reader: Reader, shape: _Shape, number: int, path: Path, tally: _Tally) -> bool:
    """Write a bundle as it was at one revision. False if a revert has emptied it meanwhile."""
    codec = shape.codec
    name, (first, last) = codec.name, bundle_span(number)

    def look() -> tuple[Head, int, int]:
        head, (rows,) = reader.read(Scan(BUNDLES, 1, equal=(name,), first=number, last=number))
        if _pruned(reader, head, codec, number):
            floor = head.floors[name]
            raise BlockNotRetainedError(
                f"bundle {number} of {name} (blocks {first} to {last}) reaches the pruned floor "
                f"{floor}, so writes may be missing; the whole bundles start at "
                f"--from {bundle_span(bundle_of(floor))[1] + 1}",
                first,
                floor,
                head.height,
            )
        return (head, rows[0][2], rows[0][3]) if rows else (head, 0, 0)

    for _ in range(_ATTEMPTS):
        before, count, revision = look()
        if not count:
            return False
        # New blocks change the revision but not the heights below them, so an export keeps up
        # with a writer: the file holds the revision that it began at.
        top = min(last, before.height)
        pin = Pin(reader, before, top, top)
        try:
            with _replacing(path) as file:
                stored = tally.count(history.writes(reader, codec, first, top))
                _write_parquet(file, shape, stored, revision)
                after, _, latest = look()
                if latest != revision:
                    pin.check_branch(after, name)
                    if after.rewritten.get(name) != before.rewritten.get(name):
                        raise _Changed
            return True
        except (_Changed, NoSuchBlockError):
            continue
    raise BackendError(
        f"bundle {number} of {name} kept being rewritten while it was read; try again",
        retryable=True,
    )
