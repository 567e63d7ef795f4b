"""Refusing a column as a condition, where the database would make up its truth.

SQLite reads text and bytes as the number that they start with, so nearly all are false.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import sqlalchemy as sa
from sqlalchemy.sql import operators

from state_store.errors import InvalidValueError
from state_store.query.exactness import walk
from state_store.query.types import Converted, Integer

_MARK: sa.ColumnElement[Any] = sa.literal_column("mark")
_WITHOUT_TRUTH = (Converted, sa.String, sa.LargeBinary)


def check(node: Any) -> None:
    """Refuse one node of a statement, if one of its conditions is neither true nor false."""
    for condition in _conditions(node):
        _refuse(condition, _WITHOUT_TRUTH)
    if (
        isinstance(node, sa.BinaryExpression)
        and node.operator in (operators.is_, operators.is_not)
        and _is_true_or_false(node.right)
    ):
        # On SQLite this is spelled `IS 1`, which no other number passes.
        _refuse(node.left, (*_WITHOUT_TRUTH, Integer, sa.Float))


def _is_true_or_false(node: Any) -> bool:
    if isinstance(node, sa.BindParameter):
        return isinstance(node.value, bool)
    return isinstance(node, sa.True_ | sa.False_)


def _conditions(node: Any) -> Iterator[Any]:
    if isinstance(node, sa.Select):
        yield from _clauses(node)
    elif isinstance(node, sa.Join):
        yield node.onclause
    elif isinstance(node, sa.BooleanClauseList):
        yield from node.clauses
    elif isinstance(node, sa.UnaryExpression) and node.operator is operators.inv:
        yield node.element
    elif isinstance(node, sa.Case) and node.value is None:
        yield from (when for when, _ in node.whens)
    elif isinstance(node, sa.FunctionFilter):
        yield node.criterion


def _clauses(select: sa.Select[Any]) -> Iterator[Any]:
    """What a select has in WHERE, HAVING and ON."""
    # SQLAlchemy has no accessor for HAVING. Among the children, it follows the columns and WHERE.
    children = iter(select.add_columns(_MARK).having(_MARK).get_children())
    _columns, filters = (list(takewhile(lambda it: it is not _MARK, children)) for _ in range(2))
    yield from (it for it in filters if isinstance(it, sa.ColumnElement))
    sources = {it for it in select.get_children() if not isinstance(it, sa.ColumnElement)}
    if len(sources) > 1:  # finding the joins is slow
        for source in select.get_final_froms():
            yield from (it.onclause for it in walk(source) if isinstance(it, sa.Join))


def _refuse(condition: Any, types: tuple[type, ...]) -> None:
    while isinstance(condition, sa.Grouping | sa.Label) or (
        isinstance(condition, sa.UnaryExpression) and condition.operator is operators.inv
    ):
        condition = condition.element
    # An operator of the engine's own, as in `name.op("GLOB")`, only has its operand's type.
    if isinstance(getattr(condition, "operator", None), operators.custom_op):
        return
    if isinstance(kind := getattr(condition, "type", None), types):
        name = getattr(kind, "label", None) or getattr(condition, "name", "an expression")
        raise InvalidValueError(
            f"{name} is not a boolean, so it cannot be a condition; compare it with a value, or "
            "use is_not(None)"
        )
