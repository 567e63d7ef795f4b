"""Telling a file's format from its first bytes."""

from __future__ import annotations

from pathlib import Path

from state_store.errors import InvalidValueError
from state_store.jobs.importing.columns import Matcher
from state_store.jobs.importing.csv_source import CsvSource
from state_store.jobs.importing.json_source import JsonSource
from state_store.jobs.importing.parquet_source import ParquetSource
from state_store.jobs.importing.source import Source

_HEAD_BYTES = 2**20


def open_source(path: Path, format: str | None, matcher: Matcher) -> Source:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if format == "parquet" or (format is None and head[:4] == b"PAR1" and b"\0" in head):
        return ParquetSource(path)
    text = head.decode("utf-8-sig", "surrogateescape")
    if "\0" in text.partition("\n")[0]:
        raise InvalidValueError(
            "it is neither Parquet nor UTF-8 text; unpack it, or save it as CSV UTF-8"
        )
    start = "".join(text[:1000].split())[:2]
    if not start:  # as a failed export leaves it, and it must not erase a range
        raise InvalidValueError("it is empty")
    if format == "jsonl" or (format is None and (start[:1] == "{" or start in ("[{", "[]"))):
        return JsonSource(path, matcher)
    return CsvSource(path, len(head), text, matcher)
