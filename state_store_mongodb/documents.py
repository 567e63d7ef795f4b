"""How a table's rows lie in the two collections that all stores of a database share.

A document has its row's columns under their own names, without the nulls, and these:

    _id       the store, the table and the primary key, in the order of that key
    _key      the same up to the height: the shard key, so a key's versions stay together
    _live     true while a version has no upper
    _deleted, _hash, _time    its place in the index of that name, if it has one
    _places   its place in each declared index; see `places.py`
    _tags     `{field: value}` for each indexed field of an event that format 1 wrote
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from bson import Int64

from state_store.storage import Index, StoredKey, StoredRow, Table
from state_store.storage.layout import BOOKKEEPING, JOURNAL
from state_store.storage.versions import is_delete
from state_store_mongodb.order import END, spell
from state_store_mongodb.places import PLACES, Declared, places_of

Document: TypeAlias = dict[str, Any]

#: Sharded: whatever grows with the number of writes.
ROWS = "state_store.rows"
#: On one shard, where a block's hash can be unique: heads, blocks, cursors and the log.
LEDGER = "state_store.ledger"

_IN_LEDGER = {table.name for table in BOOKKEEPING} - {JOURNAL.name}


def starting_with(text: str) -> Document:
    return {"$gte": text, "$lt": text + END}


def table_named_in(id: str) -> str:
    return id.split("/")[1]


def field_of(index: Index) -> str:
    """The field that holds a row's place in a partial index."""
    return "_key" if index.only == "live" else "_" + index.name.lstrip("_")


class TableLayout:
    """The collection, the ids and the documents of one table of one store."""

    def __init__(self, head: Document, table: Table) -> None:
        self.table = table
        self.prefix = f"{head['store']}/{table.name}/"
        #: The head has the stored table's indexes, since a handle may not declare them all.
        self.declared: Declared = head.get("indexes", {}).get(table.name, {})
        self.collection = LEDGER if table.name in _IN_LEDGER else ROWS
        self.names = list(table.positions)
        self.has_heights = "_lower" in table.primary
        self.key_columns = tuple(name for name in table.primary if name != "_lower")

    def place(self, values: Iterable[Any]) -> str:
        return self.prefix + spell(values)

    def places(self, keys: Iterable[StoredKey]) -> list[str]:
        return [self.place(self.table.parts(key)) for key in keys]

    def exactly(self, keys: Sequence[StoredKey]) -> Document:
        """A filter for whole primary keys, which names their shards too."""
        found = {"_id": {"$in": self.places(keys)}}
        if self.collection == ROWS:
            width = len(self.key_columns)
            found["_key"] = {"$in": [self.place(self.table.parts(key)[:width]) for key in keys]}
        return found

    def documents(self, values: Sequence[Any]) -> Iterator[Document]:
        table, names, sharded = self.table, self.names, self.collection == ROWS
        present = [index for index in table.indexes if index.only == "present"]
        for row in table.rows(values):
            fields = {n: value for n, value in zip(names, row, strict=True) if value is not None}
            value_of = fields.__getitem__
            fields["_id"] = self.place(map(value_of, table.primary))
            if sharded:
                fields["_key"] = self.place(map(value_of, self.key_columns))
            if is_delete(table, row):
                fields["_deleted"] = fields["_id"]
            elif self.declared:
                fields[PLACES] = places_of(self.prefix, self.declared, fields)
            if table.versioned and "_upper" not in fields:
                fields["_live"] = True
            for index in present:
                if index.columns[0] in fields:
                    fields[field_of(index)] = self.place(map(value_of, index.columns))
            yield fields


def rows_of(documents: Iterable[Document], names: Sequence[str]) -> list[StoredRow]:
    # The driver hands back large integers as a subclass of its own.
    return [
        tuple([int(value) if type(value) is Int64 else value for value in map(found.get, names)])
        for found in documents
    ]
