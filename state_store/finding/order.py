"""The order of a query's rows. Nulls come above every value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, total_ordering
from itertools import chain
from operator import itemgetter
from typing import Any, TypeAlias

from state_store.errors import InvalidValueError, show
from state_store.finding.filters import TIME, no_field, subjects_of
from state_store.limits import MAX_ORDER_FIELDS
from state_store.schema.codec import Codec
from state_store.storage import Rows, StoredRow, Table
from state_store.storage.conditions import NEVER, Comparison, Condition, all_of, any_of, is_null

#: A row's values of an order's columns.
Position: TypeAlias = tuple[Any, ...]


def identity(table: Table) -> tuple[str, ...]:
    """The columns that tell apart the rows of one state, in the order that breaks ties."""
    return table.id if table.versioned else table.primary


def up_to_identity(table: Table, columns: Sequence[str]) -> tuple[str, ...]:
    """The leading columns that leave no ties."""
    return tuple(columns[: max(map(columns.index, identity(table))) + 1])


def stored_column(column: str) -> str:
    """The column by which an index has a column's order. Blocks are in the order of their times."""
    return "_lower" if column == TIME else column


def is_optional(codec: Codec, column: str) -> bool:
    return column in codec.fields and codec.fields[column].optional


@total_ordering
class _Inverted:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: Any) -> bool:
        return bool(self.value == other.value)

    def __lt__(self, other: _Inverted) -> bool:
        return bool(other.value < self.value)


class Order:
    """Columns that leave no ties, each with its direction.

    If `TIME` is among them, rows must have it as one more value at their end.
    """

    def __init__(
        self, codec: Codec, columns: tuple[str, ...], descending: tuple[bool, ...]
    ) -> None:
        self.columns, self.descending = columns, descending
        self.optional = tuple(is_optional(codec, column) for column in columns)
        places = [codec.table.positions.get(column, -1) for column in columns]
        self.position: Callable[[StoredRow], Position] = (
            itemgetter(*places) if len(places) > 1 else itemgetter(slice(places[0], places[0] + 1))
        )
        self._identity = itemgetter(*(codec.table.positions[it] for it in identity(codec.table)))
        self._reverse = descending[0]
        self._plain = not any(self.optional) and len(set(descending)) == 1

    def sorted(self, rows: Rows) -> Rows:
        key = self.position if self._plain else lambda row: self._rank(self.position(row))
        return sorted(rows, key=key, reverse=self._reverse)

    def merged(self, lists: list[Rows]) -> Rows:
        """Sorted lists as one. Of a row that is in several, the last is kept."""
        if len(lists := [rows for rows in lists if rows]) == 1:
            return lists[0]
        rows = list(chain.from_iterable(lists))
        return self.sorted(list(dict(zip(map(self._identity, rows), rows, strict=True)).values()))

    def precedes(self, a: StoredRow, b: StoredRow) -> bool:
        ours, theirs = self._rank(self.position(a)), self._rank(self.position(b))
        return theirs < ours if self._reverse else ours < theirs

    def beyond(self, position: Position, *, backwards: bool = False) -> Condition:
        """The condition that a row comes after a position, or before it."""
        condition: Condition = NEVER
        parts = zip(self.columns, self.descending, self.optional, position, strict=True)
        for column, descending, optional, value in reversed(list(parts)):
            below = descending != backwards
            if value is None:
                reached = all_of([] if below else [is_null(column)])
                passed = any_of([is_null(column, negated=True)] if below else [])
            else:
                nulls = [is_null(column)] if optional and not below else []
                reached = any_of([Comparison(column, "lte" if below else "gte", value), *nulls])
                passed = any_of([Comparison(column, "lt" if below else "gt", value), *nulls])
            condition = all_of([reached, any_of([passed, condition])])
        return condition

    def _rank(self, position: Position) -> tuple[Any, ...]:
        if self._plain:
            return position
        ranks = zip(((value is None, value) for value in position), self.descending, strict=True)
        return tuple([it if down == self._reverse else _Inverted(it) for it, down in ranks])


order_of = lru_cache(maxsize=1024)(Order)


def names_in(order_by: object) -> tuple[str, ...]:
    names = (order_by,) if isinstance(order_by, str) else () if order_by is None else order_by
    if not (
        isinstance(names, list | tuple)
        and len(names) <= MAX_ORDER_FIELDS
        and all(isinstance(name, str) for name in names)
    ):
        raise InvalidValueError(
            f"order_by is a name, or a list of up to {MAX_ORDER_FIELDS}, not {show(order_by)}"
        )
    return tuple(names)


@lru_cache(maxsize=1024)
def parse(codec: Codec, names: tuple[str, ...], fixed: frozenset[str]) -> Order:
    """The order that a user's names ask for. `fixed` are the id columns that have one value."""
    table, descending = codec.table, dict[str, bool]()
    for n, name in enumerate(names, 1):
        subject = subjects_of(codec).get(field := name.removeprefix("-"))
        if subject is None:
            raise no_field(codec, field)
        if not subject.type.ordered:
            raise InvalidValueError(f"{subject.label} is {subject.type.name}, which has no order")
        column = subject.column
        # Ties of a last name go by height anyway. The samples of one id lie in order of time.
        if (column == TIME and n == len(names) and TIME not in descending) or (
            column == "time_at" and codec.kind == "series" and {*table.id} <= {*descending, *fixed}
        ):
            column = "_lower"
        descending.setdefault(column, name.startswith("-"))
    for column in identity(table):
        descending.setdefault(column, bool(names) and names[-1].startswith("-"))
    columns = up_to_identity(table, list(descending))
    return order_of(codec, columns, tuple(descending[column] for column in columns))
