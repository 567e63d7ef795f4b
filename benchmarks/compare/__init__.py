"""The comparison of our SQLite store with its peer and with bare sqlite3."""
