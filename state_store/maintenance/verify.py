"""Checking a store's invariants, also while it is in use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

from state_store.bookkeeping import journal, spans
from state_store.bookkeeping.block_records import load_block
from state_store.bookkeeping.bundles import bundle_of, bundle_span
from state_store.bookkeeping.chain import check_parents, follow
from state_store.bookkeeping.head import ChainEnd, Head
from state_store.bookkeeping.log import undoing
from state_store.bookkeeping.reader import Reader
from state_store.errors import ForkError, StateStoreError, show
from state_store.results import Progress
from state_store.schema.codec import Codec
from state_store.storage import PAGE, Lookup, Rows, Scan, StoredRow, pages
from state_store.storage.layout import BLOCKS, BUNDLES
from state_store.storage.versions import holds, is_delete

MAX_PROBLEMS = 100


def verify(reader: Reader, progress: Progress | None) -> list[str]:
    head = reader.fresh()
    report = progress or (lambda what, rows: None)
    checks = [_head(reader, head), _blocks(reader, report)]
    checks += [_Table(reader, name, report).problems() for name in reader.catalog.stored]
    return list(islice(chain.from_iterable(checks), MAX_PROBLEMS))


def _head(reader: Reader, head: Head) -> Iterator[str]:
    tip = head.height
    for name, covered in head.covered.items():
        if covered and (covered[-1][1] > tip or covered[0][0] < reader.catalog.starts.get(name, 0)):
            yield f"{name}: its coverage reaches below its start or above the tip"
    for name, floor in head.floors.items():
        if floor > spans.reach(head.covered.get(name, ()), reader.catalog.starts.get(name, 0)):
            yield f"{name}: its floor {floor} is above its consensus height"
    head, (newest,) = reader.read(Scan(BLOCKS, 1, reverse=True))
    block = load_block(newest[0]) if newest else None
    if block and (head.tip is None or block.number > head.tip):
        yield f"block {block.number} is recorded above the tip, {head.tip}"
        return
    if head.format == 1 and block and block.number != head.tip:
        block = None  # that format kept only the hash at the tip
    if head.chain.hash != (block.hash if block else None):
        yield f"the record of the tip's block, {head.tip}, is missing or has another hash"


def _snapshots(reader: Reader, scan: Scan) -> Iterator[tuple[Head, Rows, bool]]:
    """Each page with its head, and whether nothing was committed since the page before."""
    heads: list[Head] = []

    def read(query: Scan) -> Rows:
        head, (rows,) = reader.read(query)
        heads[:] = *heads[-1:], head
        return rows

    for rows in pages(read, scan):
        yield heads[-1], rows, heads[0].revision == heads[-1].revision


def _blocks(reader: Reader, progress: Progress) -> Iterator[str]:
    end, count = ChainEnd(), 0
    for head, rows, unchanged in _snapshots(reader, Scan(BLOCKS, PAGE)):
        end = end if unchanged else ChainEnd()
        blocks = list(map(load_block, rows))
        try:
            check_parents(reader, end.hash, blocks, () if unchanged else [blocks[0].number])
        except ForkError as error:
            if reader.fresh().undo_position == head.undo_position:
                yield str(error).partition(";")[0]
        for block in blocks:
            try:
                end = follow(end, block)
            except StateStoreError as error:
                end = follow(ChainEnd(), block)
                yield str(error).partition(";")[0]
        progress("blocks", count := count + len(rows))


class _Table:
    def __init__(self, reader: Reader, name: str, progress: Progress) -> None:
        self._reader = reader
        self._codec: Codec = reader.catalog.whole(name)
        self._progress = progress
        self._table = self._codec.table

    def problems(self) -> Iterator[str]:
        for problem in self._rows():
            yield f"{self._codec.name}: {problem}"

    def _rows(self) -> Iterator[str]:
        reader, codec = self._reader, self._codec
        began, count = reader.fresh(), 0
        floor = began.floors.get(codec.name, -1)
        # The writes in each bundle, as a number and a checksum of their heights and keys.
        counts: Counter[int] = Counter()
        sums: Counter[int] = Counter()
        previous: StoredRow | None = None
        head, scan = began, Scan(codec.table, reader.page_rows(codec))
        for head, rows, unchanged in _snapshots(reader, scan):
            yield from filter(None, map(self._bad_value, rows))
            if codec.declaration.in_blocks:
                yield from self._bad_heights(head, rows)
                for row in rows:
                    if (height := row[codec.table.lower]) > floor:
                        counts[bundle := bundle_of(height)] += 1
                        sums[bundle] += hash((height, codec.table.key_of(row)))
            if codec.kind == "entity":
                for row in rows:
                    if previous and (unchanged or row is not rows[0]):
                        yield from self._bad_end(head, previous, row)
                    previous = row
            self._progress(codec.name, count := count + len(rows))
        if previous and reader.fresh().revision == head.revision:
            yield from self._bad_end(head, previous, None)
        if codec.declaration.in_blocks:
            yield from self._bad_totals(began, counts, sums)

    def _name(self, row: StoredRow) -> str:
        key = self._codec.table.key_of(row)
        try:
            return show(self._codec.decode_key(key))
        except Exception:
            return show(key)

    def _bad_value(self, row: StoredRow) -> str | None:
        codec, table = self._codec, self._table
        if is_delete(table, row):
            return None
        try:
            again = codec.encode(codec.decode(row), 0)[1]
            if (table.key_of(again), again[table.fields]) == (table.key_of(row), row[table.fields]):
                return None
        except Exception:  # a damaged value can break its decoder in any way
            pass
        return f"a row of {self._name(row)} holds a value that its field cannot have"

    def _bad_heights(self, head: Head, rows: Rows) -> Iterator[str]:
        at = {row[self._table.lower]: row for row in rows}
        later, (found,) = self._reader.read(Lookup(BLOCKS, sorted(at)))
        recorded, covered = {row[0] for row in found}, head.covered.get(self._codec.name, ())
        tip = head.height
        for height, row in at.items():
            if height > tip:
                yield f"{self._name(row)} is written at {height}, above the tip"
            elif not spans.holds(covered, height):
                yield f"{self._name(row)} is written at {height}, which is not covered"
            elif height not in recorded and later.undo_position == head.undo_position:
                yield f"{self._name(row)} is written at {height}, which has no block record"

    def _bad_end(self, head: Head, row: StoredRow, following: StoredRow | None) -> Iterator[str]:
        """A version ends exactly where its key's next write is, and the last one is live."""
        table = self._table
        lower, upper = row[table.lower], row[table.upper]
        same = following is not None and table.key_of(following) == table.key_of(row)
        expected = following[table.lower] if following and same else None
        if upper in (lower, expected):
            return
        if not holds(upper, head.floors.get(table.name, -1)) and lower < upper:
            return  # prune has removed the version that followed
        what = f"the version of {self._name(row)} from {lower}"
        if expected is not None and holds(upper, expected):
            yield f"{what} overlaps the one from {expected}" + ", and is live" * (upper is None)
        else:
            yield f"{what} ends at {upper}, where nothing is written"

    def _bad_totals(self, began: Head, counts: Counter[int], sums: Counter[int]) -> Iterator[str]:
        """Rows, journal and bundles must tell of the same writes, where no one has moved them."""
        reader, codec, name = self._reader, self._codec, self._codec.name
        floor, tip = began.floors.get(name, -1), began.height
        journalled: Counter[int] = Counter()
        for height, writes, keys in journal.entries(reader, codec.table, floor + 1, tip):
            journalled[bundle_of(height)] += writes
            sums[bundle_of(height)] -= sum(hash((height, key)) for key in keys)
        bundles = {row[1]: row for row in reader.walk(Scan(BUNDLES, PAGE, equal=(name,)))}
        head = reader.fresh()
        moved = min(
            (entry.first for entry in undoing(reader, began.position, head)), default=tip + 1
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
