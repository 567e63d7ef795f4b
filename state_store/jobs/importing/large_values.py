"""Keeping large values in a file during the sort, as DuckDB holds thousands of rows at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import msgpack

from state_store.jobs.importing.source import BATCH_BYTES

#: The columns that say where in the file a row's large values are.
COLUMNS = ("large_offset", "large_size")
_LARGE_BYTES = 512


class LargeValues:
    """The large values of the columns `names`, which hold text or bytes."""

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        self._path, self._names = path, names

    def set_aside(self, columns: dict[str, Any]) -> dict[str, Any]:
        """The columns with a digest in place of each large value, so equal rows stay equal."""
        count, columns = len(columns["place"]), dict(columns)
        by_row: dict[int, dict[str, Any]] = {}
        for name in columns.keys() & self._names:
            column = columns[name]
            large = pc.greater(pc.binary_length(column), _LARGE_BYTES).fill_null(False)
            if not large.true_count:
                continue
            digests = []
            for n in pc.indices_nonzero(large).to_pylist():
                by_row.setdefault(n, {})[name] = column[n].as_py()
                digests.append(sha256(column[n].as_buffer()).hexdigest())
            columns[name] = pc.replace_with_mask(column, large, pa.array(digests, column.type))
        if by_row:
            offsets: list[int | None] = [None] * count
            sizes = offsets.copy()
            with self._path.open("ab") as file:
                for n, values in by_row.items():
                    offsets[n], sizes[n] = file.tell(), file.write(msgpack.encode(values))
            for name, numbers in zip(COLUMNS, (offsets, sizes), strict=True):
                columns[name] = pa.array(numbers, pa.int64())
        return columns

    def restore(self, batch: Any, names: Sequence[str]) -> Iterator[tuple[Any, dict[str, Any]]]:
        """Slices of a batch that fit in memory, each with the values of the columns `names`."""
        offsets, sizes = map(batch.column, COLUMNS)
        if len(batch) > 1 and (pc.sum(sizes).as_py() or 0) > BATCH_BYTES:
            yield from self.restore(batch[: len(batch) // 2], names)
            yield from self.restore(batch[len(batch) // 2 :], names)
            return
        columns = {name: batch.column(name).to_pylist() for name in names}
        if sizes.null_count < len(batch):
            with self._path.open("rb") as file:
                for n in pc.indices_nonzero(sizes.is_valid()).to_pylist():
                    file.seek(offsets[n].as_py())
                    for name, value in msgpack.decode(file.read(sizes[n].as_py())).items():
                        columns[name][n] = value
        yield batch, columns
