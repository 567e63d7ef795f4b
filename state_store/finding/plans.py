"""The ways in which a table's indexes can answer a query."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product, takewhile
from math import prod
from operator import eq
from typing import Any, TypeAlias

from msgspec import Struct

from state_store.finding.order import Order, stored_column, up_to_identity
from state_store.finding.stretches import Bound, Stretch
from state_store.limits import MAX_FILTER_VALUES
from state_store.schema.codec import Codec
from state_store.storage import Index, Table
from state_store.storage.conditions import ALWAYS, AnyOf, Comparison, Condition, all_of, terms

#: Past its first column, an index takes lists of values only up to this many combinations.
_MOST_STRETCHES = 1024
_LOWER, _UPPER = ("gt", "gte"), ("lt", "lte")


class Path(Struct, frozen=True):
    """An index, or the primary key, with the columns that order one state's rows in it."""

    index: Index | None
    columns: tuple[str, ...]
    #: How many of its leading columns are those of the table's key.
    like_key: int

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields that it was declared on. The table's key has none."""
        return self.index.fields if self.index else ()


@lru_cache(maxsize=1024)
def paths_of(codec: Codec, stored: Table | None) -> list[Path]:
    """The key, and then the indexes of the stored table whose fields the codec has."""
    table = codec.table
    indexes: list[Index | None] = [table.index("_live") if table.versioned else None]
    indexes += [it for it in table.indexes if it.name == "_id"]
    indexes += [
        it
        for it in (stored.indexes if stored else ())
        if it.fields and set(it.columns) <= set(table.positions)
    ]
    orders = [up_to_identity(table, it.columns if it else table.primary) for it in indexes]
    return [
        Path(index, columns, sum(takewhile(bool, map(eq, columns, orders[0]))))
        for index, columns in zip(indexes, orders, strict=True)
    ]


class Route(Struct, gc=False):
    """A condition, as far as one path can serve it."""

    path: Path
    condition: Condition
    #: The values that each leading column may have, and the bounds on the next.
    equal: list[Sequence[Any]]
    low: Bound | None
    high: Bound | None
    #: What is left to test on each row.
    rest: Condition
    #: Whether its rows come in the query's order, and whether at least by its first column.
    ordered: bool
    leads: bool
    reverse: bool

    @property
    def narrowed(self) -> tuple[str, ...]:
        """The columns by which it passes over rows without reading them."""
        return self.path.columns[: len(self.equal) + bool(self.low or self.high)]

    @property
    def is_scan(self) -> bool:
        """Whether it may read the whole table for want of an index."""
        # Every query has the key's order by default, so that order serves no filter.
        served = len(self.path.columns) if self.ordered else int(self.leads)
        filtering = bool(self.path.fields) and served > self.path.like_key
        by_order = self.leads if self.rest == ALWAYS else filtering
        return not (self.narrowed or by_order)

    @property
    def merit(self) -> tuple[int, ...]:
        """Ranks routes without a look at the data. Each value counts for more than the next."""
        equal, ranged = len(self.equal), bool(self.low or self.high)
        unique = equal == len(self.path.columns)
        return unique, not self.is_scan, equal > 0, self.ordered, equal, ranged, self.leads

    def stretches(self, codec: Codec) -> Iterator[Stretch]:
        index, columns, reverse = self.path.index, self.path.columns, self.reverse
        start, stop = (self.high, self.low) if reverse else (self.low, self.high)
        for equal in product(*self.equal):
            whole = Stretch(index, columns, reverse, equal, start, stop, self.rest)
            yield from whole.split_at_nulls(codec)


#: Routes that between them find every row.
Plan: TypeAlias = list[Route]


