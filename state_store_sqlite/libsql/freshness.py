"""Keeping a handle's reads off a replica that is behind.

A replica passes writes to the primary and gets them back later. So every read, the query tier's
too, starts with a statement that fails unless the head is as new as any that the handle knows of.
It comes first because on an old snapshot the others could fail too, for a missing table or column.
"""

from __future__ import annotations

import threading

from state_store.sql import ddl
from state_store.sql.dialect import stored_name
from state_store.sql.statements import Statement, Statements
from state_store_sqlite.dialect import LIBSQL
from state_store_sqlite.libsql.transport import BEHIND, Step


class Freshness:
    def __init__(self, namespace: str | None) -> None:
        self._head = stored_name(namespace, ddl.HEAD.name)
        self._unchecked = Statements.shared(LIBSQL, namespace).read_head(None).sql
        self._lock = threading.Lock()
        #: The oldest revision that a read may answer from, or 0 until a store has been seen.
        self.revision = 0

    def require(self, revision: int) -> None:
        with self._lock:
            self.revision = max(self.revision, revision)

    def checked(self, statement: Statement) -> Statement:
        """The same statement, with the check if it is the one that reads this store's head."""
        return self.read_head(*statement.args) if statement.sql == self._unchecked else statement

    def read_head(self, known: int | None) -> Statement:
        """`Statements.read_head`, which fails on an old head. A bad JSON path raises the error."""
        fail = f"json_extract('0', '{BEHIND} at ' || revision)"
        head = f"CASE WHEN revision < ? THEN {fail} WHEN revision != ? THEN head END"
        sql = f'SELECT revision, {head} FROM "{self._head}"'
        return Statement(sql, [self.revision, known or 0])

    def ask_primary(self) -> Step:
        """A write of nothing, which a replica passes on. It fails if the primary has no store."""
        return f'UPDATE "{self._head}" SET revision = revision WHERE 0', []

    def lacks_store(self, message: str) -> bool:
        """Whether an error says that the head's table is missing."""
        return "no such table" in message and self._head in message
