"""Copying a store as it stood at one moment, while it goes on being used.

No backend can hold a snapshot for as long as that takes. So the newest blocks, which a
reorganisation may soon replace, are read at once. The history below them only changes in ways
that can be undone as it is read: later writes are left out, and pruning raises the copy's floor.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from msgspec.structs import replace

from state_store.blocks import load_block
from state_store.bookkeeping import spans
from state_store.bookkeeping.chain import with_newest
from state_store.bookkeeping.coverage import consensus
from state_store.bookkeeping.head import Draft, Head
from state_store.errors import BackendError, StateStoreError
from state_store.fields.types import stored_size
from state_store.maintenance import migration
from state_store.maintenance.upgrade import upgrade
from state_store.reads import history
from state_store.reads.feed import upsets
from state_store.reads.references import Pin, locate
from state_store.results import Progress
from state_store.schema.codec import Codec
from state_store.session import EVERYTHING, PAGE, Session
from state_store.storage import Erase, Insert, Scan, StoredRow, Table
from state_store.storage.layout import BLOCKS, BUNDLES, CURSORS, JOURNAL, LOG
from state_store.writes.encoding import Scale, Staged
from state_store.writes.splice import splice

_RECENT_HEIGHTS = 64
_RECENT_BYTES = 128 * 2**20
_ATTEMPTS = 5
_RECENT_ATTEMPTS = 200


class _MovedError(Exception):
    """The source changed in a way that cannot be undone, so the copy must begin again."""


class _TooLargeError(Exception):
    """The newest blocks do not fit in memory, so fewer of them must be read at once."""


def copy(source: Session, target: Session, start: object, progress: Progress | None) -> None:
    for _ in range(_ATTEMPTS):
        moment = _capture(source, start)
        created = migration.create_unfinished(target, moment.codecs)
        try:
            _Copy(source, target, moment, progress).run()
            return
        except BaseException as error:
            with suppress(StateStoreError):
                target.drop(created)
            target.forget()
            if not isinstance(error, _MovedError):
                raise
    raise _too_busy()


def _too_busy() -> BackendError:
    return BackendError(
        "the source keeps being rewritten or pruned under the copy; pause its backfills and "
        "pruning, and copy again",
        retryable=True,
    )


def _capture(source: Session, start: object) -> _Moment:
    recent = _RECENT_HEIGHTS
    for _ in range(_RECENT_ATTEMPTS):
        try:
            return _Moment(source, None if start is None else locate(source, start)[1], recent)
        except _TooLargeError:
            recent //= 4
        except _MovedError:
            pass
    raise _too_busy()


class _Moment:
    """A head, with its cursors, its bundles and its blocks above the height `settled`."""

    def __init__(self, source: Session, start: Pin | None, recent: int) -> None:
        self._source = source
        head, (self.cursors, self.bundles) = source.read(
            Scan(CURSORS, EVERYTHING), Scan(BUNDLES, EVERYTHING)
        )
        schema = source.schema
        self.head = head
        self.codecs = [schema.whole(name) for name in schema.stored]
        self.floors = dict(head.floors)
        for codec in self.codecs:
            if start and codec.kind == "entity" and schema.starts[codec.name] <= start.height:
                start.check(head, codec)
                self.floors[codec.name] = start.height
        tip = head.tail.height
        self.settled = max(tip - recent, -1, *self.floors.values())

        above = Scan(BLOCKS, PAGE, first=self.settled + 1, last=tip)
        self.records = list(source.walk(above))
        self.recent = {row[0]: Staged(load_block(row), {}) for row in self.records}
        written, size = list[tuple[Codec, StoredRow]](), 0
        for codec in self.codecs:
            for span in spans.within(head.covered.get(codec.name, ()), self.settled + 1, tip):
                for rows in history.writes(source, codec, *span):
                    if (size := size + codec.size(rows, len(rows))) > _RECENT_BYTES:
                        raise _TooLargeError
                    written += [(codec, row) for row in rows]
        if any(floor > self.settled for floor in self.check(tip).floors.values()):
            raise _MovedError
        for codec, row in written:
            lower = codec.table.width
            if codec.kind == "entity" and row[lower + 1] != row[lower]:
                row = (*row[: lower + 1], None, *row[lower + 2 :])
            self.recent[row[lower]].writes.setdefault(codec, {})[codec.table.key_of(row)] = row

    def check(self, height: int) -> Head:
        """The source's head now, if what this moment covered up to a height is still there."""
        source, head = self._source, self._source.fresh()
        for entry in upsets(source, self.head.position, head):
            if entry.first <= height:
                raise _MovedError
        for name, floor in head.floors.items():
            if name in self.head.covered and floor > consensus(source, self.head, name):
                raise _MovedError
        if head.schema != self.head.schema:
            raise _MovedError
        return head


