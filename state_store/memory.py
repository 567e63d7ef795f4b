"""A backend in this process's memory, for tests and for trying things out.

`memory://` is a store of the handle's own. `memory://name` is shared by all that name it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from msgspec.structs import replace
from sortedcontainers import SortedDict

from state_store.errors import NotMigratedError
from state_store.options import BatchBounds, Options
from state_store.storage import (
    ANCHOR,
    Closed,
    Commit,
    Create,
    DuplicateError,
    End,
    Erase,
    Index,
    Insert,
    Lookup,
    Query,
    Scan,
    Seek,
    SeekEach,
    Snapshot,
    Storage,
    StoredRow,
    Table,
    Trim,
    Upsert,
    Write,
)
from state_store.storage.ordering import END, first_matching, places, sortable
from state_store.storage.versions import anchor, holds

Fields = dict[str, Any]
Undo = list[Callable[[], object]]


class _Order:
    """A table's rows in the order of one index."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self.rows = SortedDict()

    def key(self, row: Fields) -> tuple[Any, ...] | None:
        """The row's place, or None if the index leaves it out."""
        only, columns = self.index.only, self.index.columns
        if (
            (only == "live" and row["_upper"] is not None)
            or (only == "closed" and row["_upper"] in (None, row["_lower"]))
            or (only == "deleted" and row["_upper"] != row["_lower"])
            or (only == "present" and row[columns[0]] is None)
        ):
            return None
        if only == "closed":
            row = row | {ANCHOR: anchor(row["_lower"], row["_upper"])}
        return sortable(map(row.get, columns))

    def between(
        self, low: tuple[Any, ...], high: tuple[Any, ...], reverse: bool = False
    ) -> Iterator[Fields]:
        return map(self.rows.__getitem__, self.rows.irange(low, high, (True, False), reverse))

    def within(
        self, lead: tuple[Any, ...], first: Any = None, last: Any = None, reverse: bool = False
    ) -> Iterator[Fields]:
        low = lead if first is None else (*lead, first)
        return self.between(low, (*lead, END) if last is None else (*lead, last, END), reverse)


class _Rows:
    """One table's rows, in the order of each of its indexes."""

    def __init__(self, table: Table, rows: Sequence[Fields] = ()) -> None:
        self.name = table.name
        self.primary = _Order(Index("", table.primary))
        self.orders = {"": self.primary} | {index.name: _Order(index) for index in table.indexes}
        for row in rows:
            self.replace(None, row)

    def of_key(self, table: Table) -> _Order:
        """The order that has each key's rows together, by height."""
        order = (*table.id, "_lower")
        return next(
            o for o in self.orders.values() if o.index.columns == order and not o.index.only
        )

    def replace(self, old: Fields | None, new: Fields | None) -> None:
        places = [
            (order.rows, old and order.key(old), new and order.key(new))
            for order in self.orders.values()
        ]
        if any(to is not None and to != origin and to in rows for rows, origin, to in places):
            raise DuplicateError(self.name)
        for rows, origin, to in places:
            if origin is not None and origin != to:
                del rows[origin]
            if to is not None:
                rows[to] = new


class _Database:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.head: tuple[int, str] | None = None
        self.tables: dict[str, _Rows] = {}


#: The stores that have a name, by that name and then by namespace.
_SHARED: dict[str, dict[str | None, _Database]] = {}


