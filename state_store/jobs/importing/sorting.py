"""Sorting and removing duplicates in bounded memory, with rows kept in temporary Arrow files."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from state_store.jobs.importing.source import BATCH_ROWS

#: DuckDB gets Arrow streams and nothing else: no file of a user's, no extension, no network.
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "memory_limit": "600MB",
    "threads": 2,
}


class BatchFile:
    """Batches on disk, written once and then read any number of times."""

    def __init__(self, path: Path, schema: Any) -> None:
        self.schema = schema
        self.rows = 0
        self._path = path

    @contextmanager
    def writing(self) -> Iterator[Callable[[Any], None]]:
        with pa.OSFile(str(self._path), "wb") as file, pa.ipc.new_stream(file, self.schema) as out:

            def write(batch: Any) -> None:
                if len(batch):
                    out.write(batch)
                    self.rows += len(batch)

            yield write

    def fill(self, batches: Iterable[Any]) -> BatchFile:
        with self.writing() as write:
            for batch in batches:
                write(batch)
        return self

    def __iter__(self) -> Iterator[Any]:
        with pa.OSFile(str(self._path)) as file:
            yield from pa.ipc.open_stream(file)

    def query(self, sql: str) -> Iterator[Any]:
        """The batches of a query that reads these rows, once, as the table `batches`."""
        settings = _SETTINGS | {"temp_directory": str(self._path.with_suffix(".spill"))}
        # On the main thread, DuckDB would replace Ctrl-C's exception with an error of its own.
        with (
            duckdb.connect(config=settings) as database,
            closing(self._results(database, sql)) as results,
            ThreadPoolExecutor(1, "state-store-sort") as thread,
        ):
            try:
                while (batch := thread.submit(lambda: next(results, None)).result()) is not None:
                    for start in range(0, len(batch), BATCH_ROWS):
                        yield batch.slice(start, BATCH_ROWS)
            finally:
                database.interrupt()

    def _results(self, database: Any, sql: str) -> Generator[Any, None, None]:
        with pa.OSFile(str(self._path)) as file:
            database.execute("SET enable_external_access = false; SET enable_progress_bar = false")
            database.register("batches", pa.ipc.open_stream(file))
            yield from pa.RecordBatchReader.from_stream(database.sql(sql))

    def discard(self) -> None:
        self._path.unlink()


def last_of_each(
    batches: BatchFile,
    key: Sequence[str],
    order: Sequence[str],
    check: Callable[[Any, Any], None] | None = None,
) -> Iterator[Any]:
    """In order of `key`, the row of each key that comes last in `order`.

    `check` is given sorted rows that repeat a key, and whether each has the key of the next.
    """
    terms = ", ".join(f"{name} NULLS FIRST" for name in (*key, *order))
    held = None
    for batch in batches.query(f"SELECT * FROM batches ORDER BY {terms}"):
        batch = batch.cast(batches.schema)
        if held is not None:
            batch = pa.Table.from_batches([held, batch]).combine_chunks().to_batches()[0]
        repeated = same_as_next(batch, key)
        if check and repeated.true_count:
            check(batch, repeated)
        yield batch[:-1].filter(pc.invert(repeated))
        held = batch[-1:]
    if held is not None:
        yield held


def same_as_next(batch: Any, names: Sequence[str]) -> Any:
    def same(column: Any) -> Any:
        this, following = column[:-1], column[1:]
        return pc.coalesce(pc.equal(this, following), pc.and_(this.is_null(), following.is_null()))

    return reduce(pc.and_, (same(batch.column(name)) for name in names))
