"""The same versioned rows on bare `sqlite3`.

It checks nothing, takes values that are already binary and returns the driver's tuples, so what
it costs is SQLite and the driver alone.
"""

import sqlite3
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.compare.contenders import BARE, PRAGMAS, Row
from benchmarks.compare.questions import KEYS_PER_BATCH, PAGE_SIZE, Batch, Listing, Point
from benchmarks.timing import timed
from benchmarks.workloads import BlockData, Table, Values, Workload

WRITES_PER_COMMIT = 100_000
_LAST_HEIGHT = 2**63 - 1


def _pack(amount: int) -> bytes:
    return amount.to_bytes((amount.bit_length() + 7) // 8)


_ENCODE: dict[str, Callable[[Any], Any]] = {
    "address": lambda text: bytes.fromhex(text[2:]),
    "uint256": _pack,
}
_DECODE: dict[str, Callable[[Any], Any]] = {
    "address": lambda raw: "0x" + raw.hex(),
    "uint256": int.from_bytes,
}
_SQL_TYPES = {"address": "BLOB", "uint256": "BLOB", "int": "INTEGER", "str": "TEXT"}


def _encode(columns: dict[str, str], values: Values) -> Values:
    pairs = zip(columns.values(), values, strict=False)  # a prefix is shorter than its id
    return tuple([_ENCODE[kind](value) if kind in _ENCODE else value for kind, value in pairs])


def _marks(count: int) -> str:
    return ", ".join("?" * count)


class _Statements:
    def __init__(self, table: Table) -> None:
        name, ids, columns = table.name, ", ".join(table.id), ", ".join(table.columns)
        typed = ", ".join(f"{column} {_SQL_TYPES[kind]}" for column, kind in table.columns.items())
        is_key = " AND ".join(f"{column} = ?" for column in table.id)
        live = f"{name} INDEXED BY {name}_live"
        self.table = table
        self.create = f"""
            CREATE TABLE IF NOT EXISTS {name} (
                {typed}, _lower INTEGER, _upper INTEGER, PRIMARY KEY ({ids}, _lower)
            ) WITHOUT ROWID;
            CREATE UNIQUE INDEX IF NOT EXISTS {name}_live ON {name} ({ids}) WHERE _upper IS NULL;
            CREATE INDEX IF NOT EXISTS {name}_lower ON {name} (_lower);
            CREATE INDEX IF NOT EXISTS {name}_upper ON {name} (_upper) WHERE _upper IS NOT NULL;
        """
        self.close = f"UPDATE {live} SET _upper = ? WHERE {is_key} AND _upper IS NULL"
        self.insert = f"INSERT INTO {name} VALUES ({_marks(len(table.columns) + 2)})"
        newest = f"SELECT {columns}, _upper FROM {name} WHERE {is_key}"
        self.current = f"{newest} ORDER BY _lower DESC LIMIT 1"
        self.as_of = f"{newest} AND _lower <= ? ORDER BY _lower DESC LIMIT 1"
        wanted = ", ".join([f"({_marks(len(table.id))})"] * KEYS_PER_BATCH)
        joined = " AND ".join(f"{column} = column{i}" for i, column in enumerate(table.id, 1))
        self.many = (
            f"SELECT {columns} FROM (VALUES {wanted})"
            f" LEFT JOIN {live} ON {joined} AND _upper IS NULL"
        )
        start = f"{next(iter(table.id))} {'>' if len(table.id) == 1 else '='} ?"
        self.page = (
            f"SELECT {columns} FROM {live} WHERE {start} AND _upper IS NULL"
            f" ORDER BY {ids} LIMIT {PAGE_SIZE}"
        )
        self.first_key = f"SELECT {ids} FROM {name} WHERE {start} ORDER BY {ids} LIMIT 1"
        self.next_key = (
            f"SELECT {ids} FROM {name}"
            f" WHERE ({ids}, _lower) > ({_marks(len(table.id))}, {_LAST_HEIGHT})"
            f" ORDER BY {ids} LIMIT 1"
        )

    def text(self, row: Values | None) -> Row:
        if row is None or row[0] is None:
            return None
        pairs = zip(self.table.columns.values(), row, strict=False)  # `_upper` may follow
        return [str(_DECODE.get(kind, str)(value)) for kind, value in pairs]


class BareSqlite:
    name = BARE

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._sql = {table.name: _Statements(table) for table in workload.tables}
        self._db = sqlite3.connect(":memory:")
        self._retention = 0

    def open(self, path: Path, retention: int | None = None) -> None:
        self._db.close()
        self._db = sqlite3.connect(path, isolation_level=None)
        self._retention = retention or 0
        for pragma in PRAGMAS:
            self._db.execute(f"PRAGMA {pragma}")
        self._db.executescript(
            "CREATE TABLE IF NOT EXISTS blocks"
            " (number INTEGER PRIMARY KEY, hash BLOB UNIQUE, timestamp INTEGER);"
            + "".join(sql.create for sql in self._sql.values())
        )

    def close(self) -> None:
        self._db.close()

    @cached_property
    def _blocks(self) -> list[Any]:
        return [self._encoded(block) for block in self._workload.blocks]

    def _encoded(self, block: BlockData, *, replay: bool = False) -> tuple[Values, list[Any]]:
        writes = []
        for name, key, values in block.writes:
            table = self._sql[name].table
            if values is not None and replay:  # the first field stays a number to add
                values = (values[0], *_encode(table.fields, (0, *values[1:]))[1:])
            elif values is not None:
                values = _encode(table.fields, values)
            writes.append((name, _encode(table.id, key), values))
        return (block.number, bytes.fromhex(block.hash[2:]), block.timestamp), writes

    def _commit(self, blocks: list[Any]) -> None:
        """Closes each key once, and inserts every version with its final upper bound."""
        closes: dict[str, list[Values]] = {name: [] for name in self._sql}
        versions: dict[str, list[list[Any]]] = {name: [] for name in self._sql}
        newest: dict[str, dict[Values, Any]] = {name: {} for name in self._sql}
        for (number, _, _), writes in blocks:
            for name, key, values in writes:
                seen = newest[name]
                if key not in seen:
                    closes[name].append((number, *key))
                elif (previous := seen[key]) is not None:
                    previous[-1] = number
                if values is None:
                    seen[key] = None
                else:
                    seen[key] = version = [*key, *values, number, None]
                    versions[name].append(version)
        with self._db as db:
            db.execute("BEGIN IMMEDIATE")
            db.executemany("INSERT INTO blocks VALUES (?, ?, ?)", [head for head, _ in blocks])
            for name, sql in self._sql.items():
                if closes[name]:
                    closes[name].sort(key=lambda close: close[1])
                    versions[name].sort(key=lambda version: version[0])
                    db.executemany(sql.close, closes[name])
                    db.executemany(sql.insert, versions[name])

    def _commit_in_batches(self, blocks: Any) -> None:
        batch, size = [], 0
        for block in blocks:
            batch.append(block)
            size += len(block[1])
            if size >= WRITES_PER_COMMIT:
                self._commit(batch)
                batch, size = [], 0
        if batch:
            self._commit(batch)

    def backfill(self, start: int = 0) -> float:
        blocks = self._blocks[start:]
        return timed(lambda: self._commit_in_batches(blocks))[0]

    def apply_each(self, blocks: list[BlockData]) -> float:
        encoded = [self._encoded(block) for block in blocks]
        return timed(lambda: [self._commit([block]) for block in encoded])[0]

    def replay(self, *, tuned: bool) -> float:
        stream = [self._encoded(block, replay=True) for block in self._workload.replay]
        packed = "amount" in self._workload.tables[0].fields
        totals: dict[Any, int] = {}  # the store starts empty, so this is all of its state

        def handle(head: Values, changes: list[Any]) -> tuple[Values, list[Any]]:
            writes = {}
            for name, key, values in changes:
                row = name, key
                if values is None:
                    totals.pop(row, None)
                else:
                    totals[row] = total = totals.get(row, 0) + values[0]
                    values = (_pack(total) if packed else total, *values[1:])
                writes[row] = name, key, values
            return head, list(writes.values())

        return timed(lambda: self._commit_in_batches(handle(*block) for block in stream))[0]

    def read(self, operation: str, probes: list[Any]) -> tuple[float, list[Any]]:
        tables = [self._sql[probe.table] for probe in probes]
        seconds, answers = timed(self._reader(list(zip(tables, probes, strict=True))))
        pairs = zip(tables, answers, strict=True)
        if isinstance(probes[0], Point):
            return seconds, [sql.text(row) for sql, row in pairs]
        return seconds, [[sql.text(row) for row in rows] for sql, rows in pairs]

    def _reader(self, probes: list[tuple[_Statements, Any]]) -> Callable[[], list[Any]]:
        execute, first = self._db.cursor().execute, probes[0][1]
        if isinstance(first, Batch):
            batches = [
                (sql.many, [part for key in batch.keys for part in _encode(sql.table.id, key)])
                for sql, batch in probes
            ]
            return lambda: [execute(*batch).fetchall() for batch in batches]
        if isinstance(first, Listing):
            pages = [(sql, _encode(sql.table.id, p.after or p.prefix), p.at) for sql, p in probes]
            if first.at is None:
                return lambda: [execute(sql.page, start).fetchall() for sql, start, _ in pages]
            return lambda: [self._page_as_of(*page) for page in pages]
        if first.at is None:
            keys = [(sql.current, _encode(sql.table.id, point.key)) for sql, point in probes]
            return lambda: [
                row if (row := execute(sql, key).fetchone()) and row[-1] is None else None
                for sql, key in keys
            ]
        points = [(sql.as_of, (*_encode(sql.table.id, p.key), p.at), p.at) for sql, p in probes]
        return lambda: [
            row if (row := execute(sql, args).fetchone()) and at < (row[-1] or at + 1) else None
            for sql, args, at in points
        ]

    def _page_as_of(self, sql: _Statements, start: Values, at: int) -> list[Values]:
        """Steps from key to key, so that a hot key's history is never walked."""
        rows: list[Values] = []
        with self._db as db:
            execute = db.cursor().execute
            execute("BEGIN")
            key = execute(sql.first_key, start).fetchone()
            while key and len(rows) < PAGE_SIZE and (len(key) == 1 or key[0] == start[0]):
                row = execute(sql.as_of, (*key, at)).fetchone()
                if row and (row[-1] is None or at < row[-1]):
                    rows.append(row)
                key = execute(sql.next_key, key).fetchone()
        return rows

    def revert(self, height: int) -> float:
        def undo() -> None:
            with self._db as db:
                db.execute("BEGIN IMMEDIATE")
                for name in self._sql:
                    db.execute(f"DELETE FROM {name} WHERE _lower > ?", (height,))
                    db.execute(f"UPDATE {name} SET _upper = NULL WHERE _upper > ?", (height,))
                db.execute("DELETE FROM blocks WHERE number > ?", (height,))

        return timed(undo)[0]

    def prune(self) -> tuple[float, int]:
        def delete() -> int:
            with self._db as db:
                db.execute("BEGIN IMMEDIATE")
                (tip,) = db.execute("SELECT max(number) FROM blocks").fetchone()
                floor = (tip - self._retention,)
                deletes = (f"DELETE FROM {name} WHERE _upper <= ?" for name in self._sql)
                return sum(db.execute(sql, floor).rowcount for sql in deletes)

        return timed(delete)