class MemoryStorage(Storage):
    name = "memory"
    durable = False
    local = False
    batch = BatchBounds()

    def __init__(self, database: _Database, neighbours: dict[str | None, _Database]) -> None:
        self._database = database
        self._neighbours = neighbours

    def read(self, known: int | None, queries: Sequence[Query]) -> Snapshot:
        with self._database.lock:
            if self._database.head is None:
                raise NotMigratedError("there is no store in this memory; call migrate()")
            revision, head = self._database.head
            return Snapshot(
                revision, None if revision == known else head, list(map(self._rows, queries))
            )

    def commit(self, commit: Commit) -> bool:
        database = self._database
        with database.lock:
            if (database.head and database.head[0]) != commit.expected:
                return False
            undo: Undo = []
            try:
                for write in commit.writes:
                    self._write(write, undo)
            except BaseException:
                for step in reversed(undo):
                    step()
                raise
            database.head = commit.revision, commit.head
            return True

    def exclusive(self) -> AbstractContextManager[object]:
        return self._database.lock

    def drop(self, tables: Sequence[Table]) -> None:
        with self._database.lock:
            self._database.head, self._database.tables = None, {}

    def close(self) -> None:
        pass

    def namespaces(self) -> list[str | None]:
        return [name for name, database in self._neighbours.copy().items() if database.head]

    def _rows(self, query: Query) -> list[StoredRow]:
        table = query.table
        if table.name not in self._database.tables:
            raise NotMigratedError(f"the store has no table {table.name}; call migrate()")
        stored = self._database.tables[table.name]
        names: Sequence[str] = list(table.positions)
        found: list[Fields | None]
        match query:
            case Lookup(_, keys, index):
                rows = stored.orders[index.name if index else ""].rows
                found = [rows.get(table.parts(key)) for key in keys]
            case Scan():
                return self._scan(stored, query)
            case SeekEach(_, keys):
                order = stored.of_key(table)
                found = [next(order.within(key[:-1], None, key[-1], True), None) for key in keys]
            case Seek(_, keys, height, forward):
                order, at = stored.of_key(table), self._value(height)
                leads = [] if at is None else map(table.parts, keys)
                if forward:
                    names = (*table.id, "_lower")
                    found = [next(order.within(lead, at + 1), None) for lead in leads]
                else:
                    found = [next(order.within(lead, None, at, True), None) for lead in leads]
            case Closed(_, keys, height):
                ended = [(lead, _closed(stored, lead, height)) for lead in map(table.parts, keys)]
                return [
                    (*lead, sum(row["_lower"] < row["_upper"] for row in rows))
                    for lead, rows in ended
                    if rows
                ]
        return [tuple(map(row.get, names)) for row in found if row]

    def _scan(self, stored: _Rows, scan: Scan) -> list[StoredRow]:
        if (first := self._value(scan.first)) is None and scan.first is not None:
            return []
        order, names = stored.orders[scan.index.name if scan.index else ""], scan.table.positions
        found = order.between(*places(replace(scan, first=first)), scan.reverse)
        return first_matching(scan, (tuple(map(row.get, names)) for row in found))

    def _value(self, value: Any) -> Any:
        if isinstance(value, Scan):
            return next((row[0] for row in self._rows(value)), None)
        return value

    def _write(self, write: Write, undo: Undo) -> None:
        table, tables = write.table, self._database.tables
        if isinstance(write, Create):
            undo.append(partial(setattr, self._database, "tables", tables))
            kept = list(tables[table.name].primary.rows.values()) if write.existing else []
            self._database.tables = tables | {table.name: _Rows(table, kept)}
            return
        stored = tables[table.name]
        for old, new in _changes(stored, write):
            stored.replace(old, new)
            undo.append(partial(stored.replace, new, old))


def _closed(stored: _Rows, lead: tuple[Any, ...], height: int) -> list[Fields]:
    rows = stored.primary.within(lead, None, height)
    return [row for row in rows if not holds(row["_upper"], height)]


def _changes(stored: _Rows, write: Write) -> Iterator[tuple[Fields | None, Fields | None]]:
    """Each row that a write replaces, and what replaces it."""
    table, primary = write.table, stored.primary
    names = list(table.positions)
    match write:
        case Insert(_, values):
            yield from ((None, dict(zip(names, row, strict=True))) for row in table.rows(values))
        case Upsert(_, values, add):
            for new in (dict(zip(names, row, strict=True)) for row in table.rows(values)):
                old = primary.rows.get(primary.key(new))
                yield old, new | {add: old[add] + new[add]} if old and add else new
        case Erase(_, keys, span):
            for lead in [()] if keys is None else map(table.parts, keys):
                yield from [(row, None) for row in primary.within(lead, *span or ())]
        case End(_, keys, uppers, height):
            for key, upper in zip(keys, uppers, strict=True):
                old = next(primary.within(table.parts(key), None, height, True), None)
                if old and holds(old["_upper"], height):
                    yield old, old | {"_upper": upper}
        case Trim(_, keys, height):
            for key in keys:
                yield from [(row, None) for row in _closed(stored, table.parts(key), height)]


def open_storage(url: str, options: Options) -> Storage:
    name = url.partition("://")[2]
    neighbours = _SHARED.setdefault(name, {}) if name else {}
    return MemoryStorage(neighbours.setdefault(options.namespace, _Database()), neighbours)
