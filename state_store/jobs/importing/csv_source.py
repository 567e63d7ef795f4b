"""Reading a CSV file: finding its separator and header, and giving every cell as text."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice, tee
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from state_store.errors import InvalidValueError, show
from state_store.fields.types import FieldType
from state_store.jobs.importing.columns import Matcher
from state_store.jobs.importing.source import (
    BATCH_ROWS,
    Batch,
    Source,
    chunks,
    line_ends,
    not_utf8,
    row_numbers,
)

_HEAD_ROWS = 50
#: A row must fit in one of Arrow's read buffers, and a value of 4 MiB takes 8 MiB as hex.
_BLOCK_BYTES = 9 * 2**20
_FIGURES = re.compile(r"[-+.,;|eE\d\s]*\d\s*")


class CsvSource(Source):
    separator: str

    def __init__(self, path: Path, size: int, text: str, matcher: Matcher) -> None:
        self._path = path
        lines = io.StringIO(text, newline="").readlines()
        found = max(_headers(lines, matcher), key=lambda header: header[0], default=None)
        if found is None:
            raise InvalidValueError(
                "its first rows hold no header; the first row names the columns"
            )
        _, self.separator, self.names, self._header_row, used = found
        self._offset = size - len("".join(lines[used:]).encode("utf-8", "surrogateescape"))
        #: Whether the writer put a space after each separator.
        self._padded = len(self.names) > 1 and all(name[:1] == " " for name in self.names[1:])
        self._width = self._row_width()
        self.names = self.names[: self._width]
        #: The columns whose cells are known to be quoted wherever they have spaces around them.
        self._quoted: set[int] = set()

    def count(self, exact: bool) -> int:
        if exact:
            return sum(len(batch.rows) for batch in self._batches(()))
        return line_ends(self._path)

    def batches(self, wanted: Mapping[int, FieldType]) -> Iterator[Batch]:
        self._check_quotes()
        return self._batches(wanted)

    def check_unpadded(self, n: int, cells: Any) -> None:
        if n in self._quoted or cells.equals(pc.utf8_trim_whitespace(cells)):
            return
        # Arrow does not say which cells were quoted, so the file is read again, once.
        for row, record, text in self._records():
            cell = record[n] if n < len(record) else ""
            value = cell.encode("latin-1").decode(errors="replace")
            value = value.lstrip(" ") if self._padded else value
            quoted = '"' + cell.replace('"', '""') + '"'
            if value != value.strip() and quoted not in text and "".join(record).strip():
                raise InvalidValueError(
                    f"row {row}, column {show(self.names[n])}: {show(value)} has a space around "
                    "it, which would make it another key; remove the space, or quote the cell"
                )
        self._quoted.add(n)

    def _check_quotes(self) -> None:
        """Arrow takes any quoting, so one stray quote would swallow the rows up to the next."""
        if not any(b'"' in chunk for chunk in chunks(self._path)):
            return
        with self._body() as file:
            row = self._header_row
            try:
                for _ in csv.reader(file, delimiter=self.separator, strict=True):
                    row += 1
            except csv.Error:
                raise InvalidValueError(
                    f"row {row + 1}: a quote is opened and never closed, or closed inside its "
                    "cell; quote the whole cell, and double the quotes in it"
                ) from None

    @contextmanager
    def _body(self) -> Iterator[Iterator[str]]:
        """The lines below the header for the `csv` module, with a character for each byte."""
        csv.field_size_limit(max(csv.field_size_limit(), _BLOCK_BYTES))
        with self._path.open(encoding="latin-1", newline="") as file:
            file.seek(self._offset)
            yield file

    def _records(self) -> Iterator[tuple[int, list[str], str]]:
        """Each row's number, its cells and its text."""
        with self._body() as file:
            lines, again = tee(file)
            reader, used = csv.reader(lines, delimiter=self.separator), 0
            for row, cells in enumerate(reader, self._header_row + 1):
                yield row, cells, "".join(islice(again, reader.line_num - used))
                used = reader.line_num

    def _row_width(self) -> int:
        """The header's width, unless the first rows all end in more empty cells, or in fewer."""
        named = max(n for n, name in enumerate(self.names, 1) if name.strip())
        widths = set()
        with suppress(csv.Error):
            for _, cells, _ in islice(self._records(), _HEAD_ROWS):
                if "".join(cells).strip():
                    surplus = "".join(cells[len(self.names) :]).strip()
                    widths.add(len(self.names) if surplus or len(cells) < named else len(cells))
        return widths.pop() if len(widths) == 1 else len(self.names)

    def _batches(self, wanted: Collection[int]) -> Iterator[Batch]:
        if self._offset >= self._path.stat().st_size:
            return
        row = self._header_row + 1
        blank: list[int] = []
        for block in self._blocks(blank):
            for start in range(0, len(block), BATCH_ROWS):
                batch = block.slice(start, BATCH_ROWS)
                rows = row_numbers(row, len(batch))
                while blank and blank[0] <= rows[-1].as_py():
                    rows = pc.add(rows, pc.greater_equal(rows, blank.pop(0)).cast(pa.int64()))
                row = rows[-1].as_py() + 1
                for surplus in batch.columns[len(self.names) :]:
                    filled = pc.match_substring_regex(surplus, r"\S")
                    if (n := pc.index(filled, True).as_py()) >= 0:
                        raise self._ragged(rows[n].as_py(), self._width)
                if all(column.null_count for column in batch.columns[: len(self.names)]):
                    filled = batch.columns[0].is_valid()
                    for column in batch.columns[1 : len(self.names)]:
                        filled = pc.or_(filled, column.is_valid())
                    batch, rows = batch.filter(filled), rows.filter(filled)
                yield Batch(rows, {n: self._decoded(batch.column(n), rows, n) for n in wanted})

    def _blocks(self, blank: list[int]) -> Iterator[Any]:
        """Rows of bytes. Those that hold only spaces are left out, and their numbers noted."""
        ragged = []

        def judge(row: Any) -> str:
            number = self._header_row + row.number
            if row.text.replace(self.separator, "").strip():
                ragged.append((number, row.actual_columns))
                return "error"
            blank.append(number)
            return "skip"

        names = [str(n) for n in range(self._width)]
        with pa.OSFile(str(self._path)) as file:
            file.seek(self._offset)
            try:
                yield from arrow_csv.open_csv(
                    file,
                    arrow_csv.ReadOptions(
                        column_names=names, use_threads=False, block_size=_BLOCK_BYTES
                    ),
                    arrow_csv.ParseOptions(
                        delimiter=self.separator,
                        newlines_in_values=True,
                        ignore_empty_lines=False,
                        invalid_row_handler=judge,
                    ),
                    arrow_csv.ConvertOptions(
                        column_types=dict.fromkeys(names, pa.binary()),
                        null_values=[""],
                        strings_can_be_null=True,
                        quoted_strings_can_be_null=False,
                    ),
                )
            except pa.ArrowInvalid:
                if not ragged:
                    raise
                raise self._ragged(*ragged[0]) from None

    def _ragged(self, row: int, cells: int) -> InvalidValueError:
        usual = f"the header has {len(self.names)} columns"
        if cells == len(self.names):
            usual = f"the rows above have {self._width} cells"
        return InvalidValueError(
            f"row {row}: {usual} and this row has {cells}; check its quotes and separators, or "
            "remove it"
        )

    def _decoded(self, column: Any, rows: Any, n: int) -> Any:
        try:
            text = column.cast(pa.string())
        except pa.ArrowInvalid:
            cells = (cell or b"" for cell in column.to_pylist())
            bad = next(i for i, it in enumerate(cells) if it.decode(errors="ignore").encode() != it)
            raise not_utf8(rows[bad].as_py(), self.names[n]) from None
        if self._padded:
            if (quoted := pc.index(pc.starts_with(text, ' "'), True).as_py()) >= 0:
                raise InvalidValueError(
                    f"row {rows[quoted]}, column {show(self.names[n].strip())}: after a space, "
                    "quotes would be part of the value; remove the spaces after the separators"
                )
            text = pc.utf8_ltrim(text, " ")
            return pc.if_else(pc.equal(text, ""), None, text)
        return text


def _headers(lines: list[str], matcher: Matcher) -> Iterator[tuple[Any, str, list[str], int, int]]:
    """`(rank, separator, names, row, lines used)` for each early row under each separator."""
    for separator in ",;\t|":
        reader, rows = csv.reader(lines, delimiter=separator), []
        with suppress(csv.Error):
            for row, cells in enumerate(islice(reader, _HEAD_ROWS), 1):
                if width := max((n for n, cell in enumerate(cells, 1) if cell.strip()), default=0):
                    rows.append((cells, row, reader.line_num, width))
        for n, (cells, row, used, width) in enumerate(rows):
            # A row of figures is data, though it could match as the ids of a series.
            if n and _FIGURES.fullmatch("".join(cells)):
                continue
            try:
                matcher.match(cells)
            except InvalidValueError:
                rank = (0, matcher.familiar(cells), -row, width)
            else:
                # A title line may hold a field's name too, but it is narrower than the table.
                rank = (1, all(width >= below[3] for below in rows[n + 1 : n + 6]), -row, width)
            yield rank, separator, cells, row, used
