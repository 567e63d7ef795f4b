"""A store's tables by name, and their rows and keys to and from messages."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from state_store import Delete, Store
from state_store.errors import InvalidValueError, show
from state_store.schema.codec import codec_of
from state_store.storage import PAGE
from state_store.store import reader_of
from state_store_server.errors import LimitError, UnknownTableError
from state_store_server.limits import MAX_PAGE, MAX_WRITE_ROWS
from state_store_server.proto import blockdb_pb2 as pb
from state_store_server.values import read_column, read_value, read_values, value_writer


class Table:
    def __init__(self, cls: type[Any]) -> None:
        self.cls = cls
        self._codec = codec = codec_of(cls)
        self._labels = {name: f"{codec.name}.{name}" for name in codec.fields}
        self._writers = [(name, value_writer(codec.types[name])) for name in codec.fields]
        self._required = {name for name, field in codec.fields.items() if not field.optional}

    def read_parts(self, values: Iterable[pb.Value]) -> tuple[Any, ...]:
        return tuple([read_value(value, f"a key of {self._codec.name}") for value in values])

    def read_key(self, values: Iterable[pb.Value]) -> Any:
        parts = self.read_parts(values)
        key = parts[0] if len(parts) == 1 else parts
        self._codec.encode_key(key)  # refuses one that cannot go in a dict
        return key

    def read_rows(self, rows: Iterable[pb.Row]) -> list[Any]:
        """Consecutive rows that set the same fields are read column by column, which is faster."""
        made = []
        for names, group in groupby([row.fields for row in rows], frozenset):
            self._check_names(names)
            maps, types = list(group), self._codec.types
            lists = {
                name: read_values([it[name] for it in maps], types[name], self._labels[name])
                for name in names
            }
            made += self._build(lists, len(maps))
        return made

    def read_columns(self, columns: Sequence[pb.Column]) -> list[Any]:
        self._check_names([column.name for column in columns])
        lists = {it.name: read_column(it, self._labels[it.name]) for it in columns}
        lengths = set(map(len, lists.values()))
        if len(lists) < len(columns) or len(lengths) > 1:
            raise InvalidValueError(
                f"the columns of {self._codec.name} must have different names and equal lengths"
            )
        return self._build(lists, lengths.pop())

    def write_row(self, row: Any) -> pb.Row | None:
        if row is None:
            return None
        message = pb.Row()
        for name, write in self._writers:
            target, value = message.fields[name], getattr(row, name)
            if value is not None or name in self._required:
                write(target, value)
        return message

    def key_in(self, row: pb.Row) -> list[pb.Value]:
        return [row.fields[name] for name in self._codec.table.id]

    def describe(self) -> pb.Table:
        declaration = self._codec.declaration
        id, fields = (
            [
                pb.Table.Field(
                    name=it.name,
                    type=it.type,
                    optional=it.optional,
                    indexed=it.indexed,
                    members=it.members,
                    ref=it.ref,
                )
                for it in some
            ]
            for some in (declaration.id, declaration.fields)
        )
        indexes = [pb.Table.Index(fields=it) for it in declaration.all_indexes]
        return pb.Table(
            table_id=declaration.name, kind=declaration.kind, id=id, fields=fields, indexes=indexes
        )

    def _build(self, lists: Mapping[str, Sequence[Any]], count: int) -> list[Any]:
        # An optional field that is left out reads as its class's default, None.
        rows = list(map(object.__new__, [self.cls] * count))
        slots = [row.__dict__ for row in rows]
        for name, values in lists.items():
            for slot, value in zip(slots, values, strict=True):
                slot[name] = value
        return rows

    def _check_names(self, names: Collection[str]) -> None:
        if unknown := [name for name in names if name not in self._labels]:
            raise InvalidValueError(
                f"{self._codec.name} has no field {show(unknown[0])}; it has "
                + ", ".join(self._labels)
            )
        if missing := self._required.difference(names):
            raise InvalidValueError(f"{self._labels[min(missing)]} is missing, and is not optional")


class Tables(dict[str, Table]):
    """An unknown name raises `UnknownTableError`."""

    def __init__(self, store: Store) -> None:
        super().__init__({name: Table(cls) for name, cls in store.entities.items()})
        self._reader = reader_of(store)

    def __missing__(self, name: str) -> Table:
        self._reader.fresh()
        if name in self._reader.catalog.stored:
            raise UnknownTableError(f"{name} was added after the server started; restart it")
        raise UnknownTableError(f"there is no table {show(name)}; there are {', '.join(self)}")

    def most_rows(self, table: Table) -> int:
        """How many of a table's rows a call may fetch, given how large they are."""
        rows = self._reader.page_rows(self._reader.codec(table.cls))
        return rows if rows < PAGE else MAX_PAGE

    def named(self, names: Iterable[str]) -> list[type[Any]] | None:
        """The classes of some tables, or None, which stands for all, if there are no names."""
        return [self[name].cls for name in names] or None

    def read_writes(self, writes: Sequence[pb.TableWrite]) -> list[Any]:
        check_rows(sum([len(it.rows) + len(it.deletes) + _longest(it.columns) for it in writes]))
        mutations = []
        for write in writes:
            table = self[write.table_id]
            if write.rows:
                mutations += table.read_rows(write.rows)
            if write.columns:
                mutations += table.read_columns(write.columns)
            if write.deletes:
                mutations += [Delete(table.cls, table.read_key(it.key)) for it in write.deletes]
        return mutations


def check_rows(count: int) -> None:
    if count > MAX_WRITE_ROWS:
        raise LimitError(f"a write holds at most {MAX_WRITE_ROWS:,} rows; use a bulk job")


def _longest(columns: Iterable[pb.Column]) -> int:
    lists = (items for it in columns for field, items in it.ListFields() if field.name != "name")
    return max(map(len, lists), default=0)
