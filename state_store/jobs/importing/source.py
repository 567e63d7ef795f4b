"""What the readers of all formats share: a file is a source of batches of Arrow columns.

Text formats give every value as text, so that no library guesses a type and rounds a number.
Files are opened here and handed over open, so a path is never taken for a URL or a pattern.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from state_store.errors import InvalidValueError, show
from state_store.fields.types import FieldType

BATCH_ROWS = 65_536
BATCH_BYTES = 16 * 2**20
_COUNTING = pa.array(range(BATCH_ROWS), pa.int64())


class Batch(NamedTuple):
    #: Each row's number, as an editor or a spreadsheet shows it.
    rows: Any
    columns: dict[int, Any]


class Source(Protocol):
    """One file. What is wrong with it raises `InvalidValueError`, which leaves out its name."""

    names: Sequence[str]
    separator: str | None = None

    def count(self, exact: bool) -> int:
        """The number of rows. Unless `exact`, a larger number will do if it is quicker to find."""
        ...

    def batches(self, wanted: Mapping[int, FieldType]) -> Iterator[Batch]:
        """The `wanted` columns, each given with the type that it is to become."""
        ...

    def check_unpadded(self, n: int, cells: Any) -> None:
        """Refuse spaces around the text in column `n`, unless the format shows they are meant."""
        return


def row_numbers(first: int, count: int) -> Any:
    return pc.add(_COUNTING[:count], first)


def chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, 2**22), b"")


def line_ends(path: Path) -> int:
    return sum(max(chunk.count(b"\n"), chunk.count(b"\r")) for chunk in chunks(path))


def not_utf8(row: int, name: str) -> InvalidValueError:
    return InvalidValueError(
        f"row {row}, column {show(name)}: it is not UTF-8 text; save the file as UTF-8"
    )
