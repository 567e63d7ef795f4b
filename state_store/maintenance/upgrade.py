"""Bringing a store of format 1 up to date.

One commit adds the new columns and changes the format, so a store is always wholly of one format
or the other. Format 2 also indexes each hash by its key, and on a chain with short hashes there may
be more records to rewrite than a commit holds. The rest follow in later commits, which change no
answer: until they are done, reads try every spelling of a hash and writes finish the work first.
"""

from __future__ import annotations

import logging
import time
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from state_store.blocks import load_block, store_block
from state_store.bookkeeping import hash_index, large_rows
from state_store.bookkeeping.format_1 import BLOCKS_1
from state_store.bookkeeping.head import Draft, Tail
from state_store.bookkeeping.large_rows import PAGE, Sizes
from state_store.hashes import load_hash
from state_store.results import Progress
from state_store.storage import Create, Scan, Upsert, pages
from state_store.storage.layout import BLOCKS, FORMAT_VERSION

if TYPE_CHECKING:
    from state_store.session import Session

#: The most block records to a commit. Small batch bounds lower it.
_STEP = 20_000
_SECONDS_BETWEEN_LINES = 2.0
_log = logging.getLogger("state_store")


def upgrade(session: Session, progress: Progress | None = None) -> None:
    head = session.fresh()
    report = progress or _logged()
    sizes = _measure(session, report) if head.format < FORMAT_VERSION else {}
    done = 0
    while not head.upgraded:
        if count := session.transact(partial(_step, session, sizes), upgrading=True):
            report("blocks", done := done + count)
        head = session.fresh()


def _logged() -> Progress:
    """Says nothing of a quick upgrade. Warnings show even where logging is not set up."""
    due = time.monotonic() + _SECONDS_BETWEEN_LINES

    def report(what: str, rows: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
            _log.warning("upgrading to format %d: read %d rows of %s", FORMAT_VERSION, rows, what)

    return report


def _measure(session: Session, progress: Progress) -> dict[str, Sizes]:
    """The large rows of each table. It only reads, so it may be cut short at no cost."""
    found: dict[str, Sizes] = {}
    for name in session.schema.stored:
        codec, count = session.schema.whole(name), 0
        if large_rows.unbounded_columns(codec.table):
            for rows in pages(session.rows, Scan(codec.table, session.page_rows(codec))):
                if sizes := large_rows.measure(codec.table, list(chain.from_iterable(rows))):
                    found[name] = large_rows.added(found.get(name, {}), sizes)
                progress(name, count := count + len(rows))
    return found


def _step(session: Session, sizes: dict[str, Sizes], draft: Draft) -> int:
    """Plan the next commit, and return how many block records it has dealt with."""
    head, bounds = draft.head, session.batch
    if head.format < FORMAT_VERSION:
        draft.writes.append(Create(BLOCKS, BLOCKS_1))
        head.format, head.large_rows, head.unkeyed_from = FORMAT_VERSION, sizes, 0
        if newest := session.rows(Scan(BLOCKS, 1, reverse=True)):
            block, tail = load_block(newest[0]), head.tail
            head.tail = Tail(tail.tip, block.number, block.hash, tail.time)
    if head.unkeyed_from is None:
        return 0  # another handle has finished
    most = min(_STEP, bounds.statements * bounds.rows_per_statement // 2 + 1)
    rows = list(islice(session.walk(Scan(BLOCKS, PAGE, first=head.unkeyed_from)), most))
    head.unkeyed_from = rows[-1][0] + 1 if len(rows) == most else None

    changed = [new for row in rows if (new := store_block(load_block(row))) != row]
    taken = set(hash_index.heights_of(session.rows, (load_hash(row[1]) for row in changed)))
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
