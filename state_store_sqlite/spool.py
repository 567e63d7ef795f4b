"""Taking all of a statement's rows at once, in bounded memory."""

from __future__ import annotations

import errno
import marshal
import sqlite3
from collections.abc import Iterator
from itertools import chain, pairwise
from tempfile import SpooledTemporaryFile

from state_store.storage import StoredRow

_BATCH_ROWS = 64
_BYTES_IN_MEMORY = 8 * 2**20


def spooled(cursor: sqlite3.Cursor) -> Iterator[StoredRow]:
    """Read a cursor to its end now, and give its rows later. Many wait in a temporary file."""
    batches = _batches(cursor)
    return chain(next(batches), chain.from_iterable(batches))


def _batches(cursor: sqlite3.Cursor) -> Iterator[list[StoredRow]]:
    first = cursor.fetchmany(_BATCH_ROWS)
    # A forked child shares the file's position and may move it, so no read relies on it.
    with SpooledTemporaryFile(_BYTES_IN_MEMORY, buffering=0) as file:
        offsets = [0]
        while batch := cursor.fetchmany(_BATCH_ROWS):
            file.write(data := marshal.dumps(batch))
            offsets.append(offsets[-1] + len(data))
            if file.tell() != offsets[-1]:
                raise OSError(errno.ENOSPC, "No space left on device")
        yield first
        for start, end in pairwise(offsets):
            file.seek(start)
            yield marshal.loads(file.read(end - start))
