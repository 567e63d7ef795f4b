"""One handle's connections. A thread has one only for a call, so idle threads cost no memory."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Callable

from state_store_sqlite.connections import Connection

#: Page caches, in KiB. The writer and a few readers get a large one, and other readers a small one.
_LARGE_CACHE, _SMALL_CACHE = 65536, 512
_LARGE_READERS = 2
#: How many small readers stay open after a burst of calls.
_SPARE_READERS = 16


class Pool:
    """The connection that writes, and stacks of idle ones that read.

    A commit empties the page cache of every other connection. So all writes use one connection,
    and the thread that wrote last reads through it too, as it must within a transaction. Any
    other read pops a connection and pushes it back, and so never waits. A connection that an error
    keeps from going back is idle, and closes when it is collected.
    """

    def __init__(self, open_connection: Callable[[int, bool], Connection]) -> None:
        self.writer: Connection | None = None
        #: The thread that last held the writer's lock to write.
        self.writing_thread: int | None = None
        self.large: deque[Connection] = deque()
        self.small: deque[Connection] = deque(maxlen=_SPARE_READERS)
        self._open_connection = open_connection
        self._opening = threading.RLock()
        self._with_large_cache: weakref.WeakSet[Connection] = weakref.WeakSet()

    def for_writing(self, create: bool = False) -> Connection:
        # A transaction must not wait for the lock: its holder may wait for a fork, and the fork
        # for that transaction.
        if (connection := self.writer) and not connection.closed:
            return connection
        with self._opening:
            if self.writer is None or self.writer.closed:
                self.writer = self._open_connection(_LARGE_CACHE, create)
            return self.writer

    def for_reading(self) -> tuple[Connection, deque[Connection] | None]:
        """A connection, and the stack to push it back on. The writer has none."""
        if self.writing_thread == threading.get_ident():
            return self.for_writing(), None
        while stack := self.large or self.small:
            try:
                connection = stack.pop()
            except IndexError:  # another thread was quicker
                continue
            if not connection.closed:
                return connection, stack
        with self._opening:
            if sum(not connection.closed for connection in self._with_large_cache) < _LARGE_READERS:
                connection = self._open_connection(_LARGE_CACHE, False)
                self._with_large_cache.add(connection)
                return connection, self.large
        return self._open_connection(_SMALL_CACHE, False), self.small
