"""Refusing the SQL that would give a wrong answer on an encoded column.

Stored forms compare and sort as their values do, and nothing more. A database would add or match
them all the same, and say nothing. The rules are alike on every backend, so a query keeps working
when its URL changes.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import sqlalchemy as sa
from sqlalchemy.sql import elements, operators
from sqlalchemy.sql.functions import FunctionElement

from state_store.errors import InvalidValueError
from state_store.fields.types import BIG_INTEGERS, DECIMALS
from state_store.query.types import Converted

_TOKEN = re.compile(r"'(?:[^']|'')*'|--[^\n]*|/\*.*?\*/|(?<!:):\w+|::|([A-Za-z_][\w$~]*)", re.S)
_STAR = re.compile(r"(\bselect|\bdistinct|\ball|[,.])\s*\*", re.IGNORECASE)
_COMPARISONS = {
    *(operators.eq, operators.ne, operators.lt, operators.le, operators.gt, operators.ge),
    *(operators.in_op, operators.not_in_op, operators.between_op, operators.not_between_op),
    *(operators.is_, operators.is_not, operators.is_distinct_from, operators.is_not_distinct_from),
}
_CHOOSERS = {"min", "max", "coalesce"}
_WRAPPERS = (sa.Label, sa.Grouping, sa.ScalarSelect, sa.Over, sa.FunctionFilter, sa.Tuple)
_LISTS = (sa.ClauseList, sa.Grouping, elements.ExpressionClauseList)


def walk(statement: sa.ClauseElement) -> Iterator[Any]:
    seen, waiting = set(), [statement]
    while waiting:
        node = waiting.pop()
        if id(node) not in seen:
            seen.add(id(node))
            yield node
            waiting += node.get_children()


def names_in(text: str) -> set[str]:
    """The identifiers of SQL text, in lower case."""
    return {name.lower() for name in _TOKEN.findall(text) if name}


def encoded_labels(nodes: Iterable[Any]) -> list[str]:
    return [node.name for node in nodes if isinstance(node, sa.Label) and _family(node)]


def check_text(text: str, encoded: Collection[str]) -> None:
    if encoded and _STAR.search(text):
        raise InvalidValueError(
            "SQL text cannot select * from a table with encoded columns; use store.table(...)"
        )
    if named := sorted(names_in(text) & {name.lower() for name in encoded}):
        raise InvalidValueError(
            f"SQL text cannot name {named[0]}, which is stored in an encoded form; write that part "
            "as an expression on store.columns(...) or store.table(...)"
        )


def check(node: Any, encoded: Collection[str], sums: bool) -> None:
    """Refuse one node of a statement, if it would misuse its operands."""
    if isinstance(node, sa.TextClause):
        check_text(node.text, encoded)
    elif isinstance(node, sa.ColumnClause) and node.table is None:
        check_text(node.name, encoded)
    elif isinstance(node, sa.CompoundSelect):
        for column in zip(*(select.selected_columns for select in node.selects), strict=False):
            # SQLAlchemy decodes every row of a union with the first select's types.
            if len({_family(it) for it in column if it is column[0] or not _is_null(it)}) > 1:
                _refuse([it for it in column if _family(it)], "a union with another type")
    elif isinstance(node, sa.BinaryExpression) and node.operator in _COMPARISONS:
        _check_comparison(node)
    elif isinstance(node, sa.Case):
        results = [result for _, result in node.whens] + [node.else_]
        _check_alike([result for result in results if result is not None], "a case of mixed types")
        if not _family(node):  # a case takes its type from its first branch
            _refuse([it for it in results if _family(it)], "a case that begins with a plain value")
        if node.value is not None:
            _check_alike([node.value, *(when for when, _ in node.whens)], "a case of mixed types")
    elif isinstance(node, FunctionElement):
        _check_function(node, sums)
    elif isinstance(node, sa.ColumnElement) and not _passes_on(node):
        operands = [leaf for child in node.get_children() for leaf in _leaves(child)]
        _refuse([it for it in operands if _family(it)], "arithmetic, a cast or a text match")


def check_sorting(nodes: Collection[Any]) -> None:
    """Refuse to sort by an encoded form that has no order, as a list's has none."""
    unordered = {it.name: it for it in nodes if _is_unordered(it) and hasattr(it, "name")}
    if not unordered:
        return
    for node in nodes:
        for term in _sort_terms(node):
            while not isinstance(term, str | sa.ScalarSelect) and hasattr(term, "element"):
                term = term.element
            name = term if isinstance(term, str) else None
            _refuse([it for it in (term, unordered.get(name)) if _is_unordered(it)], "sorting")


