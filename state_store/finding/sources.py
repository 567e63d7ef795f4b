"""Where a search gets its rows: the store as it is now, or as it was at a height."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from state_store.blocks import to_instant
from state_store.bookkeeping.block_records import is_by
from state_store.bookkeeping.head import Head
from state_store.bookkeeping.reader import Reader
from state_store.errors import NoSuchBlockError
from state_store.finding import early
from state_store.finding.stretches import Stretch
from state_store.limits import MAX_HEIGHT
from state_store.reads import past_pages
from state_store.reads.references import Pin
from state_store.reads.slices import Slice
from state_store.reads.times import place
from state_store.schema.codec import Codec
from state_store.storage import Lookup, Query, Rows, Scan, Seek, StoredKey, StoredRow, chunks
from state_store.storage.conditions import ALWAYS, Comparison, all_of, any_of, is_null
from state_store.storage.layout import BLOCKS
from state_store.storage.versions import anchors, holding

#: Anchors to a request, until enough rows are known to bound the walks of the others.
_ANCHORS_AT_ONCE = 5


class Walk(NamedTuple):
    """A stretch, and for closed versions their anchor."""

    stretch: Stretch
    anchor: int | None = None


class Source(Protocol):
    #: It changes whenever rows may have moved from one walk to another.
    revision: int

    def walks(self, stretches: list[Stretch]) -> list[list[Walk]]:
        """The walks that find these stretches' rows, in groups, with the most promising first."""

    def read(self, walks: Sequence[Walk], limits: Sequence[int]) -> list[Rows] | None:
        """Each walk's first rows, from one snapshot. None if a commit has outdated `walks`."""

    def visible(self, rows: Rows) -> Rows: ...

    def blocks(self, heights: list[int]) -> dict[int, StoredRow]:
        """The block records at these heights."""

    def first_height(self, time: datetime, *, inclusive: bool) -> int:
        """The lowest height whose block is later than a time, or as late."""


