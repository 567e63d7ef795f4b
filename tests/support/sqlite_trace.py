"""Watching what a store asks of SQLite: its connections, statements, plans and work."""

import sqlite3
from contextlib import closing, contextmanager, suppress


class Wire:
    """The connections that stores open, and the statements that they run on them."""

    def __init__(self, monkeypatch):
        self.connections = []
        self.heard = None
        #: The plan's steps for each statement heard, as its own connection planned it.
        self.plan = []
        wire, real_connect = self, sqlite3.connect

        class Recording(sqlite3.Cursor):
            def execute(self, sql, args=()):
                if wire.heard is not None:
                    wire.heard.append((sql, tuple(args)))
                    if sql.startswith(("SELECT", "INSERT", "UPDATE", "DELETE", "WITH")):
                        steps = super().execute(f"EXPLAIN QUERY PLAN {sql}", args)
                        wire.plan += [(step[3], sql) for step in steps]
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
        self.plan = []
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
