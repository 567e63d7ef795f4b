"""Writing pages of stored rows as CSV, JSON lines or Parquet."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from state_store.errors import InvalidValueError, show
from state_store.extras import needs
from state_store.fields.text import exact_json
from state_store.files.columns import FileColumns
from state_store.reads import arrow
from state_store.results import Progress
from state_store.schema.codec import Codec, to_dict
from state_store.storage import Rows

with needs("arrow"):
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv as pcsv
    import pyarrow.parquet as pq

_ROW_GROUP_BYTES = 16 * 2**20
REVISION_KEY = b"state_store.revision"
# A spreadsheet runs text that starts like this, quoted or not, unless it is just a number.
_FORMULA = r"^\s*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]"
_NUMBER = r"^[+-]?[0-9]*\.?[0-9]*$"


class RowCounter:
    """Counts the rows that are written, and reports progress."""

    def __init__(self, name: str, progress: Progress | None) -> None:
        self.rows = 0
        self._name, self._progress = name, progress

    def count(self, stored: Iterable[Rows]) -> Iterator[Rows]:
        for rows in stored:
            yield rows
            self.rows += len(rows)
            if self._progress:
                self._progress(self._name, self.rows)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` on a clean exit. Until then it is hidden."""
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


def write_json_lines(file: BinaryIO, columns: FileColumns, stored: Iterable[Rows]) -> None:
    codec, dump = columns.codec, json.JSONEncoder(separators=(",", ":")).encode
    documents = [name for name, it in codec.types.items() if it.document]
    for rows in stored:
        for row, time in zip(rows, columns.times(rows), strict=True):
            decoded = codec.decode(row)
            # An integer within JSON stays a number, or importing the file would make it text.
            values = to_dict(decoded) | {name: getattr(decoded, name) for name in documents}
            if columns.time:
                values = {columns.time: time and time.isoformat(), **values}
            if columns.height:
                values = {columns.height: exact_json(row[codec.table.lower]), **values}
            file.write(dump(values).encode() + b"\n")


def write_parquet(
    file: BinaryIO, columns: FileColumns, stored: Iterable[Rows], revision: int | None = None
) -> None:
    schema = columns.schema
    if revision is not None:
        schema = schema.with_metadata({REVISION_KEY: str(revision)})
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        group: list[Any] = []
        size = 0
        for table in map(columns.to_table, stored):
            group.append(table)
            size += table.nbytes
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.concat_tables(group))


def write_csv(
    file: BinaryIO, columns: FileColumns, stored: Iterable[Rows], *, allow_formulas: bool
) -> None:
    """Arrow quotes all text and leaves a null bare, which keeps it apart from empty text."""
    codec = columns.codec

    def as_text(rows: Rows) -> Any:
        table = columns.to_table(rows)
        for name, field_type in codec.types.items():
            held = table[name].type
            if field_type.textual:
                _check_text(codec, name, table[name], rows, allow_formulas)
            elif field_type.item or pa.types.is_binary(held) or pa.types.is_temporal(held):
                n = codec.table.positions[name]
                text = arrow.text_array(field_type, [row[n] for row in rows])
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
            block = f" in block {row[codec.table.lower]}" if codec.kind == "event" else ""
            raise InvalidValueError(
                f"{codec.name}.{name} of the row {show(codec.decode_key(codec.table.key_of(row)))}"
                f"{block} is {show(column[n].as_py())}, which {harm}; export to Parquet or JSON "
                f"lines{way_out}"
            )
