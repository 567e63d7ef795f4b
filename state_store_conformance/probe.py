"""The storage probe, which wraps a backend's storage to count its work or to make it fail."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from state_store.storage import (
    Commit,
    Create,
    End,
    Erase,
    Insert,
    Query,
    Scan,
    Seeker,
    Snapshot,
    Storage,
    StoredKey,
    StoredRow,
    Table,
    Trim,
    Upsert,
    Write,
)


class ForwardingStorage(Storage):
    """Passes every call on to another storage, so that a subclass can change just one."""

    def __init__(self, inner: Storage) -> None:
        self.inner = inner
        self.name = inner.name
        self.durable = inner.durable
        self.local = inner.local
        self.batch = inner.batch

    def read(self, known: int | None, queries: Sequence[Query]) -> Snapshot:
        return self.inner.read(known, queries)

    def commit(self, commit: Commit) -> bool:
        return self.inner.commit(commit)

    def exclusive(self) -> AbstractContextManager[object]:
        return self.inner.exclusive()

    def drop(self, tables: Sequence[Table]) -> None:
        self.inner.drop(tables)

    def close(self) -> None:
        self.inner.close()

    def seeker(self, table: Table) -> Seeker | None:
        return self.inner.seeker(table)

    def size(self) -> int | None:
        return self.inner.size()

    def namespaces(self) -> list[str | None]:
        return self.inner.namespaces()


class StorageProbe:
    """Counts the rows that a handle reads and writes. Connect it with `wrap=probe.attach`."""

    def __init__(self) -> None:
        self.requests = 0
        self.rows_read = 0
        #: The most rows that one request has returned.
        self.largest_reply = 0
        self.rows_written = 0
        #: Called before each read, including those that take the storage's `seeker`.
        self.before_read: Callable[[], None] | None = None
        #: Called in place of the storage's `commit`, with the real method and its argument.
        self.on_commit: Callable[[Callable[[Commit], bool], Commit], bool] | None = None
        self._tables: dict[str, Table] = {}

    def attach(self, storage: Storage) -> Storage:
        self._storage = storage
        return _ProbedStorage(storage, self)

    def work(self, action: Callable[[], object]) -> tuple[int, int]:
        """Return the rows that `action` reads from storage and the rows that it writes."""
        self.requests = self.rows_read = self.largest_reply = self.rows_written = 0
        action()
        return self.rows_read, self.rows_written

    def reads(self, action: Callable[[], object]) -> tuple[int, int]:
        """Return the requests that `action` makes to read, and the rows that they return."""
        self.work(action)
        return self.requests, self.rows_read

    def count_read(self, rows: int) -> None:
        self.requests += 1
        self.rows_read += rows
        self.largest_reply = max(self.largest_reply, rows)

    def stored_rows(self, name: str) -> int:
        """Count every stored row, live or not, of a table that the probed handle created."""
        (rows,) = self._storage.read(None, [Scan(self._tables[name], 100_000)]).results
        return len(rows)

    def count_write(self, write: Write) -> None:
        if isinstance(write, Create):
            self._tables[write.table.name] = write.table
        elif isinstance(write, Insert | Upsert):
            self.rows_written += len(write.values) // len(write.table.columns)
        elif isinstance(write, End | Erase | Trim):
            self.rows_written += len(write.keys or ())


class _ProbedStorage(ForwardingStorage):
    def __init__(self, inner: Storage, probe: StorageProbe) -> None:
        super().__init__(inner)
        self._probe = probe

    def read(self, known: int | None, queries: Sequence[Query]) -> Snapshot:
        if self._probe.before_read:
            self._probe.before_read()
        snapshot = self.inner.read(known, queries)
        self._probe.count_read(sum(map(len, snapshot.results)))
        return snapshot

    def seeker(self, table: Table) -> Seeker | None:
        seek = self.inner.seeker(table)
        if seek is None:
            return None

        def probed(key: StoredKey, height: int) -> StoredRow | None:
            if self._probe.before_read:
                self._probe.before_read()
            found = seek(key, height)
            # A seeker reports a missing row as one whose upper bound is 0.
            self._probe.count_read(int(found is not None and found[1] != 0))
            return found

        return probed

    def commit(self, commit: Commit) -> bool:
        for write in commit.writes:
            self._probe.count_write(write)
        if self._probe.on_commit:
            return self._probe.on_commit(self.inner.commit, commit)
        return self.inner.commit(commit)
