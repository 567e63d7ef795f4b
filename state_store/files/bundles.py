"""Keeping a folder of Parquet files up to date with a table's writes, a file for each bundle."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from state_store.bookkeeping.bundles import bundle_of, bundle_span
from state_store.bookkeeping.head import Head
from state_store.bookkeeping.reader import Reader
from state_store.errors import BackendError, BlockNotRetainedError, NoSuchBlockError
from state_store.extras import needs
from state_store.files.columns import FileColumns, has_fractions
from state_store.files.writers import REVISION_KEY, RowCounter, replacing, write_parquet
from state_store.reads import history
from state_store.reads.references import Pin
from state_store.results import Progress
from state_store.schema.codec import Codec
from state_store.schema.declarations import Entity, Event
from state_store.storage import Scan
from state_store.storage.layout import BUNDLES
from state_store.store import Store, reader_of

with needs("arrow"):
    import pyarrow.parquet as pq

_ATTEMPTS = 5
_BUNDLE_FILE = re.compile(r"[0-9]{7,}\.parquet")


class BundlesExported(NamedTuple):
    """The numbers of the bundles, by what became of their files."""

    written: list[int]
    unchanged: list[int]
    removed: list[int]


def export_bundles(
    store: Store,
    entity: type[Entity] | type[Event],
    folder: str | os.PathLike[str],
    *,
    start: int = 0,
    progress: Progress | None = None,
) -> BundlesExported:
    """Make `folder/<table>/` hold the writes of each bundle that has any, a Parquet file each.

    A file's metadata has the revision that it holds, and it is written again only if that has
    changed. Bundles that begin below the height `start` are left alone. Raises `OSError`, and
    `BlockNotRetainedError` for a bundle that is due but has lost writes to pruning.
    """
    reader = reader_of(store)
    codec = reader.codec(entity, "entity", "event")
    folder, counter = Path(folder, codec.name), RowCounter(codec.name, progress)
    revisions = {bundle.number: bundle.revision for bundle in store.bundles(entity) if bundle.rows}
    folder.mkdir(parents=True, exist_ok=True)
    files = {int(path.stem) for path in folder.iterdir() if _BUNDLE_FILE.fullmatch(path.name)}
    report, head = BundlesExported([], [], []), reader.fresh()
    paths = {
        number: folder / f"{number:07}.parquet"
        for number in sorted(revisions.keys() | files)
        if _first_height(reader, codec, number) >= start
    }
    described = {number: _describe_file(path) for number, path in paths.items()}
    # Either all files have a column of block times or none has. An up-to-date file shows
    # whether its bundle needs one, which saves reading that bundle's blocks.
    columns = FileColumns(codec, heights=True, read_times=reader.rows)
    if not any(
        columns.time in schema.names
        if held is not None and held == revisions.get(number)
        else has_fractions(codec, reader.rows, *bundle_span(number))
        for number, (held, schema) in described.items()
    ):
        columns = FileColumns(codec, heights=True)
    for number, path in paths.items():
        held, schema = described[number]
        # New fields call for a new file, unless the old one is all that is left of its writes.
        if (held is not None and held == revisions.get(number)) and (
            schema == columns.schema or _pruned(reader, head, codec, number)
        ):
            report.unchanged.append(number)
        elif number in revisions and _write_bundle(reader, columns, number, path, counter):
            report.written.append(number)
        elif held is not None:
            path.unlink()
            report.removed.append(number)
    return report


def _describe_file(path: Path) -> tuple[int | None, Any]:
    """The revision that a bundle's file holds, and its columns; None if it is no such file."""
    try:
        schema = pq.read_schema(path)
        return int((schema.metadata or {})[REVISION_KEY]), schema
    except (KeyError, ValueError, OSError):
        return None, None


def _first_height(reader: Reader, codec: Codec, number: int) -> int:
    return max(bundle_span(number)[0], reader.catalog.starts[codec.name])


def _pruned(reader: Reader, head: Head, codec: Codec, number: int) -> bool:
    return _first_height(reader, codec, number) <= head.floors.get(codec.name, -1)


class _Changed(Exception):
    """The bundle changed while it was being read."""


def _write_bundle(
    reader: Reader, columns: FileColumns, number: int, path: Path, counter: RowCounter
) -> bool:
    """Write a bundle as it was at one revision. False if a revert has emptied it meanwhile."""
    codec = columns.codec
    name, (first, last) = codec.name, bundle_span(number)

    def look() -> tuple[Head, int, int]:
        head, (rows,) = reader.read(Scan(BUNDLES, 1, equal=(name,), first=number, last=number))
        if _pruned(reader, head, codec, number):
            floor = head.floors[name]
            raise BlockNotRetainedError(
                f"bundle {number} of {name} (blocks {first} to {last}) reaches the pruned floor "
                f"{floor}, so writes may be missing; the whole bundles start at "
                f"--from {bundle_span(bundle_of(floor))[1] + 1}",
                first,
                floor,
                head.height,
            )
        return (head, rows[0][2], rows[0][3]) if rows else (head, 0, 0)

    for _ in range(_ATTEMPTS):
        before, count, revision = look()
        if not count:
            return False
        # New blocks change the revision but not the heights below them, so an export keeps up
        # with a writer: the file holds the revision that it began at.
        top = min(last, before.height)
        pin = Pin(reader, before, top, top)
        try:
            with replacing(path) as file:
                stored = counter.count(history.writes(reader, codec, first, top))
                write_parquet(file, columns, stored, revision)
                after, _, latest = look()
                if latest != revision:
                    pin.check_branch(after, name)
                    if after.rewritten.get(name) != before.rewritten.get(name):
                        raise _Changed
            return True
        except (_Changed, NoSuchBlockError):
            continue
    raise BackendError(
        f"bundle {number} of {name} kept being rewritten while it was read; try again",
        retryable=True,
    )
