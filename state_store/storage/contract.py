"""What a backend provides: ordered tables, reads from one snapshot, and guarded commits.

A backend knows no rules. Values reach it in their stored forms (int, float, bool, str, bytes or
None), and it must order them as Python does. A key is the bare value of a table's only id column,
or a tuple for several.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from operator import itemgetter
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from state_store.errors import ConfigurationError, show
from state_store.fields.encodings import stored_size
from state_store.fields.types import FieldType
from state_store.storage.conditions import Condition

T = TypeVar("T")
StoredKey: TypeAlias = Any
StoredRow: TypeAlias = tuple[Any, ...]
Rows: TypeAlias = list[StoredRow]
Seeker: TypeAlias = Callable[[StoredKey, int], StoredRow | None]

#: Rows to a request, where a read takes several.
PAGE = 1000
#: The limit of a scan that takes a small table whole.
EVERYTHING = 2**31 - 1
#: Not a stored column: an index works it out, as `versions.anchor(_lower, _upper)`.
ANCHOR = "_anchor"


@dataclass(frozen=True)
class Column:
    name: str
    type: FieldType
    nullable: bool = False


@dataclass(frozen=True, eq=False)
class Index:
    """An order to keep rows in.

    `only` leaves rows out: "live" keeps those with `_upper IS NULL`, "closed" those with
    `_upper > _lower`, "deleted" those with `_upper = _lower`, and "present" those whose first
    indexed column is not null. The first column of a "closed" index is `ANCHOR`.
    """

    name: str
    columns: tuple[str, ...]
    unique: bool = False
    only: Literal["live", "closed", "deleted", "present"] | None = None
    #: The fields that a user declared it on. The store's own indexes have none.
    fields: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Table:
    """Rows in the order of `primary`. The first `width` columns are the id.

    Two tables with one name are the same stored table; one may list fewer columns.
    """

    name: str
    columns: tuple[Column, ...]
    width: int
    primary: tuple[str, ...]
    indexes: tuple[Index, ...] = ()

    @cached_property
    def id(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns[: self.width])

    @cached_property
    def positions(self) -> dict[str, int]:
        """Where each column is in a stored row."""
        return {column.name: n for n, column in enumerate(self.columns)}

    @cached_property
    def versioned(self) -> bool:
        return "_upper" in self.positions

    @cached_property
    def lower(self) -> int:
        """The position of the height that wrote a row."""
        return self.positions["_lower"]

    @cached_property
    def upper(self) -> int:
        """The position of the height at which a version ends."""
        return self.positions["_upper"]

    @cached_property
    def fields(self) -> slice:
        """The part of a row that follows its id and its heights."""
        return slice(self.width + ("_lower" in self.positions) + self.versioned, None)

    @cached_property
    def key_of(self) -> Callable[[Sequence[Any]], StoredKey]:
        return itemgetter(*range(self.width))

    @cached_property
    def by_primary(self) -> Table:
        """The same table with its whole primary key as the id. Those columns must come first."""
        return Table(self.name, self.columns, len(self.primary), self.primary, self.indexes)

    def index(self, name: str) -> Index:
        return next(index for index in self.indexes if index.name == name)

    def closed_twin(self, live: Index) -> Index:
        """The index that has the closed versions of the same fields as a live one."""
        return next(it for it in self.indexes if it.only == "closed" and it.fields == live.fields)

    def size(self, rows: Iterable[StoredRow], count: int) -> int:
        """An upper bound on the bytes of the values in `count` rows."""
        size, unsized = self._sizes
        size *= count
        for n in unsized:
            size += sum([stored_size(row[n]) for row in rows if row[n]])
        return size

    @cached_property
    def _sizes(self) -> tuple[int, list[int]]:
        """The bytes of the columns that have a fixed size, and the positions of the others."""
        sizes = [column.type.size for column in self.columns]
        return sum(filter(None, sizes)), [n for n, size in enumerate(sizes) if size is None]

    def parts(self, key: StoredKey) -> tuple[Any, ...]:
        """A key as a tuple, however many columns it has."""
        return key if self.width > 1 else (key,)

    def rows(self, values: Sequence[Any]) -> Iterator[StoredRow]:
        """Cut a flat list of values into rows."""
        return zip(*[iter(values)] * len(self.columns), strict=True)


class Lookup(Struct):
    """The rows with these distinct keys, in any order, of a table whose id is its primary key.

    With a unique `index`, `table` is a view of the stored one whose id is that index's columns.
    """

    table: Table
    keys: Sequence[StoredKey]
    index: Index | None = None


class Scan(Struct):
    """Up to `limit` rows in the order of `index`, or else of the primary key.

    The leading columns of that order equal `equal` (None matches null). `first` and `last` bound
    the next column, inclusively. `after` skips, in the direction of the scan, up to and including
    the rows whose next columns equal it; it never comes with the bound that it replaces.
    `until` is its like at the other end: the scan stops before those rows. If it has several
    values, a backend may go on to the last row that has the first of them. Neither holds a null,
    and a scan may put nulls at either end.

    `where` saves sending rows that the caller would drop. A backend must apply its tests for null
    and those of `_lower` and `_upper`, and may pass over any other.

    A scan that stands in for a value means the first column of its first row. If it finds no row,
    the query that holds it finds none either.
    """

    table: Table
    limit: int
    index: Index | None = None
    equal: tuple[Any, ...] = ()
    first: Any | Scan = None
    last: Any = None
    after: tuple[Any, ...] = ()
    reverse: bool = False
    columns: tuple[str, ...] | None = None
    until: tuple[Any, ...] = ()
    where: Condition | None = None


class Seek(Struct):
    """For each distinct key, its row with the highest `_lower <= height`, in any order.

    With `forward` it is the row with the lowest `_lower > height`, cut off after `_lower`.
    """

    table: Table
    keys: Sequence[StoredKey]
    height: int | Scan
    forward: bool = False


class SeekEach(Struct):
    """A `Seek` in which each key has a height of its own. `keys` are distinct `(*id, height)`.

    A row that answers several of them may come once or several times.
    """

    table: Table
    keys: Sequence[tuple[Any, ...]]


class Closed(Struct):
    """`(*id, n)` for each key, where n counts its rows with `_lower < _upper <= height`.

    A key that `Trim` would not touch is left out, or has None for n.
    """

    table: Table
    keys: Sequence[StoredKey]
    height: int


class Insert(Struct):
    """Add rows, given as one flat list of their values.

    A row that breaks the primary key or a unique index raises `DuplicateError`.
    """

    table: Table
    values: list[Any]


class Upsert(Struct):
    """Add or replace rows with distinct primary keys. The column `add` is summed, not replaced."""

    table: Table
    values: list[Any]
    add: str | None = None


class Erase(Struct):
    """Delete the rows of these keys whose next primary column is in `span`, inclusively.

    Without a span all their rows go. Without keys the span is on the first primary column.
    """

    table: Table
    keys: Sequence[StoredKey] | None
    span: tuple[int, int] | None = None


class End(Struct):
    """Give each key's version that holds at `height`, if it has one, the matching upper.

    `live` promises that those versions are live, so the live index finds them.
    """

    table: Table
    keys: Sequence[StoredKey]
    uppers: Sequence[int | None]
    height: int
    live: bool


class Trim(Struct):
    """Delete the rows of these keys with `_upper <= height`."""

    table: Table
    keys: Sequence[StoredKey]
    height: int


class Create(Struct):
    """Create a table, or add to `existing` the columns and indexes that it lacks.

    An index that only `existing` has is dropped. A name that something else in the database holds
    raises `SchemaMismatchError`.
    """

    table: Table
    existing: Table | None = None


Query: TypeAlias = Lookup | Scan | Seek | SeekEach | Closed
Write: TypeAlias = Insert | Upsert | Erase | End | Trim | Create


class Snapshot(Struct):
    """The head (None if its revision was already known) and the rows of each query."""

    revision: int
    head: str | None
    results: list[list[StoredRow]]


class Commit(Struct):
    """Replace the head at revision `expected` (None: there is no store yet), and write in order."""

    expected: int | None
    revision: int
    head: str
    writes: list[Write]


class DuplicateError(Exception):
    """A commit broke a unique index of the named table, and so changed nothing."""

    def __init__(self, table: str) -> None:
        super().__init__(table)
        self.table = table


@dataclass(frozen=True, kw_only=True)
class BatchBounds:
    """How much a stream of blocks puts in one commit. The defaults suit a local database."""

    statements: int = 1000
    bytes: int = 64 * 2**20
    rows_per_statement: int = 256

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if type(value) is not int or value < 1:
                raise ConfigurationError(f"batch {name} must be above 0, not {show(value)}")

    @property
    def rows(self) -> int:
        return self.statements * self.rows_per_statement


class Storage(Protocol):
    """One namespace of one database. Any thread may call it; driver errors are `BackendError`."""

    name: str
    durable: bool
    #: Reads never wait for a network or a lock, so small ones may run on an event loop.
    local: bool
    batch: BatchBounds

    def read(self, known: int | None, queries: Sequence[Query]) -> Snapshot:
        """Answer from one snapshot. Raises `NotMigratedError` if there is no store."""
        ...

    def commit(self, commit: Commit) -> bool:
        """Apply all of it durably, or nothing and return False if the revision differs.

        Raises `CommitUnknownError` if it may have taken effect, and must not retry that itself.
        """
        ...

    def exclusive(self) -> AbstractContextManager[object]:
        """Hold off other writers, where the engine can, until this thread commits or leaves.

        It only saves retries: the revision guards each commit either way.
        """
        ...

    def drop(self, tables: Sequence[Table]) -> None:
        """Remove these tables and the head."""
        ...

    def close(self) -> None: ...

    def seeker(self, table: Table) -> Seeker | None:
        """An optional shortcut for a `Seek` of one key.

        It returns the head's revision, the row's `_upper` (0 if there is no row) and the values
        after it; or None, to send the caller to `read`.
        """
        return None

    def size(self) -> int | None:
        """The bytes that the database takes, if the backend knows."""
        return None

    def namespaces(self) -> list[str | None]:
        """The namespaces that hold a store in this database, if the backend can tell."""
        return []


def pages(read: Callable[[Scan], list[StoredRow]], scan: Scan) -> Iterator[list[StoredRow]]:
    """The pages of a scan, each picking up after the last row of the one before."""
    order = (scan.index.columns if scan.index else scan.table.primary)[len(scan.equal) :]
    names = scan.columns or [column.name for column in scan.table.columns]
    while True:
        rows = read(scan)
        if rows:
            yield rows
        if len(rows) < scan.limit or not order:
            return
        after = tuple(rows[-1][names.index(name)] for name in order)
        scan = replace(scan, after=after, **{"last" if scan.reverse else "first": None})


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Items in lists of up to `size`."""
    items = iter(items)
    while chunk := list(islice(items, size)):
        yield chunk
