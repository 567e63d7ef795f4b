"""What a job asks of its files. Unlike its neighbours, this module needs no extra."""

from __future__ import annotations

from typing import Literal, TypeAlias

from msgspec import Struct

Format: TypeAlias = Literal["csv", "jsonl", "parquet"]
Dates: TypeAlias = Literal["day-first", "month-first"]

#: The most rows in all the files of one job, duplicates included.
MAX_ROWS = 10_000_000


class Request(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How to read and load a job's files. `Jobs.init` explains the fields."""

    format: Format | None = None
    mapping: dict[str, str] = {}
    #: The values given to every row. They are text, so that a job's record keeps them exactly.
    values: dict[str, str | None] = {}
    ignore: tuple[str, ...] = ()
    dates: Dates | None = None
    first: int | None = None
    last: int | None = None
    overwrite: bool = False
    #: The caller's own files, which are only ever read. Empty for an upload.
    paths: tuple[str, ...] = ()
