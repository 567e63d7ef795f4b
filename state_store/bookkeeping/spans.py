"""Sets of heights, as sorted inclusive ranges that neither touch nor overlap."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from itertools import chain
from operator import itemgetter
from typing import TypeAlias

Span: TypeAlias = tuple[int, int]
Spans: TypeAlias = tuple[Span, ...]


def _meeting(spans: Spans, first: int, last: int) -> tuple[int, int]:
    """The bounds of the slice of spans that hold some height from `first` to `last`."""
    return bisect_left(spans, first, key=itemgetter(1)), bisect_left(spans, (last + 1,))


def add(spans: Spans, first: int, last: int) -> Spans:
    if first > last:
        return spans
    if spans and spans[-1][1] == first - 1:
        return (*spans[:-1], (spans[-1][0], last))
    start, stop = _meeting(spans, first - 1, last + 1)
    if start < stop:
        first, last = min(first, spans[start][0]), max(last, spans[stop - 1][1])
    return (*spans[:start], (first, last), *spans[stop:])


def union(sets: Iterable[Spans]) -> Spans:
    joined: list[Span] = []
    for first, last in sorted(chain.from_iterable(sets)):
        if joined and first <= joined[-1][1] + 1:
            joined[-1] = joined[-1][0], max(last, joined[-1][1])
        else:
            joined.append((first, last))
    return tuple(joined)


def holds(spans: Spans, height: int) -> bool:
    n = bisect_left(spans, (height + 1,))
    return n > 0 and height <= spans[n - 1][1]


def within(spans: Spans, first: int, last: int) -> Spans:
    start, stop = _meeting(spans, first, last)
    if first > last or start == stop:
        return ()
    clipped = list(spans[start:stop])
    clipped[0] = max(first, clipped[0][0]), clipped[0][1]
    clipped[-1] = clipped[-1][0], min(last, clipped[-1][1])
    return tuple(clipped)


def missing(spans: Spans, first: int, last: int) -> Spans:
    gaps = []
    for low, high in within(spans, first, last):
        if first < low:
            gaps.append((first, low - 1))
        first = high + 1
    return (*gaps, (first, last)) if first <= last else tuple(gaps)


def first_gap(spans: Spans, first: int, last: int) -> Span | None:
    """The first of what `missing` gives. Only the two nearest spans can bound it."""
    start, _ = _meeting(spans, first, last)
    return next(iter(missing(spans[start : start + 2], first, last)), None)


def reach(spans: Spans, start: int) -> int:
    """The highest height reached from `start` without a gap; `start - 1` if there is none."""
    return spans[0][1] if spans and spans[0][0] <= start else start - 1