class _Copy:
    def __init__(
        self, source: Session, target: Session, moment: _Moment, progress: Progress | None
    ) -> None:
        self._source = source
        self._target = target
        self._moment = moment
        self._progress = progress or (lambda what, rows: None)

    def run(self) -> None:
        moment, walk = self._moment, self._source.walk
        self._insert(BLOCKS, chain(walk(Scan(BLOCKS, PAGE, last=moment.settled)), moment.records))
        # Before the rows. Prune erases the journal as it goes, and a version that was copied
        # without its entry could never be pruned from the copy.
        journal = (row for row in walk(Scan(JOURNAL, PAGE)) if self._keeps(row[0], row[1]))
        self._insert(JOURNAL, (row for row in journal if row[1] > moment.floors.get(row[0], -1)))
        for codec in moment.codecs:
            rows = walk(Scan(codec.table, self._source.page_rows(codec)))
            if codec.kind == "entity":
                rows = self._versions(codec, rows)
            elif codec.kind == "event":
                rows = (row for row in rows if self._keeps(codec.name, row[codec.table.width]))
            self._insert(codec.table, rows)
        self._insert(LOG, walk(Scan(LOG, PAGE, last=moment.head.position)))
        self._insert(CURSORS, moment.cursors)
        latest = moment.check(moment.settled)
        for blocks in self._recent_batches():
            self._target.transact(partial(self._add_recent, blocks))
        self._insert(BUNDLES, moment.bundles)
        self._target.transact(lambda draft: self._publish(draft, latest))
        upgrade(self._target)

    def _keeps(self, name: str, height: int) -> bool:
        covered = self._moment.head.covered.get(name, ())
        return height <= self._moment.settled and spans.holds(covered, height)

    def _versions(self, codec: Codec, rows: Iterable[StoredRow]) -> Iterator[StoredRow]:
        """The settled versions, each ending where it would if no other write had been made."""
        name, lower = codec.name, codec.table.width
        upper, floor = lower + 1, self._moment.floors.get(name, -1)
        # A version that was ended by a write that is left out: the next one kept ends it instead.
        open_ended: StoredRow | None = None
        for row in chain(rows, [()]):
            if row and not self._keeps(name, row[lower]):
                continue
            if open_ended:
                end = row[lower] if row[:lower] == open_ended[:lower] else None
                yield (*open_ended[:upper], end, *open_ended[upper + 1 :])
                open_ended = None
            if row and (row[upper] is None or not self._keeps(name, row[upper])):
                open_ended = row
            elif row and row[upper] > floor:
                yield row

    def _insert(self, table: Table, rows: Iterable[StoredRow]) -> None:
        bounds = self._target.batch
        most = max(1, bounds.statements // 2) * bounds.rows_per_statement
        unsized = [n for n, column in enumerate(table.columns) if column.type.size is None]
        fixed = 32 + sum(column.type.size or 0 for column in table.columns)
        values: list[Any] = []
        count = size = 0
        for count, row in enumerate(rows, 1):
            values += row
            size += fixed
            for n in unsized:
                size += stored_size(row[n])
            if size >= bounds.bytes // 2 or count % most == 0:
                self._moment.check(self._moment.settled)
                self._target.write(Insert(table, values))
                self._progress(table.name, count)
                values, size = [], 0
        if values:
            self._target.write(Insert(table, values))
            self._progress(table.name, count)

    def _recent_batches(self) -> Iterator[list[Staged]]:
        scale, load, tables = Scale(self._target), 0.0, set[Codec]()
        batch: list[Staged] = []
        for staged in self._moment.recent.values():
            share = scale.measure(staged.writes)[2]
            if batch and not scale.fits(load + share, len(tables.union(staged.writes))):
                yield batch
                batch, load, tables = [], 0.0, set()
            batch.append(staged)
            load += share
            tables.update(staged.writes)
        if batch:
            yield batch

    def _add_recent(self, blocks: list[Staged], draft: Draft) -> None:
        target, covered = self._target, self._moment.head.covered
        first, last = blocks[0].block.number, blocks[-1].block.number
        so_far = {name: spans.within(covered[name], 0, first - 1) for name in covered}
        draft.before = replace(draft.before, covered=so_far)
        splice(target, draft, target.schema.starts, first, last, blocks)
        # The source's own counts replace those that the splice adds.
        draft.writes.append(Erase(BUNDLES, list(target.schema.starts)))

    def _publish(self, draft: Draft, latest: Head) -> None:
        moment, head = self._moment, draft.head
        head.unfinished, head.schema = None, head.revision
        draft.move_tip(with_newest(self._target, moment.head.tail))
        head.covered = moment.head.covered
        head.floors = {
            name: max(moment.floors.get(name, 0), latest.floors.get(name, 0))
            for name in {*moment.floors, *latest.floors}
        }
        head.position = moment.head.position
        if moment.head.shared_hashes or not moment.head.upgraded:
            head.unkeyed_from = 0  # the records were copied as they were
        head.dropped = min(latest.dropped, head.position)
