"""Watching what a store asks of SQLite: its connections, statements, plans and work."""

import re
import sqlite3
from contextlib import closing, contextmanager, suppress

#: A statement may walk the values that it was handed, and the head, which is one row.
HARMLESS_SCAN = re.compile(
    r"SCAN (given|state___head|(\d+ )?CONSTANT ROWS?|\d+-ROW VALUES CLAUSE|\(subquery-\d+\))$"
)


class Wire:
    """The connections that stores open, and the statements that they run on them."""

    def __init__(self, monkeypatch):
        self.connections = []
        self.heard = None
        wire, real_connect = self, sqlite3.connect

        class Recording(sqlite3.Cursor):
            def execute(self, sql, args=()):
                if wire.heard is not None:
                    wire.heard.append((sql, tuple(args)))
                return super().execute(sql, args)

        class Connection(sqlite3.Connection):
            def cursor(self):
                return super().cursor(Recording)

        def spy(*args, **keywords):
            wire.connections.append(real_connect(*args, factory=Connection, **keywords))
            return wire.connections[-1]

        monkeypatch.setattr(sqlite3, "connect", spy)

    @contextmanager
    def listen(self):
        self.heard = heard = []
        try:
            yield heard
        finally:
            self.heard = None

    @contextmanager
    def count(self):
        """A list that gains an item for each step of SQLite's virtual machine."""
        steps = []
        self._on_step(lambda: steps.append(None))
        try:
            yield steps
        finally:
            self._on_step(None)

    def _on_step(self, handler):
        for connection in self.connections:
            with suppress(sqlite3.ProgrammingError):  # it is closed
                connection.set_progress_handler(handler, 1)


def raw(path):
    return closing(sqlite3.Connection(path, isolation_level=None))


def plan_of(path, heard):
    """Each step of the plan of each statement, with the statement."""
    with raw(path) as db:
        return [
            (step[3], sql)
            for sql, args in heard
            if sql.startswith(("SELECT", "INSERT", "UPDATE", "DELETE", "WITH"))
            for step in db.execute(f"EXPLAIN QUERY PLAN {sql}", args)
        ]
