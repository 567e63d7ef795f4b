"""Copying a store as it stood at one moment, while it goes on being used.

No backend can hold a snapshot for as long as that takes. So the newest blocks, which a
reorganisation may soon replace, are read at once. The history below them only changes in ways
that can be undone as it is read: later writes are left out, and pruning raises the copy's floor.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain

from state_store.bookkeeping import log, spans
from state_store.bookkeeping.block_records import load_block
from state_store.bookkeeping.chain import with_newest
from state_store.bookkeeping.coverage import consensus
from state_store.bookkeeping.draft import Draft
from state_store.bookkeeping.head import Head
from state_store.bookkeeping.reader import Reader
from state_store.errors import BackendError, StateStoreError
from state_store.maintenance import migration
from state_store.maintenance.upgrade import upgrade
from state_store.reads import history
from state_store.reads.references import Pin, locate
from state_store.results import Progress
from state_store.schema.codec import Codec
from state_store.storage import EVERYTHING, PAGE, Erase, Scan, StoredRow, Table, chunks
from state_store.storage.layout import BLOCKS, BUNDLES, CURSORS, JOURNAL, LOG
from state_store.storage.versions import ending_at, holds, is_delete
from state_store.writes import operations
from state_store.writes.batching import pieces
from state_store.writes.committer import Committer
from state_store.writes.encoding import EncodedBlock
from state_store.writes.operations import CopyRows, Replace

#: How many of the newest heights are read at once, and the most memory that they may take.
_RECENT_HEIGHTS = 64
_RECENT_BYTES = 128 * 2**20
#: How often the whole copy is begun, and how often the newest heights are read for each.
_ATTEMPTS = 5
_RECENT_ATTEMPTS = 200


class _MovedError(Exception):
    """The source changed in a way that cannot be undone, so the copy must begin again."""


class _TooLargeError(Exception):
    """The newest blocks do not fit in memory, so fewer of them must be read at once."""


def copy(source: Reader, target: Committer, start: object, progress: Progress | None) -> None:
    for _ in range(_ATTEMPTS):
        if (moment := _capture(source, start)) is None:
            break
        migration.create_unfinished(target.transactions, moment.codecs)
        try:
            _Copy(source, target, moment, progress).run()
            return
        except BaseException as error:
            with suppress(StateStoreError):
                migration.drop(target)
            if not isinstance(error, _MovedError):
                raise
    raise BackendError(
        "the source keeps being rewritten or pruned under the copy; pause its backfills and "
        "pruning, and copy again",
        retryable=True,
    )


def _capture(source: Reader, start: object) -> _Moment | None:
    recent = _RECENT_HEIGHTS
    for _ in range(_RECENT_ATTEMPTS):
        try:
            return _Moment(source, None if start is None else locate(source, start)[1], recent)
        except _TooLargeError:
            recent //= 4
        except _MovedError:
            pass
    return None


def _with_bools(table: Table, rows: Iterable[StoredRow]) -> Iterable[StoredRow]:
    """SQLite gives booleans back as 0 and 1, which another engine may not take for equal."""
    flags = {n for n, column in enumerate(table.columns) if column.type.stored is bool}
    if not flags:
        return rows
    return (
        tuple([bool(it) if n in flags and it is not None else it for n, it in enumerate(row)])
        for row in rows
    )


class _Moment:
    """A head, with its cursors, its bundles and its blocks above the height `settled`."""

    def __init__(self, source: Reader, start: Pin | None, recent: int) -> None:
        self._source = source
        head, (self.cursors, self.bundles) = source.read(
            Scan(CURSORS, EVERYTHING), Scan(BUNDLES, EVERYTHING)
        )
        catalog, tip = source.catalog, head.height
        self.head = head
        self.codecs = [catalog.whole(name) for name in catalog.stored]
        self.floors = dict(head.floors)
        for codec in self.codecs:
            if start and codec.kind == "entity" and catalog.starts[codec.name] <= start.height:
                start.check(head, codec)
                self.floors[codec.name] = start.height
        self.settled = max(tip - recent, -1, *self.floors.values())

        self.records = list(source.walk(Scan(BLOCKS, PAGE, first=self.settled + 1, last=tip)))
        written = list(self._recent_rows())
        if any(floor > self.settled for floor in self.check(tip).floors.values()):
            raise _MovedError
        self.recent = {row[0]: EncodedBlock(load_block(row), {}) for row in self.records}
        for codec, row in written:
            table = codec.table
            if table.versioned and not is_delete(table, row):
                row = ending_at(table, row, None)
            self.recent[row[table.lower]].tables.setdefault(codec, {})[table.key_of(row)] = row

    def check(self, height: int) -> Head:
        """The source's head now, if what this moment covered up to a height is still there."""
        source, head = self._source, self._source.fresh()
        if any(entry.first <= height for entry in log.undoing(source, self.head.position, head)):
            raise _MovedError
        for name, floor in head.floors.items():
            if name in self.head.covered and floor > consensus(source, self.head, name):
                raise _MovedError
        if head.catalog_revision != self.head.catalog_revision:
            raise _MovedError
        return head

    def _recent_rows(self) -> Iterator[tuple[Codec, StoredRow]]:
        size, head = 0, self.head
        for codec in self.codecs:
            for span in spans.within(
                head.covered.get(codec.name, ()), self.settled + 1, head.height
            ):
                for rows in history.writes(self._source, codec, *span):
                    if (size := size + codec.table.size(rows, len(rows))) > _RECENT_BYTES:
                        raise _TooLargeError
                    yield from ((codec, row) for row in _with_bools(codec.table, rows))


