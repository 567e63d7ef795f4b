"""What the store hands back."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from state_store.options import Retention

T = TypeVar("T")
#: Told what long work is on, and how many of its rows are done.
Progress: TypeAlias = Callable[[str, int], None]


@dataclass(frozen=True)
class Capabilities:
    """What is in force on a handle."""

    backend: str
    retention: Retention
    finality_depth: int | None
    #: Whether heights below the tip can be read.
    as_of: bool
    #: Whether commits outlive the process.
    durable: bool
    #: Whether the SQL query tier is there.
    sql: bool
    read_only: bool


@dataclass(frozen=True)
class Page(Generic[T]):
    """Some rows, in order. `next` is the `after` of the following page, or None on the last."""

    rows: list[T]
    next: Any

    def __iter__(self) -> Iterator[Any]:
        return iter((self.rows, self.next))


class Version(NamedTuple, Generic[T]):
    """A row that holds from the height `lower` up to, not including, `upper` (None: still)."""

    row: T
    lower: int
    upper: int | None


class Change(NamedTuple, Generic[T]):
    """A key's row at two blocks; None where it was absent."""

    key: Any
    before: T | None
    after: T | None


class RevertReport(NamedTuple):
    """The new tip, the number of block records that went, and the writes undone in each table."""

    tip: int | None
    blocks: int
    writes: dict[str, int]


class PruneReport(NamedTuple):
    """`floor` is the highest of the entities' floors. `complete` is False if work is left."""

    tip: int | None
    floor: int | None
    versions_deleted: int
    complete: bool


class Coverage(NamedTuple):
    """The heights processed and not, as inclusive ranges from the start up to the tip."""

    start: int
    ranges: list[tuple[int, int]]
    gaps: list[tuple[int, int]]
    #: The highest height reached from the start without a gap.
    consensus_height: int | None


class Bundle(NamedTuple):
    """A thousand heights of one table. Its `revision` changes whenever its rows do."""

    number: int
    rows: int
    complete: bool
    revision: int


@dataclass(frozen=True)
class Committed:
    """The heights `first` to `last` were written, changing the rows of `entities`."""

    position: int
    first: int
    last: int
    entities: tuple[str, ...]


@dataclass(frozen=True)
class Reverted:
    """Everything above the height `to` was undone."""

    position: int
    to: int


class CursorState(NamedTuple):
    key: str
    value: str
    height: int | None
    stale: bool


class TableSummary(NamedTuple):
    """`writes` counts pruned ones too. It and `coverage` are None for records and series."""

    name: str
    kind: str
    floor: int | None
    writes: int | None
    coverage: Coverage | None


class Summary(NamedTuple):
    """A store at a glance. `bytes` is the size of its whole database, if the backend knows it."""

    format: int
    tip: int | None
    cursors: list[CursorState]
    tables: list[TableSummary]
    bytes: int | None
