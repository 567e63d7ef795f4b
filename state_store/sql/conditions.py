"""The part of a scan's `where` that SQL can test, as a shape with placeholders for its values."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import sqlalchemy as sa

from state_store.storage.conditions import ALWAYS, AllOf, Comparison, Condition, rewrite

#: A placeholder for one of a statement's `args`.
ARG: sa.ColumnElement[Any] = sa.literal_column("?")
#: Longer lists of values are left to the caller, as engines limit a statement's placeholders.
_MOST_VALUES = 1024
_ORDERINGS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


class _Comparison(NamedTuple):
    column: str
    operator: str
    negated: bool
    values: int
    null: bool


class _Joined(NamedTuple):
    every: bool
    parts: tuple[Where, ...]


Where: TypeAlias = _Comparison | _Joined
#: Gives SQL that holds if a column has `ARG` in it, and may hold otherwise. With the flag, letter
#: case does not count, and `ARG` is lower-case ASCII.
Search: TypeAlias = Callable[[sa.ColumnElement[Any], bool], sa.ColumnElement[bool]]


def testable(condition: Condition) -> Condition:
    """A condition that SQL can test, and that holds wherever the given one does."""
    values = 0

    def weaken(it: Comparison) -> Condition:
        nonlocal values
        if it.through:
            return ALWAYS
        if it.operator == "in" and len(it.value) > 1:
            values += len(it.value)
            return it if values <= _MOST_VALUES else ALWAYS
        if it.operator == "in" or it.operator in _ORDERINGS:
            return it
        folded = it.operator.startswith("i")
        if it.negated or not it.value or (folded and not it.value.isascii()):
            return ALWAYS
        return Comparison(it.column, "icontains" if folded else "contains", it.value)

    return rewrite(condition, weaken)


def shape(condition: Condition, args: list[Any]) -> Where:
    """The shape of a testable condition. Its values go to `args`."""
    if not isinstance(condition, Comparison):
        parts = tuple([shape(part, args) for part in condition.parts])
        return _Joined(isinstance(condition, AllOf), parts)
    values, null = [condition.value], False
    if condition.operator == "in":
        values, null = [it for it in condition.value if it is not None], None in condition.value
        # Lengths are rounded up to a power of two, so that statements get reused.
        values += values[:1] * ((1 << (len(values) - 1).bit_length()) - len(values))
    args += values
    return _Comparison(condition.column, condition.operator, condition.negated, len(values), null)


def build(where: Where, rows: sa.Table, search: Search) -> sa.ColumnElement[bool]:
    if isinstance(where, _Joined):
        parts = [build(part, rows, search) for part in where.parts]
        return sa.and_(sa.true(), *parts) if where.every else sa.or_(sa.false(), *parts)
    column = rows.c[where.column]
    test: sa.ColumnElement[bool]
    if where.operator in _ORDERINGS:
        test = _ORDERINGS[where.operator](column, ARG)
    elif where.operator != "in":
        return search(column, where.operator == "icontains")
    elif where.values:
        test = column == ARG if where.values == 1 else column.in_([ARG] * where.values)
    else:
        test = column.is_(None) if where.null else sa.false()
        return ~test if where.negated else test
    # In SQL a null passes neither a test nor its opposite, so nulls are let in by name.
    test = ~test if where.negated else test
    return (
        sa.or_(test, column.is_(None)) if column.nullable and where.null != where.negated else test
    )