def _sort_terms(node: Any) -> Iterable[Any]:
    if isinstance(node, sa.Over | sa.WithinGroup) and node.order_by is not None:
        return _leaves(node.order_by)
    if isinstance(node, sa.Select | sa.CompoundSelect):
        # SQLAlchemy has no accessor for ORDER BY. It is the children that go when it is cleared.
        return Counter(node.get_children()) - Counter(node.order_by(None).get_children())
    return ()


def _check_comparison(node: sa.BinaryExpression[Any]) -> None:
    left, right = list(_leaves(node.left)), list(_leaves(node.right))
    if not isinstance(node.left, sa.Tuple):
        _check_alike(left + right, "a comparison with another type")
    elif isinstance(node.right, sa.Tuple):
        for pair in zip(left, right, strict=False):
            _check_alike(list(pair), "a comparison with another type")
    elif not isinstance(node.right, sa.BindParameter):
        _refuse([it for it in left if _family(it)], "a comparison with another type")
    if not isinstance(node.right, sa.Null):
        _refuse(
            [it for it in left + right if _converted(it) and not it.type.field_type.ordered],
            "a comparison",
        )


def _is_null(node: Any) -> bool:
    return isinstance(node.element if isinstance(node, sa.Label) else node, sa.Null)


def _passes_on(node: sa.ColumnElement[Any]) -> bool:
    """Whether a node only names, groups or orders its operand."""
    if isinstance(node, sa.UnaryExpression):
        return node.operator in (None, operators.distinct_op, operators.exists, operators.inv)
    if isinstance(node, elements.ExpressionClauseList):
        return node.operator in (operators.and_, operators.or_, operators.comma_op)
    return isinstance(node, _WRAPPERS) or node.__visit_name__ == "label_reference"


def _check_function(call: FunctionElement[Any], sums: bool) -> None:
    name, arguments = getattr(call, "name", "").lower(), list(_leaves(call.clauses))
    encoded = [argument for argument in arguments if _family(argument)]
    keeps_type = bool(encoded) and _family(call) == _family(encoded[0])
    if name == "sum" and any(isinstance(getattr(it, "type", None), sa.Boolean) for it in arguments):
        raise InvalidValueError("sum() takes no booleans; use count().filter(...)")
    if name in _CHOOSERS and keeps_type:
        _check_alike(arguments, f"{name}() with another type")
        _refuse([it for it in encoded if name != "coalesce" and _is_unordered(it)], f"{name}()")
    elif name == "sum" and keeps_type and _family(call) in (BIG_INTEGERS, DECIMALS):
        _refuse([] if sums else encoded, "sum() on this backend")
    elif name != "count":
        _refuse(encoded, f"{name}()")


def _check_alike(operands: list[Any], what: str) -> None:
    typed = [operand for operand in operands if not isinstance(operand, sa.Null)]
    if (encoded := next(filter(_family, typed), None)) is not None:
        for operand in typed:
            if isinstance(operand, sa.BindParameter) and not _converted(operand):
                operand.type = encoded.type  # a plain value takes the column's form
    if len({_family(operand) for operand in typed}) > 1:
        _refuse([operand for operand in typed if _family(operand)], what)


def _refuse(operands: list[Any], what: str) -> None:
    if operands:
        way_out = "compare it with a plain value, sort by it, or use store.at(...).sum and Python"
        if _is_unordered(operands[0]):
            way_out = "select it as it is, or filter on it with store.find"
        raise InvalidValueError(
            f"{operands[0].type.label} is stored in an encoded form, on which {what} would be "
            f"wrong; {way_out}"
        )


def _leaves(node: Any) -> Iterator[Any]:
    if isinstance(node, _LISTS) and not isinstance(node, sa.ScalarSelect | sa.BooleanClauseList):
        for child in node.get_children():
            yield from _leaves(child)
    else:
        yield node


def _converted(node: Any) -> bool:
    return isinstance(node, sa.ColumnElement) and isinstance(node.type, Converted)


def _is_unordered(node: Any) -> bool:
    return bool(_family(node)) and not node.type.field_type.ordered


def _family(node: Any) -> str | None:
    return node.type.family if _converted(node) else None
