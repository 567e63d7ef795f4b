"""CSV, JSON-lines and Parquet files as batches of Arrow columns.

Text formats give every value as text, so that no library guesses a type and rounds a number.
Files are opened here and handed over open, so a path is never taken for a URL or a pattern.
"""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import islice, tee
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as parquet

from state_store.errors import InvalidValueError, show
from state_store.jobs.importing import replies
from state_store.jobs.importing.columns import Matcher
from state_store.jobs.importing.replies import Object, decode_array, decode_object, opens_with

BATCH_ROWS = 65_536
BATCH_BYTES = 16 * 2**20
_HEAD_BYTES = 2**20
_HEAD_ROWS = 50
#: A row must fit in a block, and a value of 4 MiB takes twice that as hex.
_BLOCK_BYTES = 9 * 2**20
#: A JSON array or reply is read whole.
_MAX_DOCUMENT_BYTES = 256 * 2**20
_FIGURES = re.compile(r"[-+.,;|eE\d\s]*\d\s*")
_COUNTING = pa.array(range(BATCH_ROWS), pa.int64())


class Batch(NamedTuple):
    #: Each row's number, as an editor or a spreadsheet shows it.
    rows: Any
    columns: dict[int, Any]


class Source(Protocol):
    """One file. What is wrong with it raises `InvalidValueError`, which leaves out its name."""

    separator: str | None = None

    @property
    def names(self) -> Sequence[str]: ...

    def count(self, exact: bool) -> int:
        """The number of rows or, sooner, a number that is at least that."""
        ...

    def batches(self, wanted: Mapping[int, str]) -> Iterator[Batch]:
        """The `wanted` columns, each given with the name of the type that it is to become."""
        ...

    def check_unpadded(self, n: int, cells: Any) -> None:
        """Refuse spaces around the text in column `n`, unless the format shows they are meant."""
        return


def open_source(path: Path, format: str | None, matcher: Matcher) -> Source:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if format == "parquet" or (format is None and head[:4] == b"PAR1" and b"\0" in head):
        return _Parquet(path)
    text = head.decode("utf-8-sig", "surrogateescape")
    if "\0" in text.partition("\n")[0]:
        raise InvalidValueError(
            "it is neither Parquet nor UTF-8 text; unpack it, or save it as CSV UTF-8"
        )
    start = "".join(text[:1000].split())[:2]
    if not start:  # as a failed export leaves it, and it must not erase a range
        raise InvalidValueError("it is empty")
    if format == "jsonl" or (format is None and (start[:1] == "{" or start in ("[{", "[]"))):
        return _Json(path, matcher)
    return _Csv(path, len(head), text, matcher)


def _numbered(first: int, count: int) -> Any:
    return pc.add(_COUNTING[:count], first)


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, 2**22), b"")


def _line_ends(path: Path) -> int:
    return sum(max(chunk.count(b"\n"), chunk.count(b"\r")) for chunk in _chunks(path))


