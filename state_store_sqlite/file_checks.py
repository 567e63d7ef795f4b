"""Checks for a database file that was moved, replaced or cut short, which SQLite misses."""

from __future__ import annotations

import os
from pathlib import Path

from state_store.errors import BackendError


class FileChecks:
    """The files that one connection has open: the database, its log and the log's index."""

    def __init__(self, path: Path) -> None:
        self._database = os.path.realpath(path)
        self._log = f"{self._database}-wal"
        self._inodes: dict[str, int | None] = dict.fromkeys(
            (self._database, self._log, f"{self._database}-shm")
        )
        self.check_all()

    def check_whole(self, page_size: int) -> None:
        """Refuse a file that ends inside a page, whose rest SQLite would read as zeros."""
        # After a checkpoint that ran out of space, the log still has that page.
        if _size(self._database) % page_size and not _size(self._log):
            raise BackendError(
                f"{self._database} is not a database, or is cut short; check the path, or restore "
                "a copy"
            )

    def check_database(self) -> None:
        """Refuse to read from a file that no one will write to again."""
        self._check(self._database)

    def check_all(self) -> None:
        """Refuse to commit to files that no later connection would find."""
        for name in self._inodes:
            self._check(name)

    def _check(self, name: str) -> None:
        try:
            inode = os.stat(name).st_ino
        except (FileNotFoundError, NotADirectoryError):
            inode = None
        except OSError:
            return  # an open file still works when its folder is closed to this user
        if self._inodes[name] is None:  # a new database has no log until its first commit
            self._inodes[name] = inode
        elif self._inodes[name] != inode:
            raise BackendError(
                f"{name} was moved, deleted or replaced while this handle had it open; close "
                "every handle on it, then connect again"
            )


def _size(name: str) -> int:
    try:
        return os.stat(name).st_size
    except OSError:
        return 0