def route(path: Path, condition: Condition, order: Order) -> Route:
    rest = list(terms(condition))
    equal: list[Sequence[Any]] = []
    low = high = None
    count = 1
    for column in path.columns:
        own = [it for it in rest if type(it) is Comparison and it.column == column]
        if not (own := [it for it in own if not it.negated]):
            break
        lists = sorted((it for it in own if it.operator == "in"), key=lambda it: len(it.value))
        if lists and (count == 1 or count * len(lists[0].value) <= max(count, _MOST_STRETCHES)):
            rest.remove(lists[0])
            equal.append(tuple(lists[0].value))
            count *= len(lists[0].value)
            continue
        lows = [(it.value, it.operator == "gt") for it in own if it.operator in _LOWER]
        highs = [(it.value, it.operator == "lte") for it in own if it.operator in _UPPER]
        low = Bound((max(lows)[0],), not max(lows)[1]) if lows else None
        high = Bound((min(highs)[0],), min(highs)[1]) if highs else None
        rest = [it for it in rest if not (it in own and it.operator in _LOWER + _UPPER)]
        break
    fixed, free = path.columns[: len(equal)], path.columns[len(equal) :]
    wanted = [it for it in zip(order.columns, order.descending, strict=True) if it[0] not in fixed]
    reverse = wanted[0][1] if wanted else False
    ordered = wanted == [(column, reverse) for column in free]
    leads = ordered or (bool(free) and stored_column(order.columns[0]) == free[0])
    return Route(path, condition, equal, low, high, all_of(rest), ordered, leads, reverse)


def plans(paths: Sequence[Path], condition: Condition, order: Order) -> list[Plan]:
    """The plans that may be the quickest, with the likeliest first."""
    found = [[route(path, condition, order)] for path in paths]
    parts = terms(condition)
    for either in parts:
        if isinstance(either, AnyOf):
            others = [it for it in parts if it is not either]
            branches = [all_of([*others, part]) for part in either.parts]
            if union := _union(paths, branches, order):
                found.append(union)
    found.sort(key=lambda plan: (min(it.merit for it in plan), -len(plan)), reverse=True)
    if all(it.merit[0] for it in found[0]):
        return found[:1]
    rivals: list[Plan] = []
    for plan in found:
        if not any(_covers(better, plan) for better in rivals):
            rivals.append(plan)
    return rivals


def _union(paths: Sequence[Path], branches: Sequence[Condition], order: Order) -> Plan:
    """A route for each branch of an "or", or none if a branch has no index to narrow it."""
    plan: Plan = []
    for branch in branches:
        named = {it.column for it in terms(branch) if isinstance(it, Comparison)}
        routes = [route(path, branch, order) for path in paths if path.columns[0] in named]
        routes = [it for it in routes if it.narrowed]
        if not routes:
            return []
        plan.append(max(routes, key=lambda it: it.merit))
    # Each branch repeats the lists beside the "or", which may multiply them beyond all use.
    return plan if sum(prod(map(len, it.equal)) for it in plan) <= MAX_FILTER_VALUES else []


def _covers(better: Plan, plan: Plan) -> bool:
    """Whether one plan narrows by all that another does, and is as well ordered."""
    if len(better) > 1 and not any(it.narrowed for it in plan):
        return all(it.ordered for it in better) or not plan[0].ordered
    return all(
        {*theirs.narrowed} <= {*ours.narrowed} and ours.ordered >= theirs.ordered
        for ours in better
        for theirs in plan
    )


def describe(table: str, plan: Plan) -> str:
    """A plan in one line."""
    ways = []
    for it in plan:
        if it.is_scan:
            ways.append(f"scan of the whole table {table}")
        else:
            fields = it.path.fields
            ways.append(f"index ({', '.join(fields)}) of {table}" if fields else f"key of {table}")
    line = " and ".join(dict.fromkeys(ways))
    return line if all(it.ordered for it in plan) else f"{line}, then a sort"


def wanted_indexes(condition: Condition, order: Sequence[str]) -> list[tuple[str, ...]]:
    """The columns of indexes that would serve a condition, and then the given columns."""
    tests = [it for it in terms(condition) if isinstance(it, Comparison) and not it.negated]
    equal = [it.column for it in tests if it.operator == "in"]
    ranged = [it.column for it in tests if it.operator in _LOWER + _UPPER]
    for either in terms(condition) if not (equal or ranged) else ():
        if isinstance(either, AnyOf) and all(
            each := [wanted_indexes(it, order) for it in either.parts]
        ):
            return list(dict.fromkeys(index for some in each for index in some))
    columns = tuple(dict.fromkeys(map(stored_column, [*equal, *(order or ranged[:1])])))
    return [columns] if columns else []
