"""Our store, through its public API and with its defaults."""

from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.compare.contenders import FINALITY_DEPTH, OURS, Row
from benchmarks.compare.questions import PAGE_SIZE, Batch, Listing, Point
from benchmarks.timing import timed
from benchmarks.workloads import BALANCE, BlockData, Table, Values, Workload, Write
from state_store import Address, Block, Delete, Entity, Key, UInt256, connect, declare

Update = tuple[Block, list[Any]]
_TYPES = {"address": Address, "uint256": UInt256, "int": int, "str": str}


class Balance(Entity):
    holder: Key[Address]
    amount: UInt256


def credit_balances(state: Any, changes: list[tuple[str, int]]) -> None:
    for holder, change in changes:
        row = state.get(Balance, holder)
        state.set(Balance(holder=holder, amount=(row.amount if row else 0) + change))


def add_scores(state: Any, changes: list[tuple[Any, Any, dict[str, Any] | None, int]]) -> None:
    for entity, key, fields, change in changes:
        if fields is None:
            state.delete(entity, key)
        else:
            row = state.get(entity, key)
            state.set(entity(score=(row.score if row else 0) + change, **fields))


def bare(key: Values) -> Any:
    return key[0] if len(key) == 1 else key


def header(block: BlockData) -> Block:
    return Block(block.number, hash=block.hash, timestamp=block.timestamp)


class Schema:
    """A workload's tables as entity classes, and its plain data as their instances."""

    def __init__(self, tables: Iterable[Table]) -> None:
        self.columns = {table.name: list(table.columns) for table in tables}
        self.entities: dict[str, Any] = {table.name: self._declare(table) for table in tables}

    @staticmethod
    def _declare(table: Table) -> Any:
        if table is BALANCE:
            return Balance
        fields = {column: _TYPES[kind] for column, kind in table.columns.items()}
        return declare(table.name, id=list(table.id), fields=fields)

    def update(self, block: BlockData) -> Update:
        return header(block), [self._mutation(*write) for write in block.writes]

    def _mutation(self, table: str, key: Values, values: Values | None) -> Any:
        if values is None:
            return Delete(self.entities[table], bare(key))
        return self.entities[table](**dict(zip(self.columns[table], key + values, strict=True)))

    def change(self, write: Write) -> tuple[Any, ...]:
        """Returns what this workload's handler takes for one write of its replay."""
        table, key, values = write
        if values is None:
            return self.entities[table], bare(key), None, 0
        if table == BALANCE.name:
            return key[0], values[0]
        fields = dict(zip(self.columns[table], key + values, strict=True))
        return self.entities[table], bare(key), fields, fields.pop("score")

    def text(self, table: str, row: Any) -> Row:
        return None if row is None else [str(getattr(row, name)) for name in self.columns[table]]


class Ours:
    name = OURS

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._store: Any = None
        self.schema = Schema(workload.tables)

    @cached_property
    def updates(self) -> list[Update]:
        return [self.schema.update(block) for block in self._workload.blocks]

    def open(self, path: Path, retention: int | None = None) -> None:
        self._store = connect(
            f"sqlite:///{path}",
            list(self.schema.entities.values()),
            retention=retention,
            finality_depth=FINALITY_DEPTH if retention else None,
        )
        self._store.migrate()

    def close(self) -> None:
        if self._store is not None:
            self._store.close()
            self._store = None

    def backfill(self, start: int = 0) -> float:
        updates = self.updates[start:]
        return timed(lambda: self._store.apply_blocks(updates))[0]

    def apply_each(self, blocks: list[BlockData]) -> float:
        updates = [self.schema.update(block) for block in blocks]
        return timed(lambda: [self._store.apply_block(*update) for update in updates])[0]

    def replay(self, *, tuned: bool) -> float:
        change = self.schema.change
        stream = [(header(b), [change(w) for w in b.writes]) for b in self._workload.replay]
        handler = credit_balances if self._workload.tables == [BALANCE] else add_scores
        return timed(lambda: self._store.process(stream, handler))[0]

    def read(self, operation: str, probes: list[Any]) -> tuple[float, list[Any]]:
        seconds, answers = timed(self._reader(probes))
        text = self.schema.text
        pairs = zip((probe.table for probe in probes), answers, strict=True)
        if isinstance(probes[0], Point):
            return seconds, [text(table, row) for table, row in pairs]
        return seconds, [[text(table, row) for row in rows] for table, rows in pairs]

    def _reader(self, probes: list[Any]) -> Callable[[], list[Any]]:
        store, entities = self._store, self.schema.entities
        if isinstance(probes[0], Batch):
            batches = [(entities[table], [bare(key) for key in keys]) for table, keys in probes]
            return lambda: [store.get_many(entity, keys) for entity, keys in batches]
        if isinstance(probes[0], Listing):
            pages = [(entities[t], pre, after and bare(after), at) for t, pre, after, at in probes]
            if probes[0].at is None:
                return lambda: [
                    store.list_current(entity, prefix, limit=PAGE_SIZE, after=after).rows
                    for entity, prefix, after, _ in pages
                ]
            return lambda: [
                store.list_as_of(entity, at, prefix, limit=PAGE_SIZE, after=after).rows
                for entity, prefix, after, at in pages
            ]
        points = [(entities[table], bare(key), at) for table, key, at in probes]
        if probes[0].at is None:
            return lambda: [store.get_current(entity, key) for entity, key, _ in points]
        return lambda: [store.get_as_of(entity, key, at) for entity, key, at in points]

    def revert(self, height: int) -> float:
        return timed(lambda: self._store.revert_to(height))[0]

    def prune(self) -> tuple[float, int]:
        seconds, report = timed(self._store.prune)
        return seconds, report.versions_deleted
