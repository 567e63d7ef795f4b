"""The tables that a store consists of. Changing them changes the format."""

from __future__ import annotations

from state_store.fields.types import BOOL, BYTES, INT, STR
from state_store.storage.contract import Column, Index, Table

FORMAT_VERSION = 2

LOWER = Column("_lower", INT)
UPPER = Column("_upper", INT, nullable=True)

BY_HASH = Index("hash", ("hash",), unique=True, only="present")
BY_TIME = Index("time", ("timestamp", "number"), only="present")
BLOCKS = Table(
    "_blocks",
    (
        Column("number", INT),
        Column("hash", BYTES, nullable=True),
        Column("timestamp", INT, nullable=True),
        Column("parent_hash", BYTES, nullable=True),
        Column("microsecond", INT, nullable=True),
        # `hash` holds the hash's key. This is how many digits it was given with, if not as many.
        Column("hash_digits", INT, nullable=True),
    ),
    width=1,
    primary=("number",),
    indexes=(BY_HASH, BY_TIME),
)
#: The same table, as a `Lookup` by hash sees it.
BLOCK_HASHES = Table(BLOCKS.name, BLOCKS.columns[1::-1], width=1, primary=("hash",))

#: The keys that each block wrote. It does the work of indexes on `_lower` and `_upper`.
JOURNAL = Table(
    "_journal",
    (
        Column("name", STR),
        Column("height", INT),
        Column("part", INT),
        Column("writes", INT),
        Column("keys", BYTES),
    ),
    width=1,
    primary=("name", "height", "part"),
)

BUNDLES = Table(
    "_bundles",
    (Column("name", STR), Column("number", INT), Column("writes", INT), Column("revision", INT)),
    width=1,
    primary=("name", "number"),
)

CURSORS = Table(
    "_cursors",
    (
        Column("key", STR),
        Column("value", STR),
        Column("height", INT, nullable=True),
        Column("stale", BOOL),
    ),
    width=1,
    primary=("key",),
)

LOG = Table("_log", (Column("position", INT), Column("entry", STR)), width=1, primary=("position",))

CATALOG = Table(
    "_catalog", (Column("name", STR), Column("declaration", STR)), width=1, primary=("name",)
)

#: Bulk jobs. `job` is JSON with all but the id and the state.
JOBS = Table(
    "_write",
    (Column("id", STR), Column("state", STR), Column("job", STR)),
    width=1,
    primary=("id",),
)

BOOKKEEPING = (CATALOG, BLOCKS, JOURNAL, BUNDLES, CURSORS, LOG, JOBS)
