"""The few statements that differ from a local file's.

Turso's planner reads a whole table for a comparison of rows, `(a, b) > (?, ?)` or `(a, b) IN`,
and for an `UPDATE ... FROM` on several columns. These say the same in ways that it seeks.
"""

from __future__ import annotations

import math
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from state_store.sql import ddl, versions
from state_store.sql.statements import ARG, Statement, Statements, given_rows, remaining_order
from state_store.storage import Query, Scan, Table
from state_store.storage.conditions import is_null, terms

#: A field may be called `rowid`, but none starts with an underscore.
ROWID = "_rowid_"
_LOWEST = {int: -(2**63), bool: False, float: -math.inf, str: "", bytes: b""}


def stale(message: str) -> bool:
    """Whether an error comes from `replace_head` finding another revision."""
    return "NOT NULL constraint failed" in message and "__head.revision" in message


class LibsqlStatements(Statements):
    """Runs on every libSQL server, and on tables that the local backend made."""

    def replace_head(self, expected: int, revision: int, head: str) -> Statement:
        """A batch stops only at an error, so this one writes a forbidden null if it is stale."""
        return Statement(self.sql(self.build_replace_head), (expected, revision, head))

    def query(self, query: Query) -> Statement:
        if isinstance(query, Scan) and len(query.until) > 1:
            end = {"first" if query.reverse else "last": query.until[0]}
            query = replace(query, until=(), **end)
        if isinstance(query, Scan) and len(query.after) > 1:
            return self._resume(query)
        if isinstance(query, Scan) and query.where:
            query = _past_nulls(query)
        return super().query(query)

    def build_replace_head(self) -> sa.Update:
        head = self.described(ddl.HEAD)
        revision = sa.case((head.c.revision == ARG, ARG))
        return sa.update(head).values(revision=revision, head=ARG)

    def _resume(self, scan: Scan) -> Statement:
        """The rows after (a, b) are those with that a and a later b, and those with a later a."""
        order = remaining_order(scan)
        wanted = scan.columns or tuple(column.name for column in scan.table.columns)
        columns = tuple(dict.fromkeys(wanted + order))
        parts, args = [], list[Any]()
        for n, value in enumerate(scan.after):
            part = replace(scan, equal=scan.equal + scan.after[:n], after=(value,), columns=columns)
            statement = self.query(replace(part, first=None, last=None, until=()) if n else part)
            parts.append(f"SELECT * FROM ({statement.sql})")
            args += statement.args
        # Only the first part stops at the bound where the scan ends, so the whole repeats it.
        where, bound = (
            "",
            scan.until[0] if scan.until else scan.first if scan.reverse else scan.last,
        )
        if bound is not None:
            far = self.query(bound) if isinstance(bound, Scan) else Statement("?", [bound])
            sign = (">" if scan.reverse else "<") + ("" if scan.until else "=")
            where = f' WHERE "{order[0]}" {sign} ({far.sql})'
            args += far.args
        names = ", ".join(f'"{name}"' for name in wanted)
        ordering = ", ".join(f'"{name}"{" DESC" * scan.reverse}' for name in order)
        source = " UNION ALL ".join(parts)
        sql = f"SELECT {names} FROM ({source}){where} ORDER BY {ordering} LIMIT ?"
        return Statement(sql, [*args, scan.limit])


class RowidStatements(LibsqlStatements):
    """Finds the rows to change with a join in a fixed order, and changes them by rowid."""

    def build_trim(self, table: Table) -> sa.Delete:
        return self._delete(table, versions.ended(self.described(table), ARG))

    def build_erase(self, table: Table, keyed: bool, spanned: bool) -> sa.Delete:
        if not keyed:
            return super().build_erase(table, keyed, spanned)
        if not spanned:
            return self._delete(table)
        height = self.described(table).c[table.primary[table.width]]
        return self._delete(table, height >= ARG, height <= ARG)

    def build_end(self, table: Table, live: bool) -> sa.Update:
        rows, given = self.described(table), given_rows(table.width + 1)
        found = self._found(table, given).add_columns(given.c[table.width].label("upper"))
        found = self.only_ending(table, found, rows, given, live)
        # DISTINCT stops SQLite merging the two joins, which makes it scan the table for each key.
        ending = found.distinct().subquery("ending")
        return sa.update(rows).values(_upper=ending.c.upper).where(_rowid(rows) == ending.c.id)

    def _delete(self, table: Table, *conditions: sa.ColumnElement[bool]) -> sa.Delete:
        rows = self.described(table)
        found = self._found(table, given_rows(table.width)).where(*conditions)
        return sa.delete(rows).where(_rowid(rows).in_(found))

    def _found(self, table: Table, given: sa.Subquery) -> sa.Select[Any]:
        rows = self.described(table)
        joined = given.join(rows, self.same_key(table, rows, given))
        return sa.select(_rowid(rows).label("id")).select_from(joined).correlate(None)


def _past_nulls(scan: Scan) -> Scan:
    """Turso reads the nulls that `IS NOT NULL` leaves out, but seeks past them to a bound."""
    column = next(iter(remaining_order(scan)), "")
    bounded = scan.first is not None or (scan.until if scan.reverse else scan.after)
    if bounded or not (scan.where and is_null(column, negated=True) in terms(scan.where)):
        return scan
    table = scan.table
    return replace(scan, first=_LOWEST[table.columns[table.positions[column]].type.stored])


def _rowid(rows: sa.Table) -> sa.ColumnElement[Any]:
    return sa.literal_column(f'"{rows.name}".{ROWID}')
