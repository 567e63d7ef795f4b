"""Queries and writes as SQL. SQLAlchemy compiles each shape once; after that it is only data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import sqlalchemy as sa
from msgspec import Struct

from state_store.fields.types import INT
from state_store.sql import ddl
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
    StoredKey,
    Table,
    Trim,
    Upsert,
    Write,
)

#: Where a driver puts a statement's rows, as `VALUES (?, ?), (?, ?)` or its like.
ROWS = "<rows>"
_ARG: sa.ColumnElement[Any] = sa.literal_column("?")
#: How many compiled shapes a namespace keeps.
_KEPT = 4096
_UPPER = Column("_upper", INT, nullable=True)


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


def _shape(scan: Scan, args: list[Any]) -> Shape:
    """A scan's shape. Its values go to `args`, in the order of their placeholders."""
    nulls = tuple([value is None for value in scan.equal])
    args += [value for value in scan.equal if value is not None]
    first = _value(scan.first, args)
    last = _value(scan.last, args) is True
    args += scan.after
    args.append(scan.limit)
    return Shape(
        scan.table, scan.index, nulls, first, last, len(scan.after), scan.reverse, scan.columns
    )


def _value(value: Any, args: list[Any]) -> bool | Shape:
    if type(value) is Scan:
        return _shape(value, args)
    if value is not None:
        args.append(value)
    return value is not None


def _flat(table: Table, keys: Sequence[StoredKey]) -> Sequence[Any]:
    return keys if table.width == 1 else list(chain.from_iterable(keys))


def _rows(width: int) -> sa.TextualSelect:
    columns: list[sa.ColumnClause[Any]] = [sa.column(f"column{n + 1}") for n in range(width)]
    return sa.text(ROWS).columns(*columns)


def given_rows(width: int) -> sa.Subquery:
    """A statement's `ROWS`, as a subquery to join."""
    return _rows(width).subquery("given")


