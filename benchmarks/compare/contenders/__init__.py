"""What the comparison asks of a store. Each contender times itself, on inputs already built."""

from pathlib import Path
from typing import Any, Protocol

from benchmarks.workloads import BlockData

OURS, LIBSQL, BETTER_SQLITE3, BARE = "ours", "libsql", "better-sqlite3", "sqlite3"
LABELS = {
    OURS: "(a) ours",
    LIBSQL: "(b) peer, libSQL",
    BETTER_SQLITE3: "(c) peer, better-sqlite3",
    BARE: "(d) sqlite3",
}

PRAGMAS = ["journal_mode = WAL", "synchronous = FULL", "cache_size = -65536"]
"""Our defaults, which the other contenders are given too."""

FINALITY_DEPTH = 64

Row = list[str] | None
"""An answer in the form that is compared: every column as text, ids first."""


class Contender(Protocol):
    """Methods that return a float return seconds."""

    name: str

    def open(self, path: Path, retention: int | None = None) -> None:
        """Opens the file, creating the tables if they are missing."""

    def close(self) -> None:
        """Closes the file, if one is open, with its write-ahead log folded in."""

    def backfill(self, start: int = 0) -> float:
        """Stores the workload's blocks from that index on, many to a commit."""
        ...

    def apply_each(self, blocks: list[BlockData]) -> float:
        """Stores each block in a durable commit of its own."""
        ...

    def replay(self, *, tuned: bool) -> float:
        """Runs the read-modify-write handler. `tuned` lets the peer's caller cache and batch."""
        ...

    def read(self, operation: str, probes: list[Any]) -> tuple[float, list[Row] | list[list[Row]]]:
        """Answers each probe, with a row for a `Point` and a list of them otherwise."""
        ...

    def revert(self, height: int) -> float: ...

    def prune(self) -> tuple[float, int]:
        """Also returns the number of versions deleted."""
        ...
