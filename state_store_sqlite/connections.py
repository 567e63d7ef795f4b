"""The open connections of this process, which must not cross a fork.

A child inherits SQLite's record of its file locks but not the locks. Even its own new connections
then trust that record, and lose commits. So all connections close before a fork, and the parent
opens others when it next needs them.
"""

from __future__ import annotations

import math
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable

from state_store.storage.retry import Backoff
from state_store_sqlite.file_checks import FileChecks

_opening = threading.RLock()
_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


class Connection:
    """A `sqlite3` connection, and the lock that is held to use it or close it."""

    #: The driver sets this after the first read, because SQLite opens the files only then.
    files: FileChecks
    #: The version of the schema when this connection last began to write.
    schema_version: int | None = None

    def __init__(self, owner: object, connect: Callable[[], sqlite3.Connection]) -> None:
        self.owner = owner
        self.lock = threading.RLock()
        self.closed = True
        #: The thread that is running a user's SQL on it, which may take any time.
        self.querying_thread: int | None = None
        self.interrupted = False
        with _opening:
            self.raw = connect()
            self.cursor = self.raw.cursor()
            self.closed = False
            _connections.add(self)

    def interrupt(self) -> None:
        """Stop the running query and refuse later ones.

        It repeats, because SQLite forgets an interrupt that comes just before a statement starts.
        """
        self.interrupted = True
        backoff = Backoff(math.inf, 0.001, 0.001)
        while (thread := self.querying_thread) is not None:
            self.raw.interrupt()
            if thread == threading.get_ident():
                return
            backoff.wait()

    def close(self) -> None:
        with self.lock:
            if not self.closed:
                self.closed = True
                # If a signal handler calls this during a query, the query closes it as it ends.
                if self.querying_thread is None:
                    self.raw.close()

    __del__ = close


def close_connections(owner: object) -> None:
    """Close one owner's connections, without waiting for its users' SQL to finish."""
    with _opening:
        connections = [connection for connection in _connections if connection.owner is owner]
    for connection in connections:
        connection.interrupt()
        connection.close()


def _before_fork() -> None:
    _opening.acquire()
    for connection in list(_connections):
        connection.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_opening.release, after_in_child=_opening.release
    )