class _Copy:
    def __init__(
        self, source: Reader, target: Committer, moment: _Moment, progress: Progress | None
    ) -> None:
        self._source = source
        self._target = target
        self._moment = moment
        self._progress = progress or (lambda what, rows: None)

    def run(self) -> None:
        moment, walk, transactions = self._moment, self._source.walk, self._target.transactions
        self._insert(BLOCKS, chain(walk(Scan(BLOCKS, PAGE, last=moment.settled)), moment.records))
        # The journal goes before the rows. Prune erases it as it goes, and a version that was
        # copied without its entry could never be pruned from the copy.
        unpruned = {
            name: self._kept(name, moment.floors.get(name, -1))
            for name in self._source.catalog.starts
        }
        self._insert(
            JOURNAL,
            (
                row
                for row in walk(Scan(JOURNAL, PAGE))
                if row[0] in unpruned and unpruned[row[0]](row[1])
            ),
        )
        for codec in moment.codecs:
            table, page = codec.table, self._source.page_rows(codec)
            rows = iter(_with_bools(table, walk(Scan(table, page))))
            if codec.declaration.in_blocks:
                kept, lower = self._kept(table.name), table.lower
                rows = (row for row in rows if kept(row[lower]))
            self._insert(table, self._versions(table, rows) if table.versioned else rows, page)
        self._insert(CURSORS, moment.cursors)
        transactions.run(self._cover_settled)
        self._target.commit_in_batches(self._recent_ranges())
        # Those commits made entries of their own, which the source's replace.
        position = self._target.reader.fresh().position
        transactions.write(
            Erase(LOG, None, (0, position)), Erase(BUNDLES, list(moment.head.covered))
        )
        self._insert(LOG, walk(Scan(LOG, PAGE, last=moment.head.position)))
        self._insert(BUNDLES, moment.bundles)
        latest = moment.check(moment.settled)
        transactions.run(lambda draft: self._publish(draft, latest))
        upgrade(transactions)

    def _kept(self, name: str, floor: int = -1) -> Callable[[int], bool]:
        """Tells whether a height is settled, covered by a table, and above a floor."""
        covered = self._moment.head.covered.get(name, ())
        kept = spans.within(covered, floor + 1, self._moment.settled)
        if len(kept) == 1:  # as it nearly always is, and a range is much quicker to ask
            return range(kept[0][0], kept[0][1] + 1).__contains__
        return partial(spans.holds, kept)

    def _versions(self, table: Table, rows: Iterable[StoredRow]) -> Iterator[StoredRow]:
        """The settled versions, each ending where it would if no other write had been made."""
        floor, key_of = self._moment.floors.get(table.name, -1), table.key_of
        kept = self._kept(table.name)
        # A version that was ended by a write that is left out: the next one kept ends it instead.
        unended: StoredRow | None = None
        for row in rows:
            if unended:
                end = row[table.lower] if key_of(row) == key_of(unended) else None
                yield ending_at(table, unended, end)
                unended = None
            upper = row[table.upper]
            if upper is None or not kept(upper):
                unended = row
            elif holds(upper, floor):
                yield row
        if unended:
            yield ending_at(table, unended, None)

    def _insert(self, table: Table, rows: Iterable[StoredRow], page: int = PAGE) -> None:
        count = 0

        def done(copied: Sequence[CopyRows], _: Head) -> None:
            nonlocal count
            self._progress(table.name, count := count + sum(len(it.rows) for it in copied))
            self._moment.check(self._moment.settled)

        cut = pieces(self._target.bounds, table, chunks(rows, page))
        self._target.commit_in_batches(
            (CopyRows(weight, table, some) for weight, some in cut), done=done
        )

    def _cover_settled(self, draft: Draft) -> None:
        head, settled = self._moment.head, self._moment.settled
        draft.move_tip(with_newest(draft.reader, head.chain))
        draft.head.covered = {
            name: spans.within(it, 0, settled) for name, it in head.covered.items()
        }

    def _recent_ranges(self) -> Iterator[Replace]:
        first, tables = self._moment.settled + 1, list(self._moment.head.covered)
        for height, block in self._moment.recent.items():
            yield operations.replace(first, height, block, tables, self._target.guard.fetched())
            first = height + 1

    def _publish(self, draft: Draft, latest: Head) -> None:
        moment, head = self._moment, draft.head
        head.unfinished, head.catalog_revision = None, head.revision
        head.covered = moment.head.covered
        head.floors = {
            name: max(moment.floors.get(name, 0), latest.floors.get(name, 0))
            for name in {*moment.floors, *latest.floors}
        }
        head.position = moment.head.position
        head.pruned_position = min(latest.pruned_position, head.position)
        if moment.head.shared_hashes or not moment.head.upgraded:
            head.unkeyed_from = 0  # the records were copied as they were