class Statements:
    """The SQL of one namespace."""

    def __init__(self, dialect: Dialect, namespace: str | None) -> None:
        self.dialect = dialect
        self.namespace = namespace
        self.described: Callable[[Table], sa.Table] = lru_cache(_KEPT)(
            lambda table: ddl.describe(dialect, namespace, table)
        )
        self._sql: Callable[..., str] = lru_cache(_KEPT)(
            lambda build, *shape: dialect.text(build(*shape))
        )

    @classmethod
    @lru_cache(maxsize=32)
    def shared(cls, dialect: Dialect, namespace: str | None) -> Statements:
        """One for all the handles of a process, so that connecting again compiles nothing."""
        return cls(dialect, namespace)

    def read_head(self, known: int | None) -> Statement:
        return Statement(self._sql(self._read_head), (known or 0,))

    def guard(self, expected: int, revision: int, head: str) -> Statement:
        """Replaces the head. It changes no row if the revision is not the expected one."""
        return Statement(self._sql(self._guard), (revision, head, expected))

    def point(self, table: Table) -> str:
        """The statement of `Storage.seeker`. Its arguments are a key's values and a height."""
        return self._sql(self._point, table)

    def query(self, query: Query) -> Statement:
        table = query.table
        args: list[Any] = []
        if isinstance(query, Scan):
            return Statement(self._sql(self._scan, _shape(query, args)), args)
        if isinstance(query, Seek):
            sql = self._sql(self._seek, table, _value(query.height, args), query.forward)
        elif isinstance(query, Lookup):
            sql = self._sql(self._lookup, table)
        elif isinstance(query, Closed):
            sql, args = self._sql(self._closed, table), [query.height] * 2
        return Statement(sql, args, table.columns[: table.width], _flat(table, query.keys))

    def write(self, write: Write) -> list[Statement]:
        table = write.table
        id = table.columns[: table.width]
        match write:
            case Insert(_, values):
                return [Statement(self._sql(self._insert, table), (), table.columns, values)]
            case Upsert(_, values, add):
                sql = self._sql(self._upsert, table, add)
                return [Statement(sql, (), table.columns, values)]
            case End(_, keys, uppers, height, live):
                parts = [keys] if table.width == 1 else zip(*keys, strict=True)
                rows = list(chain.from_iterable(zip(*parts, uppers, strict=True)))
                sql = self._sql(self._end, table, live)
                return [Statement(sql, () if live else (height, height), (*id, _UPPER), rows)]
            case Erase(_, None, span):
                return [Statement(self._sql(self._erase, table, False, True), span or ())]
            case Erase(_, keys, span):
                sql = self._sql(self._erase, table, True, span is not None)
                return [Statement(sql, span or (), id, _flat(table, keys or ()))]
            case Trim(_, keys, height):
                sql = self._sql(self._trim, table)
                return [Statement(sql, (height, height), id, _flat(table, keys))]
            case Create(_, existing):
                return list(
                    map(Statement, ddl.create(self.dialect, self.namespace, table, existing))
                )

    def _read_head(self) -> sa.Select[Any, Any]:
        head = self.described(ddl.HEAD).c
        return sa.select(head.revision, sa.case((head.revision != _ARG, head.head)))

    def _guard(self) -> sa.Update:
        head = self.described(ddl.HEAD)
        return sa.update(head).values(revision=_ARG, head=_ARG).where(head.c.revision == _ARG)

    def _point(self, table: Table) -> sa.Select[Any]:
        head, rows = self.described(ddl.HEAD), self.described(table)
        match = sa.and_(*(rows.c[name] == _ARG for name in table.id), rows.c["_lower"] <= _ARG)
        absent = rows.c["_lower"].is_(None), sa.literal_column("0", sa.Integer)
        upper = sa.case(absent, else_=rows.c["_upper"])
        return (
            sa.select(head.c.revision, upper.label("u"), *list(rows.c)[table.width + 2 :])
            .select_from(head.outerjoin(rows, match))
            .where(head.c.id == sa.literal_column("0"))
            .order_by(rows.c["_lower"].desc())
            .suffix_with("LIMIT 1")
        )

    def _scan(self, shape: Shape) -> sa.Select[Any]:
        table, index = shape.table, shape.index
        rows = self.described(table)
        order = ddl.order(self.dialect, rows, index) if index else list(rows.primary_key)
        rest = order[len(shape.nulls) :]
        conditions = [
            column.is_(None) if null else column == _ARG
            for column, null in zip(order, shape.nulls, strict=False)
        ]
        if shape.first:
            conditions.append(rest[0] >= self._operand(shape.first))
        if shape.last:
            conditions.append(rest[0] <= _ARG)
        if shape.after:
            ours, theirs = sa.tuple_(*rest[: shape.after]), sa.tuple_(*[_ARG] * shape.after)
            conditions.append(ours < theirs if shape.reverse else ours > theirs)
        select = sa.select(*(rows.c[name] for name in shape.columns or rows.c.keys()))
        if index:
            select = select.with_hint(rows, self._hint(table, index), "sqlite")
            if (kept := ddl.condition(rows, index)) is not None:
                conditions.append(kept)
        ordering = [column.desc() if shape.reverse else column for column in rest]
        return select.where(*conditions).order_by(*ordering).suffix_with("LIMIT ?")

    def _operand(self, value: bool | Shape) -> sa.ColumnElement[Any]:
        return (
            self._scan(value).correlate(None).scalar_subquery()
            if isinstance(value, Shape)
            else _ARG
        )

    def _hint(self, table: Table, index: Index) -> str:
        return f'INDEXED BY "{stored_name(self.namespace, table.name, index.name)}"'

    def _same_key(
        self, table: Table, rows: sa.FromClause, given: sa.FromClause
    ) -> sa.ColumnElement[bool]:
        return sa.and_(*(rows.c[name] == given.c[n] for n, name in enumerate(table.id)))

    def _among(self, table: Table) -> sa.ColumnElement[bool]:
        """Whether a row has one of the given keys."""
        rows = self.described(table)
        # Up to 3.45, SQLite takes the first column's type for that of them all, and so does not
        # seek past an integer to a column of another type. A leading constant has no type.
        constant = [sa.literal_column("0", sa.Integer)] if table.width > 1 else []
        return sa.tuple_(*constant, *(rows.c[name] for name in table.id)).in_(
            sa.select(*constant, given_rows(table.width))
        )

    def _nearest(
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
            select.where(self._same_key(table, near, given), side)
            .correlate(given)
            .scalar_subquery()
        )

    def _lookup(self, table: Table) -> sa.Select[Any]:
        rows, given = self.described(table), given_rows(table.width)
        return sa.select(rows).select_from(given.join(rows, self._same_key(table, rows, given)))

    def _seek(self, table: Table, height: bool | Shape, forward: bool) -> sa.Select[Any]:
        rows, given = self.described(table), given_rows(table.width)
        nearest = self._nearest(table, given, self._operand(height), forward)
        match = sa.and_(self._same_key(table, rows, given), rows.c["_lower"] == nearest)
        columns = list(rows.c)[: table.width + 1] if forward else rows.c
        return sa.select(*columns).select_from(given.join(rows, match))

    def _ended(self, table: Table) -> sa.ColumnElement[bool]:
        rows = self.described(table)
        return sa.and_(rows.c["_lower"] <= _ARG, rows.c["_upper"] <= _ARG)

    def _closed(self, table: Table) -> sa.Select[Any]:
        # A subquery for each key, because SQLite sorts to group by several columns.
        rows, given = self.described(table), _rows(table.width).cte("given")
        one, zero = (sa.literal_column(digit, sa.Integer) for digit in "10")
        versions = sa.func.sum(sa.case((rows.c["_lower"] < rows.c["_upper"], one), else_=zero))
        count = sa.select(versions).where(self._same_key(table, rows, given), self._ended(table))
        return sa.select(given, count.scalar_subquery())

    def _trim(self, table: Table) -> sa.Delete:
        return sa.delete(self.described(table)).where(self._among(table), self._ended(table))

    def _insert(self, table: Table) -> sa.Insert:
        rows = self.described(table)
        return sa.insert(rows).from_select(list(rows.c), sa.text(ROWS).columns(*rows.c))

    def _upsert(self, table: Table, add: str | None) -> sa.Insert:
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

    def _erase(self, table: Table, keyed: bool, spanned: bool) -> sa.Delete:
        rows = self.described(table)
        delete = sa.delete(rows).where(self._among(table)) if keyed else sa.delete(rows)
        if spanned:
            delete = delete.where(rows.c[table.primary[table.width * keyed]].between(_ARG, _ARG))
        return delete

    def _end(self, table: Table, live: bool) -> sa.UpdateBase:
        """An update, spelled as an insert in which each row collides with the version to end.

        From 3.46, SQLite may answer `UPDATE ... FROM` by scanning the table. Here it has no join to
        reorder. A key without such a version gets a null `_lower`, and `OR IGNORE` passes over it.
        """
        rows, given = self.described(table), _rows(table.width + 1).cte("given", nesting=True)
        held = rows.alias("held")
        lower, upper = held.c["_lower"], held.c["_upper"]
        version = sa.select(lower).where(self._same_key(table, held, given)).correlate(given)
        if live:
            hint = self._hint(table, table.index("_live"))
            version = version.where(upper.is_(None)).with_hint(held, hint)
        else:
            nearest = self._nearest(table, given, _ARG)
            version = version.where(lower == nearest, sa.or_(upper.is_(None), upper > _ARG))
        *key, new_upper = given.c
        # Without a WHERE, SQLite would read ON CONFLICT as the start of a join's condition.
        ends = sa.select(*key, version.scalar_subquery(), new_upper).where(sa.true())
        insert = self.dialect.insert(rows).prefix_with("OR IGNORE")
        insert = insert.from_select([*table.primary, "_upper"], ends)
        upsert: sa.Insert = insert.on_conflict_do_update(
            index_elements=list(rows.primary_key), set_={"_upper": insert.excluded["_upper"]}
        )
        return upsert
