"""Keeping the statistics of a user's ANALYZE out of the plans of the store's writes.

Statistics may say that a table is small, or that a key's first column alone finds few rows. SQLite
then scans for a DELETE rather than seek on the whole key, whatever has been written since.
"""

from __future__ import annotations

import sqlite3

_ANALYZED = "SELECT 1 FROM sqlite_master WHERE name = 'sqlite_stat1'"
#: What SQLite assumes without statistics: a million rows, and nothing about any index.
_DEFAULTS = "UPDATE sqlite_stat1 SET idx = NULL, stat = '1000000'"


def ignore_statistics(cursor: sqlite3.Cursor) -> None:
    """Make a connection in a write transaction plan without them, until the schema changes.

    The statistics in the file stay as they are, for the user's own queries.
    """
    if cursor.execute(_ANALYZED).fetchall():
        cursor.execute("SAVEPOINT statistics")
        cursor.execute(_DEFAULTS)
        cursor.execute("ANALYZE sqlite_master")  # only loads the statistics again
        cursor.execute("ROLLBACK TO statistics")
