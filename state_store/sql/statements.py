"""Queries and writes as SQL. Each is compiled once, and later calls only supply its values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import sqlalchemy as sa
from msgspec import Struct

from state_store.sql import conditions, ddl, versions
from state_store.sql.conditions import ARG as ARG
from state_store.sql.dialect import Dialect, stored_name
from state_store.storage import (
    Closed,
    Column,
    Create,
    End,
    Erase,
    Index,
    Insert,
    Lookup,
    Query,
    Scan,
    Seek,
    SeekEach,
    StoredKey,
    Table,
    Trim,
    Upsert,
    Write,
)
from state_store.storage.conditions import all_of, is_null, terms
from state_store.storage.layout import LOWER, UPPER

#: Where a driver puts a statement's rows, as `VALUES (?, ?), (?, ?)` or its like.
ROWS = "<rows>"
ZERO, ONE = (sa.literal_column(digit, sa.Integer) for digit in "01")
#: How long a driver waits for the reply to a `Building`.
BUILD_SECONDS = 24 * 3600.0
#: How many compiled statements are cached for a namespace.
_KEPT = 4096


class Statement(Struct, gc=False):
    """SQL whose placeholders are all `?`, with their values.

    If there are `columns`, the SQL holds `ROWS`, ahead of any `?`. It stands for a relation with
    the columns `column1`, `column2` and so on, whose values `rows` lists end to end. A driver may
    cut those rows into several statements.
    """

    sql: str
    args: Sequence[Any] = ()
    columns: Sequence[Column] = ()
    rows: Sequence[Any] = ()


class Building(Statement, gc=False):
    """Builds an index over stored rows. It may take `BUILD_SECONDS`, whatever the timeout."""


class Shape(Struct, frozen=True):
    """A scan without its values."""

    table: Table
    index: Index | None
    nulls: tuple[bool, ...]
    first: bool | Shape
    last: bool
    after: int
    reverse: bool
    columns: tuple[str, ...] | None
    until: int
    where: conditions.Where | None


def _shape(scan: Scan, args: list[Any]) -> Shape:
    """A scan's shape. Its values go to `args`, in the order of their placeholders."""
    nulls = tuple([value is None for value in scan.equal])
    args += [value for value in scan.equal if value is not None]
    first = _value(scan.first, args)
    last = _value(scan.last, args) is True
    args += scan.after + scan.until
    where = None
    if condition := scan.where:
        if first or last or scan.after or scan.until:
            # A bound leaves nulls out anyway, and SQLite might seek to this test in its place.
            implied = is_null(remaining_order(scan)[0], negated=True)
            condition = all_of(it for it in terms(condition) if it != implied)
        where = conditions.shape(conditions.testable(condition), args)
    args.append(scan.limit)
    after, until = len(scan.after), len(scan.until)
    return Shape(
        scan.table, scan.index, nulls, first, last, after, scan.reverse, scan.columns, until, where
    )


def _value(value: Any, args: list[Any]) -> bool | Shape:
    if type(value) is Scan:
        return _shape(value, args)
    if value is not None:
        args.append(value)
    return value is not None


def _flat(table: Table, keys: Sequence[StoredKey]) -> Sequence[Any]:
    return keys if table.width == 1 else list(chain.from_iterable(keys))


def remaining_order(scan: Scan) -> tuple[str, ...]:
    """The columns that sort a scan's rows, after those that `equal` fixes."""
    return (scan.index.columns if scan.index else scan.table.primary)[len(scan.equal) :]


def count_versions(rows: sa.FromClause) -> sa.ColumnElement[Any]:
    """The number of rows that are not deletes, or null if there are no rows at all."""
    return sa.func.sum(sa.case((versions.is_delete(rows), ZERO), else_=ONE))


def _rows(width: int) -> sa.TextualSelect:
    columns: list[sa.ColumnClause[Any]] = [sa.column(f"column{n + 1}") for n in range(width)]
    return sa.text(ROWS).columns(*columns)


def given_rows(width: int) -> sa.Subquery:
    """A statement's `ROWS`, as a subquery to join."""
    return _rows(width).subquery("given")


