"""The statements that PostgreSQL needs spelled its own way.

It takes no hints, and its statistics can be wrong. So each statement asks for an order that only
the right index has, `PLANNER` rules out sorting, and rows to change are named by their address.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace
from sqlalchemy.sql.selectable import NamedFromClause

from state_store.sql import ddl, versions
from state_store.sql.conditions import testable
from state_store.sql.statements import (
    ARG,
    ZERO,
    Shape,
    Statement,
    Statements,
    count_versions,
    given_rows,
    remaining_order,
)
from state_store.storage import ANCHOR, Closed, Column, End, Insert, Query, Scan, Seek, Table, Write
from state_store.storage.conditions import Comparison, rewrite
from state_store_postgres.dialect import POSTGRES

#: The settings under which each statement has one plan.
PLANNER = {
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_sort": "off",
    "enable_incremental_sort": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_material": "off",
    "enable_memoize": "off",
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
    "plan_cache_mode": "force_generic_plan",
}
#: If `replace_head` finds another revision it divides by zero, which stops the later statements.
STALE_REVISION = "22012"


class Reading(Statement, gc=False):
    """A query whose leading columns are `returns`. Any others need no conversion."""

    returns: Sequence[Column] = ()


class Loading(Statement, gc=False):
    """An insert, and the COPY that does the same."""

    copy: str = ""


class PostgresStatements(Statements):
    """In these statements `args` are already in PostgreSQL's types. The driver converts `rows`."""

    def __init__(self, namespace: str | None) -> None:
        super().__init__(POSTGRES, namespace)
        self._copy: Callable[[Table], str] = cache(self._spell_copy)

    def lock_head(self) -> Statement:
        head = self.described(ddl.HEAD).c
        lock = sa.select(head.id).where(head.id == ZERO).with_for_update()
        return Statement(self.dialect.text(lock))

    def query(self, query: Query) -> Statement:
        table = query.table
        returns: Sequence[Column] = table.columns
        if isinstance(query, Scan):
            query = _converted(query)
            if query.columns:
                returns = [_column(table, name) for name in query.columns]
        elif isinstance(query, Closed) or (isinstance(query, Seek) and query.forward):
            returns = table.columns[: table.width]
        plain = super().query(query)
        return Reading(plain.sql, plain.args, plain.columns, plain.rows, returns)

    def write(self, write: Write) -> list[Statement]:
        if isinstance(write, End):
            write = replace(write, live=False)  # nothing could hold the planner to the live index
        statements = super().write(write)
        if isinstance(write, Insert):
            copy = self._copy(write.table)
            return [Loading(it.sql, it.args, it.columns, it.rows, copy) for it in statements]
        return statements

    def _spell_copy(self, table: Table) -> str:
        rows, spell = self.described(table), self.dialect.compiler.identifier_preparer
        columns = ", ".join(map(spell.format_column, rows.c))
        return f"COPY {spell.format_table(rows)} ({columns}) FROM STDIN"

    def build_read_head(self) -> sa.Select[Any, Any]:
        return super().build_read_head().where(self.described(ddl.HEAD).c.id == ZERO)

    def build_replace_head(self) -> Any:
        id = self.described(ddl.HEAD).c.id
        changed = super().build_replace_head().where(id == ZERO).returning(id).cte("changed")
        return sa.select(sa.literal_column("1 / count(*) AS revision_stands")).select_from(changed)

    def build_lookup(self, table: Table) -> sa.Select[Any]:
        found, _, source = self._neighbours(table)
        return sa.select(*list(found.c)[:-1]).select_from(source)

    def build_seek(self, table: Table, height: bool | Shape, forward: bool) -> sa.Select[Any]:
        found, _, source = self._neighbours(table, lambda _: self.operand(height), forward=forward)
        return sa.select(*list(found.c)[: table.lower + 1 if forward else -1]).select_from(source)

    def build_seek_each(self, table: Table) -> sa.Select[Any]:
        found, _, source = self._neighbours(table, lambda given: given.c[table.width], spare=1)
        return sa.select(*list(found.c)[:-1]).select_from(source)

    def search(self, column: sa.ColumnElement[Any], folded: bool) -> sa.ColumnElement[bool]:
        text = sa.func.lower(column) if folded else column
        found = sa.func.pg_catalog.position(text, ARG) > ZERO
        other = sa.func.length(column) != sa.func.octet_length(column)
        return sa.or_(found, other) if folded else found

    def build_end(self, table: Table, live: bool) -> sa.Update:
        found, given, source = self._neighbours(table, lambda _: ARG, spare=1)
        holds = versions.holds(found, ARG)
        ending = (
            sa.select(found.c["_address"], given.c[table.width]).select_from(source).where(holds)
        )
        ends, rows = ending.subquery("ends"), self.described(table)
        return sa.update(rows).values(_upper=ends.c[1]).where(_address(rows) == ends.c[0])

    def build_closed(self, table: Table) -> sa.Select[Any]:
        rows, given = self.described(table), given_rows(table.width)
        heights = rows.c["_lower"], rows.c["_upper"]
        ended = self._of_key(table, given, versions.ended(rows, ARG), *heights)
        return sa.select(given, sa.select(count_versions(ended)).scalar_subquery())

    def build_trim(self, table: Table) -> sa.Delete:
        return self._delete_of_keys(table, versions.ended(self.described(table), ARG))

    def build_erase(self, table: Table, keyed: bool, spanned: bool) -> sa.Delete:
        rows = self.described(table)
        if keyed and table.width == len(table.primary):
            found, _, source = self._neighbours(table)
            return self._delete(table, sa.select(found.c["_address"]).select_from(source))
        column = rows.c[table.primary[table.width * keyed]]
        within = column.between(ARG, ARG) if spanned else sa.true()
        if keyed:
            return self._delete_of_keys(table, within)
        doomed = sa.select(_address(rows)).select_from(rows).where(within)
        return self._delete(table, doomed.order_by(*rows.primary_key))

    def _neighbours(
        self,
        table: Table,
        height: Callable[[sa.Subquery], sa.ColumnElement[Any]] | None = None,
        *,
        forward: bool = False,
        spare: int = 0,
    ) -> tuple[sa.FromClause, sa.Subquery, sa.Join]:
        """Find each given key's row next to a height, with its address as a last column.

        Returns the subquery of those rows, the subquery of the keys, and the join of the two.
        It steps to the neighbour in the index and checks the key afterwards. With the key as an
        equality, any index that ends in `_lower` would have the order.
        """
        near, given = self.described(table).alias("near"), given_rows(table.width + spare)
        order = [near.c[name] for name in table.id]
        place: list[sa.ColumnElement[Any]] = [given.c[n] for n in range(table.width)]
        if height is not None:
            order.append(near.c["_lower"])
            place.append(height(given))
        ours, theirs = sa.tuple_(*order), sa.tuple_(*place)
        select = sa.select(near, _address(near).label("_address"))
        if forward:
            select = select.where(ours > theirs, order[0] <= place[0]).order_by(*order)
        else:
            select = select.where(ours <= theirs, order[0] >= place[0])
            select = select.order_by(*map(sa.desc, order))
        found = select.suffix_with("LIMIT 1").correlate(given).lateral("found")
        return found, given, given.join(found, self.same_key(table, found, given))

    def _of_key(
        self,
        table: Table,
        given: sa.Subquery,
        condition: sa.ColumnElement[bool],
        *columns: sa.ColumnElement[Any],
    ) -> sa.FromClause:
        """Some of one given key's rows. An ordered subquery is never merged into a join."""
        rows = self.described(table)
        select = sa.select(*columns).where(self.same_key(table, rows, given), condition)
        return select.order_by(*rows.primary_key).correlate(given).lateral("found")

    def _delete_of_keys(self, table: Table, condition: sa.ColumnElement[bool]) -> sa.Delete:
        given, address = given_rows(table.width), _address(self.described(table))
        found = self._of_key(table, given, condition, address.label("_address"))
        return self._delete(table, sa.select(found).select_from(given.join(found, sa.true())))

    def _delete(self, table: Table, addresses: sa.Select[Any]) -> sa.Delete:
        rows = self.described(table)
        listed = sa.func.array(addresses.correlate(None).scalar_subquery())
        return sa.delete(rows).where(_address(rows) == sa.any_(listed))