class Stored:
    """A table in the store at a pin or, without one, as the first read finds it."""

    def __init__(
        self,
        reader: Reader,
        codec: Codec,
        pin: Pin | None,
        *,
        checked: bool = False,
        hidden: Callable[[StoredKey], bool] | None = None,
    ) -> None:
        """With `checked`, a read is refused if the pin's height is not retained or covered."""
        self._reader, self._codec, self._table = reader, codec, codec.table
        self._pin, self._checked, self._hidden = pin, checked, hidden
        self.revision = 0
        #: The rows that were read in vain because their keys are hidden.
        self.passed_over: Rows = []
        self._top = self._top_in(reader.head)
        self._planned: list[int] | None = None

    def check(self) -> None:
        """Refuse the pin now if the newest head that the handle knows does."""
        if self._pin and (head := self._reader.head):
            self._pin.check(head, self._codec)

    def walks(self, stretches: list[Stretch]) -> list[list[Walk]]:
        self._planned = closed = self._anchors()
        if closed is None or self._pin is None:
            # A walk for nulls may pass the whole index and find none. Coming last, it has a bound.
            return [[Walk(it) for it in stretches if bool(it.nulls) == n] for n in (False, True)]
        height = self._pin.height
        if not self._table.versioned:
            return [[Walk(_up_to(it, height)) for it in stretches]]
        walks: dict[int, list[Walk]] = {height: []}
        for it in stretches:
            if it.index and it.index.fields:
                for anchor in closed:
                    walks.setdefault(anchor, []).append(Walk(_held(it, height, anchor), anchor))
                walks.setdefault(self._top, []).append(Walk(_held(it, height, None)))
            else:
                walks[height].append(Walk(self._by_key(it, height)))
        # Versions with a near anchor are few, and most of them hold at the height.
        nearest = sorted(filter(walks.get, walks), key=lambda anchor: abs(anchor - height))
        return [
            [it for at in some for it in walks[at]] for some in chunks(nearest, _ANCHORS_AT_ONCE)
        ]

    def read(self, walks: Sequence[Walk], limits: Sequence[int]) -> list[Rows] | None:
        table, pin = self._table, self._pin
        scans = list(map(self._scan, walks, limits))
        keyed = {n: it for n, it in enumerate(scans) if it.index and it.index.name == "_live"}
        keys = {
            n: table.key_of(it.equal) for n, it in keyed.items() if len(it.equal) == table.width
        }
        past = {} if self._planned is None else keyed
        queries: list[Query] = [it for n, it in enumerate(scans) if n not in keys and n not in past]
        height = pin.height if pin else MAX_HEIGHT
        if keys:
            queries.append(Seek(table, sorted(set(keys.values())), height))
        head, pages = self._read(*queries)
        self.revision = head.revision
        if self._anchors() != self._planned:
            return None
        if not (keys or past):
            return pages
        found = {
            table.key_of(it): [it] for it in holding(table, pages.pop() if keys else [], height)
        }
        scanned = iter(pages)
        return [
            found.get(keys[n], []) if n in keys else self._past(it) if n in past else next(scanned)
            for n, it in enumerate(scans)
        ]

    def early_rows(self) -> Rows | None:
        """All of the table's rows, if the pin is in the past and so early that they are few."""
        if self._pin is None or self._top <= self._pin.height:
            return None
        return early.rows_at(self._read, self._reader, self._table, self._pin.height, self._top)

    def visible(self, rows: Rows) -> Rows:
        if self._hidden is None:
            return rows
        key_of, hidden, kept = self._table.key_of, self._hidden, Rows()
        for row in rows:
            (self.passed_over if hidden(key_of(row)) else kept).append(row)
        return kept

    def blocks(self, heights: list[int]) -> dict[int, StoredRow]:
        return {row[0]: row for row in self._read(Lookup(BLOCKS, heights))[1][0]} if heights else {}

    def first_height(self, time: datetime, *, inclusive: bool) -> int:
        if self._pin is None:
            self._read()  # this pins the tip, so that blocks which come later do not count
        try:
            return place(self._reader, time, strictly=inclusive).between[0]
        except NoSuchBlockError:
            # A block without a timestamp leaves no doubt if it is above the pin.
            height = self._pin.height if self._pin else MAX_HEIGHT
            (seconds, micros), newest = to_instant(time), Scan(BLOCKS, 1, last=height, reverse=True)
            if all(is_by(it, (seconds, micros - inclusive)) for it in self._reader.rows(newest)):
                return height + 1
            raise

    def _read(self, *queries: Query) -> tuple[Head, list[Rows]]:
        head, pages = self._reader.read(*queries)
        if self._pin is None:
            if self._codec.declaration.in_blocks:
                self._pin = Pin(self._reader, head, head.height, head.height)
        elif self._checked:
            self._pin.check(head, self._codec)
        else:
            self._pin.check_unchanged(head, self._codec)
        self._top = self._top_in(head)
        return head, pages

    def _top_in(self, head: Head | None) -> int:
        """The highest height that may have written the table."""
        covered = head and head.covered.get(self._codec.name)
        return covered[-1][1] if covered else -1

    def _anchors(self) -> list[int] | None:
        """Where the closed versions that hold at the pin are. None if the pin is at the top."""
        if self._pin is None or self._top <= self._pin.height:
            return None
        start = self._reader.catalog.starts[self._codec.name]
        return anchors(max(self._pin.height, 0), start, self._top - 1)

    def _scan(self, walk: Walk, limit: int) -> Scan:
        scan = walk.stretch.scan(self._table, limit)
        if walk.anchor is not None and scan.index:
            stored = self._reader.catalog.whole(self._codec.name).table
            scan.index, scan.equal = stored.closed_twin(scan.index), (walk.anchor, *scan.equal)
        return scan

    def _by_key(self, stretch: Stretch, height: int) -> Stretch:
        """Past rows by key take a seek each. With a filter, the engine had better test them all."""
        if stretch.equal or stretch.where == ALWAYS:
            return stretch
        holds = any_of([is_null("_upper"), Comparison("_upper", "gt", height)])
        where = all_of([stretch.where, Comparison("_lower", "lte", height), holds])
        return replace(stretch, index=None, where=where)

    def _past(self, scan: Scan) -> Rows:
        assert self._pin is not None
        keys = Slice(scan.equal, scan.after, scan.reverse, scan.first, scan.last, scan.until)
        return past_pages.rows_at(
            self._read, self._reader, self._codec, self._pin.height, keys, scan.limit
        )


def _held(stretch: Stretch, height: int, anchor: int | None) -> Stretch:
    """Only the versions that hold at a height. Each one holds at its anchor."""
    if anchor is not None and anchor <= height:
        return replace(stretch, where=all_of([stretch.where, Comparison("_upper", "gt", height)]))
    return _up_to(stretch, height)


def _up_to(stretch: Stretch, height: int) -> Stretch:
    """Only the rows that were written up to a height."""
    if stretch.columns[len(stretch.equal) :][:1] == ("_lower",):
        return stretch.at_most(height)
    return replace(stretch, where=all_of([stretch.where, Comparison("_lower", "lte", height)]))
