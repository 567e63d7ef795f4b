"""The open connections of this process, which must not cross a fork.

A child inherits SQLite's record of its file locks but not the locks. Even its own new connections
then trust that record, and lose commits. So all connections close before a fork, and the parent
opens others when it next needs them.
"""

from __future__ import annotations

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable

from state_store_sqlite.files import Files

_opening = threading.RLock()
_links: weakref.WeakSet[Link] = weakref.WeakSet()


class Link:
    """A connection, and the lock that is held to use it or close it."""

    #: Set by a user that has read from the connection, which is what opens them.
    files: Files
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
            self.connection = connect()
            self.cursor = self.connection.cursor()
            self.closed = False
            _links.add(self)

    def interrupt(self) -> None:
        """Stop users' SQL for good. SQLite forgets an interrupt just before a statement starts."""
        self.interrupted = True
        while (thread := self.querying_thread) is not None:
            self.connection.interrupt()
            if thread == threading.get_ident():
                return
            time.sleep(0.001)

    def close(self) -> None:
        with self.lock:
            if not self.closed:
                self.closed = True
                # A signal handler may be here in the middle of a query, which then closes it.
                if self.querying_thread is None:
                    self.connection.close()

    __del__ = close


def close_links(owner: object) -> None:
    """Close one owner's connections, without waiting for its users' SQL to finish."""
    with _opening:
        links = [link for link in _links if link.owner is owner]
    for link in links:
        link.interrupt()
        link.close()


def _before_fork() -> None:
    _opening.acquire()
    for link in list(_links):
        link.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_opening.release, after_in_child=_opening.release
    )
