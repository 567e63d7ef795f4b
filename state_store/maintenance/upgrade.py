"""Bringing a store of format 1 up to date.

One commit adds the new columns, builds the new indexes and changes the format, so a store is always
wholly of one format or the other.

Format 2 also indexes each hash by its key, and on a chain with short hashes there may
be more records to rewrite than a commit holds. The rest follow in later commits, which change no
answer: until they are done, reads try every spelling of a hash and writes finish the work first.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

from state_store.bookkeeping import hash_index, large_rows
from state_store.bookkeeping.block_records import load_block, store_block
from state_store.bookkeeping.chain import with_newest
from state_store.bookkeeping.draft import Draft
from state_store.bookkeeping.format_1 import BLOCKS_1, table_1
from state_store.bookkeeping.large_rows import Sizes
from state_store.bookkeeping.reader import Reader
from state_store.bookkeeping.transactions import Transactions
from state_store.hashes import load_hash
from state_store.results import Progress
from state_store.storage import PAGE, Create, Scan, Table, Upsert, pages
from state_store.storage.layout import BLOCKS, FORMAT_VERSION

#: The most block records to a commit. Small batch bounds lower it.
_STEP = 20_000
_SECONDS_BETWEEN_LINES = 2.0
_log = logging.getLogger("state_store")


def upgrade(transactions: Transactions, progress: Progress | None = None) -> None:
    reader = transactions.reader
    head = reader.fresh()
    report = progress or _logged()
    sizes = _measure(reader, report) if head.format < FORMAT_VERSION else {}
    done = 0
    while not head.upgraded:
        building = _with_indexes(reader) if head.format < FORMAT_VERSION else []
        with _announced(building):
            count = transactions.run(partial(_step, sizes), upgrading=True)
        if count:
            report("blocks", done := done + count)
        head = reader.fresh()


def _logged() -> Progress:
    """Says nothing of a quick upgrade. Warnings show even where logging is not set up."""
    due = time.monotonic() + _SECONDS_BETWEEN_LINES

    def report(what: str, rows: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
            _log.warning("upgrading to format %d: read %d rows of %s", FORMAT_VERSION, rows, what)

    return report


@contextmanager
def _announced(tables: list[Table]) -> Iterator[None]:
    """Log that these tables' indexes are being built. One commit does it, so a thread must tell."""
    finished, names = threading.Event(), ", ".join(table.name for table in tables)

    def announce() -> None:
        seconds, pause = 0.0, _SECONDS_BETWEEN_LINES
        while not finished.wait(pause):
            seconds, pause = seconds + pause, min(2 * pause, 30)
            line = "upgrading to format %d: building the indexes of %s, for %d s so far"
            _log.warning(line, FORMAT_VERSION, names, seconds)

    try:
        if tables:
            threading.Thread(target=announce, name="state-store upgrade", daemon=True).start()
        yield
    finally:
        finished.set()


def _measure(reader: Reader, progress: Progress) -> dict[str, Sizes]:
    """The large rows of each table. It only reads, so it may be cut short at no cost."""
    found: dict[str, Sizes] = {}
    for name in reader.catalog.stored:
        codec, count = reader.catalog.whole(name), 0
        if large_rows.unbounded_columns(codec.table):
            for rows in pages(reader.rows, Scan(codec.table, reader.page_rows(codec))):
                if sizes := large_rows.measure(codec.table, list(chain.from_iterable(rows))):
                    found[name] = large_rows.added(found.get(name, {}), sizes)
                progress(name, count := count + len(rows))
    return found


def _with_indexes(reader: Reader) -> list[Table]:
    tables = (reader.catalog.whole(name).table for name in reader.catalog.stored)
    return [table for table in tables if any(index.only == "closed" for index in table.indexes)]


def _step(sizes: dict[str, Sizes], draft: Draft) -> int:
    """Plan the next commit, and return how many block records it has dealt with."""
    head, reader = draft.head, draft.reader
    if head.format < FORMAT_VERSION:
        # Readers can go on while indexes are built, but may wait from the first other change on.
        rest = [Create(BLOCKS, BLOCKS_1)]
        for table in _with_indexes(reader):
            old = table_1(table)
            both = replace(table, indexes=tuple(dict.fromkeys(table.indexes + old.indexes)))
            draft.writes.append(Create(both, old))
            rest.append(Create(table, both))
        draft.writes += rest
        head.format, head.large_rows, head.unkeyed_from = FORMAT_VERSION, sizes, 0
        head.chain = with_newest(reader, head.chain)
    if head.unkeyed_from is None:
        return 0  # another handle has finished
    most = min(_STEP, reader.bounds.rows // 2 + 1)
    rows = list(islice(reader.walk(Scan(BLOCKS, PAGE, first=head.unkeyed_from)), most))
    head.unkeyed_from = rows[-1][0] + 1 if len(rows) == most else None

    changed = [new for row in rows if (new := store_block(load_block(row))) != row]
    taken = set(hash_index.heights_of(reader, (load_hash(row[1]) for row in changed)))
    values: list[Any] = []
    for row in changed:
        # Format 1 let two heights hold two spellings of one hash. The second stays as it is.
        if (key := load_hash(row[1])) in taken:
            head.shared_hashes = True
        else:
            taken.add(key)
            values += row
    if values:
        draft.writes.append(Upsert(BLOCKS, values))
    return len(rows)