class Statements:
    """The SQL of one namespace, as SQLite takes it.

    Each `build_` method gives the statement for the query or write of that name. A backend whose
    engine needs other SQL overrides it, and keeps the order of its placeholders.
    """

    def __init__(self, dialect: Dialect, namespace: str | None) -> None:
        self.dialect = dialect
        self.namespace = namespace
        self.described: Callable[[Table], sa.Table] = lru_cache(_KEPT)(
            lambda table: ddl.describe(dialect, namespace, table)
        )
        #: `sql(build, *shape)` is the cached text of `build(*shape)`.
        self.sql: Callable[..., str] = lru_cache(_KEPT)(
            lambda build, *shape: dialect.text(build(*shape))
        )

    @classmethod
    @lru_cache(maxsize=32)
    def shared(cls, dialect: Dialect, namespace: str | None) -> Statements:
        """An instance that all handles share, so that connecting again compiles nothing."""
        return cls(dialect, namespace)

    def read_head(self, known: int | None) -> Statement:
        """Selects the revision, and the head unless that revision is the known one."""
        return Statement(self.sql(self.build_read_head), (known or 0,))

    def replace_head(self, expected: int, revision: int, head: str) -> Statement:
        """Replaces the head. It changes no row if the revision is not the expected one."""
        return Statement(self.sql(self.build_replace_head), (revision, head, expected))

    def point(self, table: Table) -> str:
        """The statement of `Storage.seeker`. Its arguments are a key's values and a height."""
        return self.sql(self.build_point, table)

    def query(self, query: Query) -> Statement:
        table = query.table
        args: list[Any] = []
        if isinstance(query, Scan):
            return Statement(self.sql(self.build_scan, _shape(query, args)), args)
        if isinstance(query, SeekEach):
            given, values = (*table.columns[: table.width], LOWER), chain.from_iterable(query.keys)
            return Statement(self.sql(self.build_seek_each, table), (), given, list(values))
        if isinstance(query, Seek):
            sql = self.sql(self.build_seek, table, _value(query.height, args), query.forward)
        elif isinstance(query, Lookup):
            sql = self.sql(self.build_lookup, table)
        elif isinstance(query, Closed):
            sql, args = self.sql(self.build_closed, table), [query.height] * 2
        return Statement(sql, args, table.columns[: table.width], _flat(table, query.keys))

    def write(self, write: Write) -> list[Statement]:
        table = write.table
        id = table.columns[: table.width]
        match write:
            case Insert(_, values):
                return [Statement(self.sql(self.build_insert, table), (), table.columns, values)]
            case Upsert(_, values, add):
                sql = self.sql(self.build_upsert, table, add)
                return [Statement(sql, (), table.columns, values)]
            case End(_, keys, uppers, height, live):
                parts = [keys] if table.width == 1 else zip(*keys, strict=True)
                rows = list(chain.from_iterable(zip(*parts, uppers, strict=True)))
                sql = self.sql(self.build_end, table, live)
                return [Statement(sql, () if live else (height, height), (*id, UPPER), rows)]
            case Erase(_, None, span):
                return [Statement(self.sql(self.build_erase, table, False, True), span or ())]
            case Erase(_, keys, span):
                sql = self.sql(self.build_erase, table, True, span is not None)
                return [Statement(sql, span or (), id, _flat(table, keys or ()))]
            case Trim(_, keys, height):
                sql = self.sql(self.build_trim, table)
                return [Statement(sql, (height, height), id, _flat(table, keys))]
            case Create(_, existing):
                return [
                    (Building if existing and sql.startswith("CREATE") else Statement)(sql)
                    for sql in ddl.create(self.dialect, self.namespace, table, existing)
                ]

    def build_read_head(self) -> sa.Select[Any, Any]:
        head = self.described(ddl.HEAD).c
        return sa.select(head.revision, sa.case((head.revision != ARG, head.head)))

    def build_replace_head(self) -> sa.Update:
        head = self.described(ddl.HEAD)
        return sa.update(head).values(revision=ARG, head=ARG).where(head.c.revision == ARG)

    def build_point(self, table: Table) -> sa.Select[Any]:
        head, rows = self.described(ddl.HEAD), self.described(table)
        match = sa.and_(*(rows.c[name] == ARG for name in table.id), rows.c["_lower"] <= ARG)
        absent = rows.c["_lower"].is_(None), ZERO
        upper = sa.case(absent, else_=rows.c["_upper"])
        return (
            sa.select(head.c.revision, upper.label("u"), *list(rows.c)[table.fields])
            .select_from(head.outerjoin(rows, match))
            .where(head.c.id == ZERO)
            .order_by(rows.c["_lower"].desc())
            .suffix_with("LIMIT 1")
        )

    def build_scan(self, shape: Shape) -> sa.Select[Any]:
        table, index = shape.table, shape.index
        rows = self.described(table)
        order = ddl.order(self.dialect, rows, index) if index else list(rows.primary_key)
        rest = order[len(shape.nulls) :]
        fixed = list(zip(order, shape.nulls, strict=False))
        tests = [column.is_(None) if null else column == ARG for column, null in fixed]
        if shape.first:
            tests.append(rest[0] >= self.operand(shape.first))
        if shape.last:
            tests.append(rest[0] <= ARG)
        for count, below in (shape.after, shape.reverse), (shape.until, not shape.reverse):
            if count:
                ours, theirs = sa.tuple_(*rest[:count]), sa.tuple_(*[ARG] * count)
                tests.append(ours < theirs if below else ours > theirs)
        if shape.where:
            tests.append(conditions.build(shape.where, rows, self.search))
        select = sa.select(*(rows.c[name] for name in shape.columns or rows.c.keys()))
        if index:
            select = select.with_hint(rows, self.hint(table, index), "sqlite")
            if (kept := ddl.condition(rows, index)) is not None:
                tests.append(kept)
        if True in shape.nulls:  # only SQLite sees that a null is a fixed value
            rest = order[shape.nulls.index(True) :]
        ordering = [column.desc() if shape.reverse else column for column in rest]
        return select.where(*tests).order_by(*ordering).suffix_with("LIMIT ?")

    def search(self, column: sa.ColumnElement[Any], folded: bool) -> sa.ColumnElement[bool]:
        """This engine's `conditions.Search`."""
        if not folded:
            return sa.func.instr(column, ARG) > ZERO
        # SQL folds only ASCII as Python does, so any other text passes.
        other = sa.func.length(column) != sa.func.length(sa.cast(column, sa.BLOB))
        return sa.or_(sa.func.instr(sa.func.lower(column), ARG) > ZERO, other)

    def operand(self, value: bool | Shape) -> sa.ColumnElement[Any]:
        """A placeholder, or the subquery of a scan that stands in for a value."""
        return (
            self.build_scan(value).correlate(None).scalar_subquery()
            if isinstance(value, Shape)
            else ARG
        )

    def hint(self, table: Table, index: Index) -> str:
        """The clause that makes SQLite use this index."""
        return f'INDEXED BY "{stored_name(self.namespace, table.name, index.name)}"'

    def same_key(
        self, table: Table, rows: sa.FromClause, given: sa.FromClause
    ) -> sa.ColumnElement[bool]:
        """The condition that joins a table's rows to the given keys."""
        return sa.and_(*(rows.c[name] == given.c[n] for n, name in enumerate(table.id)))

    def _among(self, table: Table) -> sa.ColumnElement[bool]:
        """Whether a row has one of the given keys."""
        rows = self.described(table)
        # Up to 3.45, SQLite takes the first column's type for that of them all, and so does not
        # seek past an integer to a column of another type. A leading constant has no type.
        constant = [ZERO] if table.width > 1 else []
        return sa.tuple_(*constant, *(rows.c[name] for name in table.id)).in_(
            sa.select(*constant, given_rows(table.width))
        )

    def nearest(
        self,
        table: Table,
        given: sa.FromClause,
        height: sa.ColumnElement[Any],
        forward: bool = False,
    ) -> sa.ColumnElement[Any]:
        """The `_lower` next to a height for each given key: one seek, however long its history."""
        near = self.described(table).alias("near")
        lower = near.c["_lower"]
        select = sa.select(sa.func.min(lower) if forward else sa.func.max(lower))
        side = lower > height if forward else lower <= height
        return (
            select.where(self.same_key(table, near, given), side).correlate(given).scalar_subquery()
        )

    def only_ending(
        self,
        table: Table,
        select: sa.Select[Any],
        rows: sa.FromClause,
        given: sa.FromClause,
        live: bool,
    ) -> sa.Select[Any]:
        """Narrow a select of the given keys' rows to the versions that an `End` changes."""
        if live:
            hint = self.hint(table, table.index("_live"))
            return select.where(versions.is_live(rows)).with_hint(rows, hint)
        nearest = self.nearest(table, given, ARG)
        return select.where(rows.c["_lower"] == nearest, versions.holds(rows, ARG))

    def build_lookup(self, table: Table) -> sa.Select[Any]:
        rows, given = self.described(table), given_rows(table.width)
        return sa.select(rows).select_from(given.join(rows, self.same_key(table, rows, given)))

    def build_seek(self, table: Table, height: bool | Shape, forward: bool) -> sa.Select[Any]:
        rows, given = self.described(table), given_rows(table.width)
        nearest = self.nearest(table, given, self.operand(height), forward)
        match = sa.and_(self.same_key(table, rows, given), rows.c["_lower"] == nearest)
        columns = list(rows.c)[: table.lower + 1] if forward else rows.c
        return sa.select(*columns).select_from(given.join(rows, match))

    def build_seek_each(self, table: Table) -> sa.Select[Any]:
        rows, given = self.described(table), given_rows(table.width + 1)
        nearest = self.nearest(table, given, given.c[table.width])
        match = sa.and_(self.same_key(table, rows, given), rows.c["_lower"] == nearest)
        return sa.select(rows).select_from(given.join(rows, match))

    def build_closed(self, table: Table) -> sa.Select[Any]:
        # Each key gets a subquery, because SQLite would sort for a GROUP BY of several columns.
        rows, given = self.described(table), _rows(table.width).cte("given")
        count = sa.select(count_versions(rows))
        count = count.where(self.same_key(table, rows, given), versions.ended(rows, ARG))
        return sa.select(given, count.scalar_subquery())

    def build_trim(self, table: Table) -> sa.Delete:
        rows = self.described(table)
        return sa.delete(rows).where(self._among(table), versions.ended(rows, ARG))

    def build_insert(self, table: Table) -> sa.Insert:
        rows = self.described(table)
        return sa.insert(rows).from_select(list(rows.c), sa.text(ROWS).columns(*rows.c))

    def build_upsert(self, table: Table, add: str | None) -> sa.Insert:
        rows = self.described(table)
        insert = self.dialect.insert(rows).from_select(list(rows.c), sa.text(ROWS).columns(*rows.c))
        fields = {
            name: new + rows.c[name] if name == add else new
            for name, new in insert.excluded.items()
            if name not in table.primary
        }
        primary = [rows.c[name] for name in table.primary]
        upsert: sa.Insert = (
            insert.on_conflict_do_update(index_elements=primary, set_=fields)
            if fields
            else insert.on_conflict_do_nothing(index_elements=primary)
        )
        return upsert

    def build_erase(self, table: Table, keyed: bool, spanned: bool) -> sa.Delete:
        rows = self.described(table)
        delete = sa.delete(rows).where(self._among(table)) if keyed else sa.delete(rows)
        if spanned:
            delete = delete.where(rows.c[table.primary[table.width * keyed]].between(ARG, ARG))
        return delete

    def build_end(self, table: Table, live: bool) -> sa.UpdateBase:
        """An update, spelled as an insert in which each row collides with the version to end.

        From 3.46, SQLite may answer `UPDATE ... FROM` by scanning the table. Here it has no join to
        reorder. A key without such a version gets a null `_lower`, and `OR IGNORE` passes over it.
        """
        rows, given = self.described(table), _rows(table.width + 1).cte("given", nesting=True)
        held = rows.alias("held")
        version = sa.select(held.c["_lower"]).where(self.same_key(table, held, given))
        version = self.only_ending(table, version.correlate(given), held, given, live)
        *key, new_upper = given.c
        # Without a WHERE, SQLite would read ON CONFLICT as the start of a join's condition.
        ends = sa.select(*key, version.scalar_subquery(), new_upper).where(sa.true())
        insert = self.dialect.insert(rows).prefix_with("OR IGNORE")
        insert = insert.from_select([*table.primary, "_upper"], ends)
        upsert: sa.Insert = insert.on_conflict_do_update(
            index_elements=list(rows.primary_key), set_={"_upper": insert.excluded["_upper"]}
        )
        return upsert
