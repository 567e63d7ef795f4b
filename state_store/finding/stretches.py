"""Stretches of an index: the rows that one scan can walk in a query's order."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, combinations
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from state_store.finding.order import Order, Position, is_optional
from state_store.schema.codec import Codec
from state_store.storage import Index, Scan, Table
from state_store.storage.conditions import ALWAYS, Condition, all_of, is_null, terms


class Bound(NamedTuple):
    """One end of a stretch, as values of the columns after `equal`. If inclusive, it has one."""

    values: tuple[Any, ...]
    inclusive: bool


class Stretch(Struct, gc=False):
    """The rows whose leading `columns` are `equal`, from `start` to `stop`, that pass `where`."""

    index: Index | None
    columns: tuple[str, ...]
    reverse: bool
    equal: tuple[Any, ...]
    start: Bound | None
    stop: Bound | None
    where: Condition
    #: The later columns that `where` requires to be null. It requires the others not to be.
    nulls: tuple[str, ...] = ()

    def scan(self, table: Table, limit: int) -> Scan:
        start, stop = self.start, self.stop
        first = start.values[0] if start and start.inclusive else None
        last = stop.values[0] if stop and stop.inclusive else None
        return Scan(
            table,
            limit,
            self.index,
            self.equal,
            *((last, first) if self.reverse else (first, last)),
            after=start.values if start and not start.inclusive else (),
            reverse=self.reverse,
            until=stop.values if stop and not stop.inclusive else (),
            where=None if self.where == ALWAYS else self.where,
        )

    def split_at_nulls(self, codec: Codec) -> Iterator[Stretch]:
        """Engines disagree on where nulls sort, so no scan may mix them with values."""
        rest = self.columns[len(self.equal) :]
        if not (optional := [column for column in rest if is_optional(codec, column)]):
            yield self
            return
        no_nulls = self.start or self.stop or is_null(rest[0], negated=True) in terms(self.where)
        if optional[0] == rest[0] and not no_nulls:
            yield from replace(self, equal=(*self.equal, None)).split_at_nulls(codec)
        later = [column for column in optional if column != rest[0]]
        for nulls in chain.from_iterable(combinations(later, n) for n in range(len(later) + 1)):
            tests = [is_null(column, negated=column not in nulls) for column in optional]
            yield replace(self, where=all_of([self.where, *tests]), nulls=nulls)

    def beyond(self, order: Order, position: Position) -> list[Stretch]:
        """The parts of this stretch that come after a position."""
        fixed, shared = dict(zip(self.columns, self.equal, strict=False)), tuple[Any, ...]()
        with_shared: list[Stretch] = []
        for column, descending, value in zip(
            order.columns, order.descending, position, strict=True
        ):
            if column in fixed:
                if (ours := fixed[column]) == value:
                    continue
                above = ours is None or (value is not None and ours > value)
            elif column in self.nulls and value is None:
                with_shared = self._only((*shared, None)).beyond(order, position)
                break
            elif column in self.nulls or value is None:
                above = value is not None
            else:
                shared += (value,)
                continue
            if above != descending:
                with_shared = [self._only(shared)]
            break
        if not shared:
            return with_shared
        if self.start and self._misses(self.start, shared, self.reverse):
            return [self]
        if self.stop and self._misses(self.stop, shared, not self.reverse):
            return []
        return [*with_shared, replace(self, start=Bound(shared, False))]

    def lies_beyond(self, order: Order, position: Position) -> bool:
        """Whether its equal columns or its nulls alone put all of it after a position."""
        whole = replace(self, start=None, stop=None)
        return any(part is whole for part in whole.beyond(order, position))

    def before(self, order: Order, position: Position) -> Stretch:
        """A stretch that stops sooner, but has every row of this one before a position."""
        fixed, shared = dict(zip(self.columns, self.equal, strict=False)), tuple[Any, ...]()
        for column, value in zip(order.columns, position, strict=True):
            if column in fixed and fixed[column] == value:
                continue
            if column in fixed or column in self.nulls or value is None:
                return self.stopping(Bound(shared[:1], True))
            shared += (value,)
        return self.stopping(Bound(shared, False))

    def stopping(self, stop: Bound) -> Stretch:
        if not stop.values or (
            self.stop and self._misses(self.stop, stop.values, not self.reverse)
        ):
            return self
        return replace(self, stop=stop)

    def at_most(self, value: Any) -> Stretch:
        """The rows whose next column is no more than a value."""
        bound = Bound((value,), True)
        if not self.reverse:
            return self.stopping(bound)
        if self.start and self._misses(self.start, bound.values, True):
            return self
        return replace(self, start=bound)

    def _only(self, values: tuple[Any, ...]) -> Stretch:
        if not values:
            return self
        return replace(self, equal=self.equal + values, start=None, stop=None)

    @staticmethod
    def _misses(bound: Bound, values: tuple[Any, ...], is_upper: bool) -> bool:
        """Whether values lie outside a bound, as far as both go."""
        count = min(len(values), len(bound.values))
        ours, theirs = values[:count], bound.values[:count]
        if ours == theirs:
            return not bound.inclusive
        return (ours > theirs) == is_upper
