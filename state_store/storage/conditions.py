"""Conditions on stored rows. They mean what they do in Python, so none is ever unknown."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from msgspec import Struct
from msgspec.structs import replace


class Comparison(Struct, frozen=True):
    """A column compared with a value. `negated` makes it the exact complement.

    For "in", the value is a frozenset, which may hold None. The other operators are those of
    `OPERATORS`, and are false for a null column.
    """

    column: str
    operator: str
    value: Any
    negated: bool = False
    #: If set, what is compared is this function's result for the stored form.
    through: Callable[[Any], Any] | None = None


class AllOf(Struct, frozen=True):
    parts: tuple[Condition, ...]


class AnyOf(Struct, frozen=True):
    parts: tuple[Condition, ...]


Condition: TypeAlias = Comparison | AllOf | AnyOf
ALWAYS, NEVER = AllOf(()), AnyOf(())
NULL = frozenset([None])

#: Those that start with "i" take a value that is case-folded already.
OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "among": lambda value, values: value in values,
    "superset": lambda items, wanted: wanted.issubset(items),
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
    "contains": operator.contains,
    "startswith": lambda text, part: text.startswith(part),
    "endswith": lambda text, part: text.endswith(part),
    "icontains": lambda text, part: part in text.casefold(),
    "istartswith": lambda text, part: text.casefold().startswith(part),
    "iendswith": lambda text, part: text.casefold().endswith(part),
}


def is_null(column: str, negated: bool = False) -> Comparison:
    return Comparison(column, "in", NULL, negated)


def all_of(parts: Iterable[Condition]) -> Condition:
    return _joined(AllOf, NEVER, parts)


def any_of(parts: Iterable[Condition]) -> Condition:
    return _joined(AnyOf, ALWAYS, parts)


def _joined(
    kind: type[AllOf | AnyOf], decisive: Condition, parts: Iterable[Condition]
) -> Condition:
    flat: list[Condition] = []
    for part in parts:
        if isinstance(part, kind):
            flat += part.parts
        else:
            flat.append(part)
    if len(flat) == 1:
        return flat[0]
    return decisive if decisive in flat else kind(tuple(flat))


def terms(condition: Condition) -> tuple[Condition, ...]:
    """The conditions that must all hold for this one to."""
    return condition.parts if isinstance(condition, AllOf) else (condition,)


def negate(condition: Condition) -> Condition:
    if isinstance(condition, Comparison):
        return replace(condition, negated=not condition.negated)
    return (any_of if isinstance(condition, AllOf) else all_of)(map(negate, condition.parts))


def rewrite(condition: Condition, change: Callable[[Comparison], Condition]) -> Condition:
    """A condition with each comparison replaced.

    A backend leaves out a comparison that it cannot make by changing it to `ALWAYS`.
    """
    if isinstance(condition, Comparison):
        return change(condition)
    join = all_of if isinstance(condition, AllOf) else any_of
    return join([rewrite(part, change) for part in condition.parts])


def matching(
    condition: Condition, positions: Mapping[str, int], rows: list[tuple[Any, ...]]
) -> list[tuple[Any, ...]]:
    """The rows for which a condition holds, in their order."""
    if isinstance(condition, AllOf):
        for part in condition.parts:
            rows = matching(part, positions, rows)
        return rows
    if isinstance(condition, AnyOf):
        passed = {id(row) for part in condition.parts for row in matching(part, positions, rows)}
        return [row for row in rows if id(row) in passed]
    n, value, negated = positions[condition.column], condition.value, condition.negated
    if condition.operator == "in":
        return [row for row in rows if (row[n] in value) != negated]
    test, through = OPERATORS[condition.operator], condition.through
    return [
        row
        for row in rows
        if (row[n] is not None and test(through(row[n]) if through else row[n], value)) != negated
    ]
