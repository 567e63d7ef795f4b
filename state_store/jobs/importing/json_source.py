"""Reading JSON lines, a JSON array or saved replies, with every value as text."""

from __future__ import annotations

import codecs
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from state_store.errors import InvalidValueError, show
from state_store.fields.types import FieldType
from state_store.jobs.importing import replies
from state_store.jobs.importing.columns import Matcher
from state_store.jobs.importing.replies import Object, decode_array, decode_object, opens_with
from state_store.jobs.importing.source import (
    BATCH_BYTES,
    BATCH_ROWS,
    Batch,
    Source,
    line_ends,
    not_utf8,
)

#: A JSON array or reply is read whole.
_MAX_DOCUMENT_BYTES = 256 * 2**20


class JsonSource(Source):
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
    def names(self) -> Sequence[str]:  # type: ignore[override]  # mypy takes it for read-only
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
        return sum(1 for _ in self._lines()) if exact else line_ends(self._path) + 1

    def batches(self, wanted: Mapping[int, FieldType]) -> Iterator[Batch]:
        for some in self._grouped():
            columns = {}
            for n, type in wanted.items():
                name, cells = self.names[n], []
                for row, values in some:
                    try:
                        cells.append(self._cell(values.get(name), type))
                    except (msgspec.DecodeError, UnicodeDecodeError):
                        raise not_utf8(row, name) from None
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

    def _cell(self, value: msgspec.Raw | None, type: FieldType) -> str | None:
        raw = b"" if value is None else bytes(value)
        if type.document:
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
        if self._replies and type.item and raw[:1] == b"[":
            items = [self._cell(it, type.item) for it in decode_array(raw)]
            return msgspec.json.encode(items).decode()
        if type.binary and type.python is str:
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


def _too_large() -> InvalidValueError:
    return InvalidValueError("it is one JSON array or reply of over 256 MiB; write a row to a line")
