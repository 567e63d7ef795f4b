"""What `find` should answer, by testing and sorting every row. It imports nothing from the store.

A row here is a dict of its fields, with `_block` and `_time` where its table has them.
"""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

Fields = dict[str, Any]
Where = Mapping[str, Any]


def _contains(value: Any, part: Any) -> bool:
    return all(item in value for item in part) if isinstance(value, list) else part in value


#: The lookups that are false for a null field.
_ON_VALUES: dict[str, Callable[[Any, Any], bool]] = {
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
    "startswith": lambda value, part: value.startswith(part),
    "endswith": lambda value, part: value.endswith(part),
    "contains": _contains,
    "istartswith": lambda value, part: value.casefold().startswith(part.casefold()),
    "iendswith": lambda value, part: value.casefold().endswith(part.casefold()),
    "icontains": lambda value, part: part.casefold() in value.casefold(),
}


def matches(row: Fields, where: Where) -> bool:
    return all(_holds(row, name, given) for name, given in where.items())


def _holds(row: Fields, name: str, given: Any) -> bool:
    if name in row:
        return bool(row[name] == given)
    if name == "not":
        return not matches(row, given)
    if name in ("and", "or"):
        return (all if name == "and" else any)(matches(row, part) for part in given)
    field, _, lookup = name.rpartition("__")
    value = row[field]
    if lookup == "ne":
        return bool(value != given)
    if lookup in ("in", "not_in"):
        return (value in given) == (lookup == "in")
    return value is not None and _ON_VALUES[lookup](value, given)


def answer(
    rows: Iterable[Fields], where: Where, order_by: Sequence[str], ties: Sequence[str]
) -> list[Fields]:
    """Return the rows that match, in order. The fields `ties` follow the last name's direction."""
    sign = "-" if order_by and order_by[-1].startswith("-") else ""
    found = [row for row in rows if matches(row, where)]
    for name in reversed([*order_by, *(sign + tie for tie in ties)]):
        found.sort(key=_nulls_above(name.removeprefix("-")), reverse=name.startswith("-"))
    return found


def _nulls_above(field: str) -> Callable[[Fields], tuple[bool, Any]]:
    return lambda row: (row[field] is None, row[field])
