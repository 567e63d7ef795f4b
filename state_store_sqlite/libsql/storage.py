"""The SQL storage, within a server's limits on rows and replies."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from operator import length_hint

from msgspec.structs import replace

from state_store.errors import BackendError, CommitTooLargeError, show
from state_store.sql.statements import remaining_order
from state_store.sql.storage import SqlStorage
from state_store.storage import (
    Commit,
    Insert,
    Query,
    Scan,
    Snapshot,
    StoredRow,
    Upsert,
    pages,
)
from state_store_sqlite.dialect import LIBSQL
from state_store_sqlite.libsql.driver import LibsqlDriver, ReplyTooLargeError
from state_store_sqlite.libsql.statements import ROWID, LibsqlStatements, RowidStatements

#: `sqld`'s limit. Such a row also fits its replies, which hold 10 MB.
MAX_ROW_BYTES = 5_000_000
#: The most that SQLite stores for a column besides its text or bytes: a header, and a number.
_COLUMN_BYTES = 9
_ATTEMPTS = 3


class _MovedError(Exception):
    """A commit came between two pieces of one read."""


class LibsqlStorage(SqlStorage):
    def __init__(self, driver: LibsqlDriver, namespace: str | None) -> None:
        super().__init__(driver, RowidStatements(LIBSQL, namespace))
        self._freshness = driver.freshness

    def read(self, known: int | None, queries: Sequence[Query]) -> Snapshot:
        with suppress(ReplyTooLargeError):
            snapshot = super().read(known, queries)
            self._freshness.require(snapshot.revision)
            return snapshot
        # Pieces that all come with one revision are as good as one snapshot.
        for _ in range(_ATTEMPTS):
            snapshot = super().read(known, ())
            self._freshness.require(snapshot.revision)
            with suppress(_MovedError):
                results = [self._in_pieces(snapshot.revision, query) for query in queries]
                return replace(snapshot, results=results)
        raise BackendError(
            "a read is too large for one reply, and commits kept coming between its pieces; "
            "try again, or ask for fewer rows at a time",
            retryable=True,
        )

    def commit(self, commit: Commit) -> bool:
        for write in commit.writes:
            if isinstance(write, Insert | Upsert):
                _check_row_sizes(write)
        if self._commit(commit):
            self._freshness.require(commit.revision)
            return True
        if commit.expected == self._freshness.revision:
            self._freshness.require(commit.expected + 1)  # the primary has a later commit
        return False

    def _commit(self, commit: Commit) -> bool:
        try:
            return super().commit(commit)
        except BackendError as error:
            if "no such column" not in str(error) or ROWID not in str(error):
                raise
        # The local backend made these tables. So the engine is SQLite's, which plans them well.
        self.statements = LibsqlStatements(LIBSQL, self.statements.namespace)
        return super().commit(commit)

    def _in_pieces(self, revision: int, query: Query) -> list[StoredRow]:
        try:
            snapshot = super().read(revision, [query])
        except ReplyTooLargeError:
            if not _divisible(query):
                raise BackendError(
                    f"one row of {query.table.name} is more than a reply holds; raise the server's "
                    "reply size, and use libsql:// rather than a WebSocket, which takes 4 MiB"
                ) from None
        else:
            if snapshot.revision != revision:
                raise _MovedError
            return snapshot.results[0]
        read = partial(self._in_pieces, revision)
        if isinstance(query, Scan):
            halves = pages(read, replace(query, limit=(query.limit + 1) // 2))
            return list(islice(chain.from_iterable(halves), query.limit))
        half = len(query.keys) // 2
        left, right = (replace(query, keys=keys) for keys in (query.keys[:half], query.keys[half:]))
        return read(left) + read(right)


def _check_row_sizes(write: Insert | Upsert) -> None:
    table = write.table
    room = MAX_ROW_BYTES - _COLUMN_BYTES * len(table.columns)
    # A character is at most four bytes, so most writes are too small to need a closer look.
    if 4 * sum(map(length_hint, write.values)) <= room:
        return
    for row in table.rows(write.values):
        size = sum(length_hint(value.encode() if type(value) is str else value) for value in row)
        if size > room:
            raise CommitTooLargeError(
                f"the row of {table.name} with the key {show(table.key_of(row))} has {size:,} "
                f"bytes of text and data, and a libSQL row holds {MAX_ROW_BYTES:,} in all; "
                "spread its large fields over several rows or tables"
            )


def _divisible(query: Query) -> bool:
    if not isinstance(query, Scan):
        return len(query.keys) > 1
    order = remaining_order(query)
    return query.limit > 1 and set(order) <= set(query.columns or order)
