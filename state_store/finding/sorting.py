"""The first rows of a route whose index has another order than the query.

Only the best rows so far are kept, and the engine is asked to drop those that are no better.
"""

from __future__ import annotations

from functools import partial

from state_store.finding import plans, times
from state_store.finding.criteria import Criteria
from state_store.finding.filters import TIME
from state_store.finding.merging import first_rows
from state_store.finding.order import Position, order_of
from state_store.finding.plans import Route
from state_store.finding.sources import Source
from state_store.storage import Rows
from state_store.storage.conditions import (
    ALWAYS,
    NEVER,
    Comparison,
    Condition,
    all_of,
    is_null,
    rewrite,
)


def sorted_rows(
    source: Source,
    criteria: Criteria,
    route: Route,
    after: Position | None,
    count: int,
    most: int,
    best: Rows,
) -> Rows:
    """What `merging.first_rows` would give, if the route were in the query's order."""
    codec, _, order = criteria
    columns, first = route.path.columns, order.columns[0]
    own = order_of(codec, columns, (route.reverse,) * len(columns))
    # "Above this value, or null" is no range of an index, so values and nulls are taken in turn.
    split = route.leads and order.optional[0]
    for null in (route.reverse, not route.reverse) if split else (None,):
        position, size = None, count
        while True:
            limits = [order.beyond(after)] if after else []
            if len(best) == count:
                limits.append(order.beyond(order.position(best[-1]), backwards=True))
            limit = times.as_heights(source, codec, all_of(limits))
            if null is not None:
                limit = rewrite(limit, partial(_knowing, first, null))
                limit = all_of([limit, is_null(first, negated=not null)])
            if limit == NEVER:
                break
            narrowed = plans.route(route.path, all_of([route.condition, limit]), own)
            stretches = list(narrowed.stretches(codec))
            rows = first_rows(source, codec, stretches, own, position, size, most, [])
            timed = times.with_times(source, codec, rows) if TIME in order.columns else rows
            best = order.merged([best, order.sorted(timed)])[:count]
            if len(rows) < size:
                break
            position, size = own.position(rows[-1]), min(4 * size, max(count, most))
    return best


def _knowing(column: str, null: bool, comparison: Comparison) -> Condition:
    """What is left of a comparison from `Order.beyond`, given whether a column is null."""
    if comparison.column != column:
        return comparison
    if comparison.operator == "in":
        return ALWAYS if null != comparison.negated else NEVER
    return NEVER if null else comparison
