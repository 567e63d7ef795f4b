"""Checking a store's invariants, also while it is in use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

from state_store.blocks import load_block
from state_store.bookkeeping import journal, spans
from state_store.bookkeeping.chain import check_parents, follow
from state_store.bookkeeping.coverage import bundle_of, bundle_span
from state_store.bookkeeping.head import Head, Tail
from state_store.errors import ForkError, StateStoreError, show
from state_store.reads.feed import upsets
from state_store.results import Progress
from state_store.schema.codec import Codec
from state_store.session import PAGE, Rows, Session
from state_store.storage import Lookup, Scan, StoredRow, pages
from state_store.storage.layout import BLOCKS, BUNDLES

MAX_PROBLEMS = 100


def verify(session: Session, progress: Progress | None) -> list[str]:
    head = session.fresh()
    report = progress or (lambda what, rows: None)
    checks = [_head(session, head), _blocks(session, report)]
    checks += [_Table(session, name, report).problems() for name in session.schema.stored]
    return list(islice(chain.from_iterable(checks), MAX_PROBLEMS))


def _head(session: Session, head: Head) -> Iterator[str]:
    tip = head.tail.height
    for name, covered in head.covered.items():
        if covered and (covered[-1][1] > tip or covered[0][0] < session.schema.starts.get(name, 0)):
            yield f"{name}: its coverage reaches below its start or above the tip"
    for name, floor in head.floors.items():
        if floor > spans.reach(head.covered.get(name, ()), session.schema.starts.get(name, 0)):
            yield f"{name}: its floor {floor} is above its consensus height"
    head, (newest,) = session.read(Scan(BLOCKS, 1, reverse=True))
    block = load_block(newest[0]) if newest else None
    if block and (head.tail.tip is None or block.number > head.tail.tip):
        yield f"block {block.number} is recorded above the tip, {head.tail.tip}"
        return
    if head.format == 1 and block and block.number != head.tail.tip:
        block = None  # that format kept only the hash at the tip
    if head.tail.hash != (block.hash if block else None):
        yield f"the record of the tip's block, {head.tail.tip}, is missing or has another hash"


def _snapshots(session: Session, scan: Scan) -> Iterator[tuple[Head, Rows, bool]]:
    """Each page with its head, and whether nothing was committed since the page before."""
    heads: list[Head] = []

    def read(query: Scan) -> Rows:
        head, (rows,) = session.read(query)
        heads[:] = *heads[-1:], head
        return rows

    for rows in pages(read, scan):
        yield heads[-1], rows, heads[0].revision == heads[-1].revision


def _blocks(session: Session, progress: Progress) -> Iterator[str]:
    tail, count = Tail(), 0
    for head, rows, unchanged in _snapshots(session, Scan(BLOCKS, PAGE)):
        tail = tail if unchanged else Tail()
        blocks = list(map(load_block, rows))
        try:
            check_parents(session, tail.hash, blocks, () if unchanged else [blocks[0].number])
        except ForkError as error:
            if session.fresh().upset == head.upset:
                yield str(error).partition(";")[0]
        for block in blocks:
            try:
                tail = follow(tail, block)
            except StateStoreError as error:
                tail = follow(Tail(), block)
                yield str(error).partition(";")[0]
        progress("blocks", count := count + len(rows))


class _Table:
    def __init__(self, session: Session, name: str, progress: Progress) -> None:
        self._session = session
        self._codec: Codec = session.schema.whole(name)
        self._progress = progress
        self._lower = self._codec.table.width

    def problems(self) -> Iterator[str]:
        for problem in self._rows():
            yield f"{self._codec.name}: {problem}"

    def _rows(self) -> Iterator[str]:
        session, codec = self._session, self._codec
        began, count = session.fresh(), 0
        # The writes in each bundle, as a number and a checksum of their heights and keys.
        counts: Counter[int] = Counter()
        sums: Counter[int] = Counter()
        previous: StoredRow | None = None
        head, scan = began, Scan(codec.table, session.page_rows(codec))
        for head, rows, unchanged in _snapshots(session, scan):
            yield from filter(None, map(self._bad_value, rows))
            if codec.declaration.in_blocks:
                yield from self._bad_heights(head, rows)
                for row in rows:
                    height = row[self._lower]
                    if height > began.floors.get(codec.name, -1):
                        counts[bundle_of(height)] += 1
                        sums[bundle_of(height)] += hash((height, codec.table.key_of(row)))
            if codec.kind == "entity":
                for row in rows:
                    if previous and (unchanged or row is not rows[0]):
                        yield from self._bad_link(head, previous, row)
                    previous = row
            self._progress(codec.name, count := count + len(rows))
        if previous and session.fresh().revision == head.revision:
            yield from self._bad_link(head, previous, None)
        if codec.declaration.in_blocks:
            yield from self._bad_totals(began, counts, sums)

    def _name(self, row: StoredRow) -> str:
        key = self._codec.table.key_of(row)
        try:
            return show(self._codec.decode_key(key))
        except Exception:
            return show(key)

    def _bad_value(self, row: StoredRow) -> str | None:
        codec, lower = self._codec, self._lower
        if codec.kind == "entity" and row[lower] == row[lower + 1]:
            return None
        try:
            again = codec.encode(codec.decode(row), 0)[1]
            values = len(row) - len(codec.declaration.fields)
            if (again[:lower], again[values:]) == (row[:lower], row[values:]):
                return None
        except Exception:  # a damaged value can break its decoder in any way
            pass
        return f"a row of {self._name(row)} holds a value that its field cannot have"

    def _bad_heights(self, head: Head, rows: Rows) -> Iterator[str]:
        at = {row[self._lower]: row for row in rows}
        later, (found,) = self._session.read(Lookup(BLOCKS, sorted(at)))
        recorded, covered = {row[0] for row in found}, head.covered.get(self._codec.name, ())
        for height, row in at.items():
            if head.tail.tip is None or height > head.tail.tip:
                yield f"{self._name(row)} is written at {height}, above the tip"
            elif not spans.holds(covered, height):
                yield f"{self._name(row)} is written at {height}, which is not covered"
            elif height not in recorded and later.upset == head.upset:
                yield f"{self._name(row)} is written at {height}, which has no block record"

    def _bad_link(self, head: Head, row: StoredRow, following: StoredRow | None) -> Iterator[str]:
        """A version ends exactly where its key's next write is, and the last one is live."""
        lower, upper = row[self._lower : self._lower + 2]
        same = following is not None and following[: self._lower] == row[: self._lower]
        expected = following[self._lower] if following and same else None
        pruned = upper is not None and upper <= head.floors.get(self._codec.name, -1)
        if upper in (lower, expected) or (pruned and lower < upper):
            return
        what = f"the version of {self._name(row)} from {lower}"
        if expected is not None and (upper is None or upper > expected):
            yield f"{what} overlaps the one from {expected}" + ", and is live" * (upper is None)
        else:
            yield f"{what} ends at {upper}, where nothing is written"

    def _bad_totals(self, began: Head, counts: Counter[int], sums: Counter[int]) -> Iterator[str]:
        """Rows, journal and bundles must tell of the same writes, where no one has moved them."""
        session, codec, name = self._session, self._codec, self._codec.name
        floor, tip = began.floors.get(name, -1), began.tail.height
        journalled: Counter[int] = Counter()
        for height, writes, keys in journal.entries(session, codec.table, floor + 1, tip):
            journalled[bundle_of(height)] += writes
            sums[bundle_of(height)] -= sum(hash((height, key)) for key in keys)
        bundles = {row[1]: row for row in session.walk(Scan(BUNDLES, PAGE, equal=(name,)))}
        head = session.fresh()
        moved = min(
            (entry.first for entry in upsets(session, began.position, head)), default=tip + 1
        )
        for number in sorted({*counts, *journalled, *bundles}):
            first, last = bundle_span(number)
            writes, revision = bundles[number][2:] if number in bundles else (0, 0)
            pruning = floor < head.floors.get(name, -1) >= first
            if revision > began.revision or pruning or (moved <= min(last, tip)):
                continue
            if counts[number] != journalled[number] or (codec.kind == "entity" and sums[number]):
                yield f"its rows and its journal disagree in blocks {first} to {last}"
            elif first > floor and writes != counts[number]:
                yield f"bundle {number} counts {writes} writes, and holds {counts[number]}"
