"""Reading a Parquet file in batches of bounded size."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as parquet

from state_store.fields.types import FieldType
from state_store.jobs.importing.source import BATCH_BYTES, BATCH_ROWS, Batch, Source, row_numbers


class ParquetSource(Source):
    def __init__(self, path: Path) -> None:
        self._path = path
        with pa.OSFile(str(path)) as file:
            opened = parquet.ParquetFile(file)
            self.names = opened.schema_arrow.names
            self._count: int = opened.metadata.num_rows

    def count(self, exact: bool) -> int:
        return self._count

    def batches(self, wanted: Mapping[int, FieldType]) -> Iterator[Batch]:
        names, row = [self.names[n] for n in wanted], 1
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
                    columns = {n: batch.column(self.names[n]) for n in wanted}
                    yield Batch(row_numbers(row, len(batch)), columns)
                    row += len(batch)
