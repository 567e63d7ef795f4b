"""Answering a query: choosing among its plans, and running the chosen one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from state_store.bookkeeping.block_records import load_block
from state_store.bookkeeping.reader import Reader
from state_store.errors import InvalidValueError, NoSuchBlockError
from state_store.finding import plans, sampling, times
from state_store.finding.criteria import Criteria, parse
from state_store.finding.filters import TIME
from state_store.finding.merging import first_rows
from state_store.finding.order import Position
from state_store.finding.plans import Path, Plan
from state_store.finding.sorting import sorted_rows
from state_store.finding.sources import Source, Stored
from state_store.reads.listing import check_limit
from state_store.reads.references import Pin, locate
from state_store.results import Page
from state_store.schema.codec import Codec
from state_store.schema.declarations import Row
from state_store.storage import PAGE, Rows, StoredRow
from state_store.storage.conditions import ALWAYS, NEVER, all_of, any_of, matching

#: Gives the block records at some heights.
Blocks: TypeAlias = Callable[[list[int]], dict[int, StoredRow]]

_ATTEMPTS = 10


def find(
    reader: Reader,
    entity: type[Row],
    where: object,
    order_by: object,
    limit: int,
    after: object,
    at: object,
) -> Page[Any]:
    """`Store.find`. `at` may be a pin."""
    check_limit(limit)
    criteria = _criteria(reader, entity, where, order_by, at)
    (codec, _, order), position = criteria, criteria.position(after)

    def answer(source: Stored) -> Page[Any]:
        plan = _best(reader, source, criteria)
        indexed = any(route.path.fields for route in plan) and TIME not in order.columns
        if indexed and (rows := source.early_rows()) is not None:
            left = any_of(route.condition for route in plan)
            left = all_of([left, order.beyond(position) if position else ALWAYS])
            rows = order.sorted(matching(left, codec.table.positions, rows))
        else:
            rows = run(source, criteria, plan, position, limit + 1, _most(reader, codec), [])
        return page(source.blocks, criteria, rows, limit)

    for _ in range(_ATTEMPTS if at is None else 0):
        try:
            return answer(_source(reader, codec, at))
        except NoSuchBlockError as error:  # the tip may have been replaced between two requests
            if error.reason not in ("reverted", "rewritten"):
                raise
    return answer(_source(reader, codec, at))


def nothing(
    reader: Reader, entity: type[Row], where: object, order_by: object, limit: int, after: object
) -> Page[Any]:
    """`find` before the first block, which only checks its arguments."""
    check_limit(limit)
    parse(reader.codec(entity, "entity", "event"), where, order_by).position(after)
    return Page([], None)


def explain(reader: Reader, entity: type[Row], where: object, order_by: object, at: object) -> str:
    criteria = _criteria(reader, entity, where, order_by, at)
    source = _source(reader, criteria.codec, at)
    if plan := _best(reader, source, criteria):
        return plans.describe(criteria.codec.name, plan)
    return "nothing is read, as no row can match"


def paths(reader: Reader, codec: Codec) -> list[Path]:
    """A store of format 1 has other indexes, which `find` cannot use."""
    current = reader.head and reader.head.format > 1
    return plans.paths_of(codec, reader.catalog.whole(codec.name).table if current else None)


def run(
    source: Source,
    criteria: Criteria,
    plan: Plan,
    after: Position | None,
    count: int,
    most: int,
    known: Rows,
) -> Rows:
    """The first `count` rows past a position, among those that a plan finds and `known` ones."""
    codec, _, order = criteria
    if all(route.ordered for route in plan):
        stretches = [it for route in plan for it in route.stretches(codec)]
        return first_rows(source, codec, stretches, order, after, count, most, known)
    for route in plan:
        known = sorted_rows(source, criteria, route, after, count, most, known)
    return known


def page(blocks: Blocks, criteria: Criteria, rows: Rows, limit: int) -> Page[Any]:
    """A page of the first `limit` rows. If there are more, it has a token."""
    codec, lower = criteria.codec, criteria.codec.table.positions.get("_lower", 0)
    following = (
        criteria.token(criteria.order.position(rows[limit - 1])) if len(rows) > limit else None
    )
    found = list(map(codec.decode, rows := rows[:limit]))
    if codec.kind == "event":
        records = blocks(sorted({row[lower] for row in rows}))
        loaded = {height: load_block(record) for height, record in records.items()}
        found = [(loaded[row[lower]], it) for row, it in zip(rows, found, strict=True)]
    return Page(found, following)


def _criteria(
    reader: Reader, entity: type[Row], where: object, order_by: object, at: object
) -> Criteria:
    codec = reader.codec(entity)
    if at is not None and not codec.declaration.in_blocks:
        raise InvalidValueError(
            f"{codec.name} is a {codec.kind}, which is not written in blocks; find it through the "
            "store, without `at`"
        )
    return parse(codec, where, order_by)


def _source(reader: Reader, codec: Codec, at: object) -> Stored:
    if at is None:
        return Stored(reader, codec, None)
    pin = at if isinstance(at, Pin) else locate(reader, at)[1]
    source = Stored(reader, codec, pin, checked=True)
    source.check()
    return source


def _most(reader: Reader, codec: Codec) -> int:
    return reader.head.page_rows(codec.name) if reader.head else PAGE


def _best(reader: Reader, source: Source, criteria: Criteria) -> Plan:
    codec, condition, order = criteria
    if (condition := times.as_heights(source, codec, condition)) == NEVER:
        return []
    rivals = plans.plans(paths(reader, codec), condition, order)
    return sampling.cheapest(reader, codec, rivals, _most(reader, codec))
