"""A read's scans as `find` commands, with those of one declared index sharing requests."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from state_store.storage import Scan
from state_store_mongodb.conditions import filter_of
from state_store_mongodb.documents import Document, TableLayout
from state_store_mongodb.places import PLACES
from state_store_mongodb.ranges import Range, ranges_of

#: Takes a layout, a filter, an index's name, the fields to return, and more of the command.
Find: TypeAlias = Callable[..., list[Document]]

_RANGES_PER_REQUEST = 64
#: A shared request may ask for this many rows even if no scan in it wants as many.
_CHEAP_ROWS = 100


class _Waiting(NamedTuple):
    range: Range
    limit: int
    found: list[Document]


def run_scans(head: Document, scans: Sequence[Scan], find: Find) -> list[list[Document]]:
    results: list[list[Document]] = [[] for _ in scans]
    alike: dict[Any, tuple[Scan, list[_Waiting]]] = {}
    for scan, found in zip(scans, results, strict=True):
        layout = TableLayout(head, scan.table)
        for it in ranges_of(layout, scan, head.get("tagged", {}).get(scan.table.name, ())):
            if it.low >= it.high or len(found) >= scan.limit:
                continue
            if it.hint == PLACES:
                kind = scan.table, it.field, scan.reverse, scan.columns, scan.where
                alike.setdefault(kind, (scan, []))[1].append(_Waiting(it, scan.limit, found))
            else:
                found += _find(layout, scan, [it], scan.limit - len(found), find)
    for scan, waiting in alike.values():
        _share(TableLayout(head, scan.table), scan, waiting, find)
    return results


def _share(layout: TableLayout, scan: Scan, waiting: list[_Waiting], find: Find) -> None:
    """Read several ranges as one, in order. A request answers those that it gets through.

    So ranges with few rows take few requests, and a full one costs about what it would alone.
    """
    waiting.sort(key=lambda it: it.range.low, reverse=scan.reverse)
    name, size = waiting[0].range.field.partition(".")[2], _RANGES_PER_REQUEST
    while waiting:
        some = waiting[:1]
        for it in waiting[1:size]:
            if it.range.low < some[-1].range.high and some[-1].range.low < it.range.high:
                break  # a row in both would come only once
            some.append(it)
        limits = [it.limit for it in some]
        limit = min(sum(limits), max(*limits, _CHEAP_ROWS))
        found = _find(layout, scan, [it.range for it in some], limit, find)
        if len(some) == 1:
            waiting.pop(0).found.extend(found)
            continue
        start = done = 0
        for it in some:
            end = start
            while end < len(found) and it.range.low <= found[end][PLACES][name] < it.range.high:
                end += 1
            if end == limit and end - start < it.limit:
                break
            it.found.extend(found[start:end][: it.limit])
            start, done = end, done + 1
        del waiting[:done]
        size = min(2 * done, _RANGES_PER_REQUEST)


def _find(
    layout: TableLayout, scan: Scan, ranges: Sequence[Range], limit: int, find: Find
) -> list[Document]:
    hint, field, _, _, also, then = ranges[0]
    where = [{"$or": [{field: {"$gte": it.low, "$lt": it.high}} for it in ranges]}, also]
    if scan.where:
        where.append(filter_of(scan.table, scan.where))
    names = [*(scan.columns or layout.names), *[field] * (len(ranges) > 1)]
    order = dict.fromkeys([field, then] if then else [field], -1 if scan.reverse else 1)
    return find(layout, {"$and": where}, hint, names, sort=order, limit=limit)