class _Parquet(Source):
    def __init__(self, path: Path) -> None:
        self._path = path
        with pa.OSFile(str(path)) as file:
            opened = parquet.ParquetFile(file)
            self._names: list[str] = opened.schema_arrow.names
            self._count: int = opened.metadata.num_rows

    @property
    def names(self) -> Sequence[str]:
        return self._names

    def count(self, exact: bool) -> int:
        return self._count

    def batches(self, wanted: Mapping[int, str]) -> Iterator[Batch]:
        names, row = [self._names[n] for n in wanted], 1
        with pa.OSFile(str(self._path)) as file:
            opened = parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            for group in range(opened.num_row_groups):
                stored = opened.metadata.row_group(group)
                if not stored.num_rows:
                    continue
                read = partial(
                    opened.iter_batches, row_groups=[group], columns=names, use_threads=False
                )
                # The stored size counts a repeated value once, so a few rows are measured too.
                sample = next(read(8))
                size = max(stored.total_byte_size // stored.num_rows, sample.nbytes // len(sample))
                for batch in read(min(BATCH_ROWS, BATCH_BYTES // (size + 1) + 1)):
                    columns = {n: batch.column(self._names[n]) for n in wanted}
                    yield Batch(_numbered(row, len(batch)), columns)
                    row += len(batch)


class _Json(Source):
    """Objects, one to a line or in arrays. Either all are rows, or all are replies with rows."""

    _text = msgspec.json.Decoder(str).decode
    _values = msgspec.json.Decoder(msgspec.Raw).decode_lines

    def __init__(self, path: Path, matcher: Matcher) -> None:
        self._path, self._nested = path, matcher.nested
        line = next(self._lines(), (0, b""))[1]
        #: Whether objects are not each on a line of their own.
        self._whole = b"\r" in line or not (line.startswith(b"{") and line.endswith(b"}"))
        first = next(self._documents(), None)
        self._replies = first is not None and replies.is_reply(first[1], matcher)

    @cached_property
    def names(self) -> Sequence[str]:
        # Writers leave out null values, so a key may first appear in the last line.
        names: dict[str, Any] = {}
        for row, values in self._objects():
            names |= values
            if len(names) > 10_000:
                raise InvalidValueError(f"row {row}: expected the same few keys in every row")
        return list(names)

    def count(self, exact: bool) -> int:
        if self._whole or self._replies:
            return sum(1 for _ in self._objects())
        return sum(1 for _ in self._lines()) if exact else _line_ends(self._path) + 1

    def batches(self, wanted: Mapping[int, str]) -> Iterator[Batch]:
        for some in self._grouped():
            columns = {}
            for n, type in wanted.items():
                name, cells = self.names[n], []
                for row, values in some:
                    try:
                        cells.append(self._cell(values.get(name), type))
                    except (msgspec.DecodeError, UnicodeDecodeError):
                        raise _not_utf8(row, name) from None
                    except ValueError as error:
                        place = f"row {row}, column {show(name)}"
                        raise InvalidValueError(f"{place}: {error}") from None
                columns[n] = pa.array(cells, pa.string())
            yield Batch(pa.array([row for row, _ in some], pa.int64()), columns)

    def _grouped(self) -> Iterator[list[tuple[int, Object]]]:
        some, size = [], 0
        for numbered in self._objects():
            some.append(numbered)
            size += sum(map(len, numbered[1].values()))
            if len(some) >= BATCH_ROWS // 4 or size >= BATCH_BYTES:
                yield some
                some, size = [], 0
        if some:
            yield some

    def _cell(self, value: msgspec.Raw | None, type: str) -> str | None:
        raw = b"" if value is None else bytes(value)
        if type == "Json":
            return raw.decode() or None
        if raw[:1] == b'"':
            return self._text(raw)
        if not raw or raw == b"null":
            return None
        if self._replies and raw[:1] == b"{":
            # This is how GraphQL gives a reference to another row.
            if (id := decode_object(raw).get("id")) is None or opens_with(id, b"{"):
                raise ValueError("it is an object with no id; query a plain value in its place")
            return self._cell(id, type)
        if type in ("Hex", "Address"):
            raise ValueError(f"cannot take {show(raw.decode())}: expected hex digits in quotes")
        return raw.decode()

    def _objects(self) -> Iterator[tuple[int, Object]]:
        rows = self._documents()
        try:
            if self._replies:
                rows = enumerate(replies.rows_of(reply for _, reply in rows), 1)
            for row, values in rows:
                for path in self._nested:
                    if (value := replies.at_path(values, path)) is not None:
                        values.setdefault(path, value)
                yield row, values
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InvalidValueError(f"it is not JSON in UTF-8 ({error}); save it again") from None

    def _documents(self) -> Iterator[tuple[int, Object]]:
        for row, text in enumerate(self._items(), 1) if self._whole else self._lines():
            try:
                yield row, decode_object(text)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                raise InvalidValueError(
                    f"row {row}: expected one JSON object to a line ({error})"
                ) from None

    def _items(self) -> Iterator[msgspec.Raw]:
        if self._path.stat().st_size > _MAX_DOCUMENT_BYTES:
            raise _too_large()
        try:
            for value in self._values(self._path.read_bytes().removeprefix(codecs.BOM_UTF8)):
                yield from decode_array(value) if opens_with(value, b"[") else [value]
        except (msgspec.DecodeError, RecursionError) as error:
            raise InvalidValueError(
                f"it is not one JSON array or reply, nor one object to a line: {error}"
            ) from None

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        with self._path.open("rb") as file:
            for row, line in enumerate(iter(partial(file.readline, _MAX_DOCUMENT_BYTES), b""), 1):
                if len(line) == _MAX_DOCUMENT_BYTES:
                    raise _too_large()
                if line := line.removeprefix(codecs.BOM_UTF8).strip():
                    yield row, line


class _Csv(Source):
    separator: str

    def __init__(self, path: Path, size: int, text: str, matcher: Matcher) -> None:
        self._path = path
        lines = io.StringIO(text, newline="").readlines()
        found = max(_headers(lines, matcher), key=lambda header: header[0], default=None)
        if found is None:
            raise InvalidValueError(
                "its first rows hold no header; the first row names the columns"
            )
        _, self.separator, self._names, self._header_row, used = found
        self._offset = size - len("".join(lines[used:]).encode("utf-8", "surrogateescape"))
        #: Whether the writer put a space after each separator.
        self._padded = len(self._names) > 1 and all(name[:1] == " " for name in self._names[1:])
        self._width = self._row_width()
        self._names = self._names[: self._width]
        #: The columns whose cells are known to be quoted wherever they have spaces around them.
        self._quoted: set[int] = set()

    @property
    def names(self) -> Sequence[str]:
        return self._names

    def count(self, exact: bool) -> int:
        if exact:
            return sum(len(batch.rows) for batch in self._batches(()))
        return _line_ends(self._path)

    def batches(self, wanted: Mapping[int, str]) -> Iterator[Batch]:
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
                    f"row {row}, column {show(self._names[n])}: {show(value)} has a space around "
                    "it, which would make it another key; remove the space, or quote the cell"
                )
        self._quoted.add(n)

    def _check_quotes(self) -> None:
        """Arrow takes any quoting, so one stray quote would swallow the rows up to the next."""
        if not any(b'"' in chunk for chunk in _chunks(self._path)):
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
        named = max(n for n, name in enumerate(self._names, 1) if name.strip())
        widths = set()
        with suppress(csv.Error):
            for _, cells, _ in islice(self._records(), _HEAD_ROWS):
                if "".join(cells).strip():
                    surplus = "".join(cells[len(self._names) :]).strip()
                    widths.add(len(self._names) if surplus or len(cells) < named else len(cells))
        return widths.pop() if len(widths) == 1 else len(self._names)

    def _batches(self, wanted: Collection[int]) -> Iterator[Batch]:
        if self._offset >= self._path.stat().st_size:
            return
        row = self._header_row + 1
        blank: list[int] = []
        for block in self._blocks(blank):
            for start in range(0, len(block), BATCH_ROWS):
                batch = block.slice(start, BATCH_ROWS)
                rows = _numbered(row, len(batch))
                while blank and blank[0] <= rows[-1].as_py():
                    rows = pc.add(rows, pc.greater_equal(rows, blank.pop(0)).cast(pa.int64()))
                row = rows[-1].as_py() + 1
                for surplus in batch.columns[len(self._names) :]:
                    filled = pc.match_substring_regex(surplus, r"\S")
                    if (n := pc.index(filled, True).as_py()) >= 0:
                        raise self._ragged(rows[n].as_py(), self._width)
                if all(column.null_count for column in batch.columns[: len(self._names)]):
                    filled = batch.columns[0].is_valid()
                    for column in batch.columns[1 : len(self._names)]:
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
        usual = f"the header has {len(self._names)} columns"
        if cells == len(self._names):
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
            raise _not_utf8(rows[bad].as_py(), self._names[n]) from None
        if self._padded:
            if (quoted := pc.index(pc.starts_with(text, ' "'), True).as_py()) >= 0:
                raise InvalidValueError(
                    f"row {rows[quoted]}, column {show(self._names[n].strip())}: after a space, "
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
            # Samples that lack their time would pass for ids after an unnamed column of times.
            if n and _FIGURES.fullmatch("".join(cells)):
                continue
            try:
                matcher.match(cells)
            except InvalidValueError:
                rank = (0, matcher.familiar(cells), -row, width)
            else:
                # A line of a title block may hold a telling word, but is narrower than the table.
                rank = (1, all(width >= below[3] for below in rows[n + 1 : n + 6]), -row, width)
            yield rank, separator, cells, row, used


def _too_large() -> InvalidValueError:
    return InvalidValueError("it is one JSON array or reply of over 256 MiB; write a row to a line")


def _not_utf8(row: int, name: str) -> InvalidValueError:
    return InvalidValueError(
        f"row {row}, column {show(name)}: it is not UTF-8 text; save the file as UTF-8"
    )