def _address(rows: NamedFromClause) -> sa.ColumnElement[Any]:
    """Where a row lies. Writers hold the head's lock, so it cannot move within a statement."""
    return sa.literal_column(f'"{rows.name}".ctid')


def _column(table: Table, name: str) -> Column:
    return table.columns[table.positions[name]]


def _converted(scan: Scan) -> Scan:
    """A scan with its values as the database holds them."""
    order = scan.index.columns if scan.index else scan.table.primary
    rest = remaining_order(scan)

    def convert(name: str, value: Any) -> Any:
        if type(value) is Scan:
            return _converted(value)
        native = name != ANCHOR and POSTGRES.natives.get(_column(scan.table, name).type.name)
        return native.to_database(value) if native and value is not None else value

    def convert_comparison(it: Comparison) -> Comparison:
        if it.operator == "in":
            return replace(it, value=frozenset([convert(it.column, one) for one in it.value]))
        return replace(it, value=convert(it.column, it.value))

    return replace(
        scan,
        equal=tuple(map(convert, order, scan.equal)),
        first=None if scan.first is None else convert(rest[0], scan.first),
        last=None if scan.last is None else convert(rest[0], scan.last),
        after=tuple(map(convert, rest, scan.after)),
        until=tuple(map(convert, rest, scan.until)),
        where=scan.where and rewrite(testable(scan.where), convert_comparison),
    )
