"""An entity's rows at a past height, spelled so that the engine can use its indexes.

The same rows have several spellings, and the statement around them decides which is quickest:

- If it uses no indexed field, a plain condition on `_lower` and `_upper`.
- If it compares one, a condition that also names the anchors of the closed versions.
- If it wants the first rows in an index's order, a union of the live versions and each anchor's.

Each names every anchor that a version can ever have, so later commits change no answer.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql import operators
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.sql.visitors import iterate, replacement_traverse

from state_store.limits import MAX_HEIGHT
from state_store.query.exactness import names_in, walk
from state_store.sql import versions

_EQUALITIES = operators.eq, operators.in_op


class Height(sa.TypeDecorator[int]):
    """The type of a table's height.

    SQLAlchemy caches a statement's text by its types too, so this carries all else that the text
    depends on: the fields of the table's key and indexes, the bits of the tip, and an anchor's SQL.
    """

    impl = sa.BigInteger
    cache_ok = True

    def __init__(
        self,
        key: tuple[str, ...] = (),
        indexes: tuple[tuple[str, ...], ...] = (),
        bits: int = 0,
        anchor: str = "",
    ) -> None:
        super().__init__()
        self.key, self.indexes, self.bits, self.anchor = key, indexes, bits, anchor

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> int:
        return int(value)


class PastRows(sa.Select[Any]):
    """A select of the versions that hold at a `Height`, with the plain condition."""

    inherit_cache = True


@compiles(PastRows)
def _spell(rows: PastRows, compiler: SQLCompiler, **keywords: Any) -> str:
    # The default dialect only prints statements, or finds their tables.
    nested = compiler.stack and compiler.dialect.name != "default"
    outer = compiler.stack[-1]["selectable"] if nested else None
    better = _Use(rows, outer, compiler).spelling() if isinstance(outer, sa.Select) else None
    if better is not None:
        return compiler.process(better, **keywords)
    return str(compiler.visit_select(rows, **keywords))  # type: ignore[no-untyped-call]


class _Use:
    """Past rows, and the select that reads them."""

    def __init__(self, rows: PastRows, outer: sa.Select[Any], compiler: SQLCompiler) -> None:
        self._rows, self._outer, self._compiler = rows, outer, compiler
        binds = (it for it in walk(rows) if isinstance(it, sa.BindParameter))
        self._at, self._kind = next((it, it.type) for it in binds if isinstance(it.type, Height))
        (self._table,) = rows.get_final_froms()
        self._order = _added(outer, outer.order_by(None))
        self._limit = _added(outer, outer.limit(None))

    def spelling(self) -> sa.SelectBase | None:
        """A better spelling than the plain one, if there is any."""
        kind, live = self._kind, versions.is_live(self._table)
        anchor = sa.literal_column(kind.anchor, sa.BigInteger)
        # A version that holds here can have one anchor for each count of trailing zero bits.
        # The text must serve any height, so SQL works them out.
        near = [_number(0)] + [
            self._at.op("&")(_number(-1 << bit)).op("|")(_number(1 << bit))
            for bit in range(kind.bits)
        ]
        # Only versions that end after today's tip can have these.
        later = [_number(1 << bit) for bit in range(kind.bits, MAX_HEIGHT.bit_length())]
        closed = sa.and_(self._table.c["_upper"] > self._at, versions.is_closed(self._table))
        if self._wants_first_rows():
            tests = [*(anchor == it for it in near), anchor.in_(later)]
            parts = [live, *(closed & it for it in tests)]
            return sa.union_all(*self._first_rows([self._select(it) for it in parts]))
        nodes = walk(self._compiler.stack[0]["selectable"])
        if _compared(nodes).isdisjoint(index[0] for index in kind.indexes):
            return None
        closed &= anchor.in_(near + later)
        # Engines seek a range more readily in a union, but cannot always join one by its key, or
        # stop early in it.
        if self._is_alone() and not self._limit and self._fixed().isdisjoint(kind.key[:1]):
            return sa.union_all(self._select(live), self._select(closed))
        return self._select(live | closed)

    def _select(self, test: sa.ColumnElement[bool]) -> sa.Select[Any]:
        written = self._table.c["_lower"] <= self._at
        return sa.select(*self._rows.selected_columns).where(written, test)

    def _wants_first_rows(self) -> bool:
        """Whether there is a limit, and the index that narrows the rows most gives their order."""
        if not (self._limit and self._order):
            return False
        first, fixed, kind = self._order[0], self._fixed(), self._kind
        while isinstance(first, sa.UnaryExpression | sa.Label):
            first = first.element
        narrowed = any(index[0] in fixed for index in (kind.key, *kind.indexes))
        return any(
            self._name(first) == next((it for it in index if it not in fixed), "")
            for index in kind.indexes
            if index[0] in fixed or not narrowed
        )

    def _first_rows(self, parts: list[sa.Select[Any]]) -> list[sa.Select[Any]]:
        """The parts, cut down to the rows that the outer select could take, if that is safe."""
        outer, order = self._outer, self._order
        where: list[Any] = [] if outer.whereclause is None else [outer.whereclause]
        columns, offset = list(outer.selected_columns), _added(outer, outer.offset(None))
        # Anything more, such as a join, a group or DISTINCT, may need more rows than the limit.
        count = self._limit[0]
        bare = sa.select(*columns).where(*where).order_by(*order).limit(count)
        if not (
            all(map(self._name, columns))
            and all(self._is_plain(it) for clause in (*where, *order) for it in iterate(clause))
            and self._is_alone()
            and bare.offset(next(iter(offset), None)).compare(outer.with_only_columns(*columns))
        ):
            return parts

        def own(element: Any, **kw: Any) -> Any:
            if name := self._name(element):
                return self._table.c[name]
            return element if isinstance(element, sa.BindParameter) else None

        for skipped in offset:  # to SQLite, a negative limit is none
            more = sa.cast(count, sa.BigInteger) + sa.func.abs(skipped)
            count = sa.case((count < _number(0), count), else_=more)
        if self._compiler.dialect.name == "postgresql":
            # It takes each anchor for a few rows, and would sort them all if it saw the limit.
            count = sa.select(count).scalar_subquery()
        where, order = (
            [replacement_traverse(it, {}, own) for it in some] for some in (where, order)
        )
        return [
            sa.select(it.where(*where).order_by(*order).limit(count).subquery()) for it in parts
        ]

    def _is_plain(self, node: object) -> bool:
        """Whether a node means the same in a part, and each time that it is worked out."""
        if isinstance(node, sa.ColumnClause):
            return bool(self._name(node))
        return not isinstance(node, FunctionElement | sa.TextClause | sa.ScalarSelect) and (
            getattr(node, "__visit_name__", "") != "textual_label_reference"
        )

    def _is_alone(self) -> bool:
        sources = self._outer.get_final_froms()
        return len(sources) == 1 and not isinstance(sources[0], sa.Join)

    def _fixed(self) -> set[str | None]:
        """The columns that the outer select tests for equality."""
        where = self._outer.whereclause
        tests = () if where is None else iterate(where)
        return {
            self._name(it.left)
            for it in tests
            if isinstance(it, sa.BinaryExpression) and it.operator in _EQUALITIES
        }

    def _name(self, column: object) -> str | None:
        """A column's name, if it is one of these rows' under any alias."""
        if not isinstance(column, sa.ColumnClause):
            return None
        source: object = column.table
        while isinstance(source, sa.Alias | sa.Subquery):
            source = source.element
        return column.name if source is self._rows else None


def _added(select: sa.Select[Any], without: sa.Select[Any]) -> list[Any]:
    """The terms of a clause that SQLAlchemy has no accessor for, given the select without it."""
    children = [it for it in select.get_children() if not isinstance(it, sa.FromClause)]
    for child in without.get_children():
        if places := [n for n, it in enumerate(children) if it is child]:
            del children[places[0]]
    return children


def _compared(nodes: Iterable[Any]) -> set[str]:
    """The names of the columns that a statement may compare with something."""
    names: set[str] = set()
    for node in nodes:
        if isinstance(node, sa.TextClause):
            names |= names_in(node.text)
        elif isinstance(node, sa.BinaryExpression):
            names |= {it.name for it in (node.left, node.right) if isinstance(it, sa.ColumnClause)}
    return names


def _number(value: int) -> sa.ColumnElement[int]:
    return sa.literal_column(str(value), sa.BigInteger)
