"""The committer: every operation becomes a commit here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain, groupby
from typing import Any, TypeAlias, cast

from state_store.blocks import Block, Cursor, check_block
from state_store.bookkeeping.draft import Draft
from state_store.bookkeeping.head import Head
from state_store.bookkeeping.transactions import Transactions
from state_store.errors import BackendError
from state_store.results import RevertReport
from state_store.storage import Insert
from state_store.writes import batching, operations, ranges, records, revert
from state_store.writes.encoding import EncodedBlock, encode
from state_store.writes.guard import Guard
from state_store.writes.operations import Append, CopyRows, Operation, Replace, Undo, UpsertRows

#: Adds its caller's own checks and writes to the plan of some operations.
Extra: TypeAlias = Callable[[Draft, Sequence[Any]], object]
#: Told of operations once they are durable, and of the head that they led to.
Done: TypeAlias = Callable[[Sequence[Any], Head], object]


class Committer:
    def __init__(self, transactions: Transactions) -> None:
        self.transactions = transactions
        self.reader = transactions.reader
        self.bounds = self.reader.bounds
        self.guard = Guard(self.reader)

    def apply_block(self, block: Block, mutations: Iterable[Any], cursor: Cursor | None) -> None:
        height = check_block(block).number
        try:
            append = operations.append(
                encode(self.reader, EncodedBlock(block, {}), mutations, cursor)
            )
            batching.warn_if_oversized(self.bounds, height, append.weight)
            self.commit(
                [append], lambda draft, _: self.guard.admit_block(draft.before.chain, height)
            )
        except BaseException:
            self.guard.note_failed_heights(height)
            raise

    def revert(self, undo: Undo, *, dry_run: bool = False) -> RevertReport:
        if dry_run:
            return cast(RevertReport, self.plan([undo], None, self.transactions.draft())[1])
        self.reader.lifetime.check_open()  # in a forked child, the lock may never be released
        try:
            with self.transactions.lock:
                report = cast(RevertReport, self.commit([undo]))
                self.guard.note_revert()
        except BaseException:
            self.guard.note_failed_revert()
            raise
        return report

    def commit_in_batches(
        self, operations: Iterable[Operation], extra: Extra | None = None, done: Done | None = None
    ) -> None:
        for batch in batching.batches(self.bounds, operations):
            self.commit(batch, extra, done)
            batch.clear()  # or it would stay in memory while the next is packed

    def commit(
        self, batch: Sequence[Operation], extra: Extra | None = None, done: Done | None = None
    ) -> RevertReport | None:
        """Commit a batch, and return the report of its revert, if it has one.

        If it fails and the database is not at fault, halving finds the operation to blame. Those
        before it are committed, and then its error is raised.
        """
        start, size, report = 0, len(batch), None
        while some := batch[start : start + size]:
            plan = partial(self.plan, some, extra)
            try:
                head, report = self.transactions.run(plan, optimistic=_reads_little(some))
            except Exception as error:
                if len(some) == 1 or isinstance(error, BackendError):
                    raise
                size = len(some) // 2
                continue
            start += len(some)
            if done:
                done(some, head)
        return report

    def plan(
        self, batch: Sequence[Operation], extra: Extra | None, draft: Draft
    ) -> tuple[Head, RevertReport | None]:
        """Fill in a draft. Gives its head, and the report of the batch's revert."""
        if extra:
            extra(draft, batch)
        guard, report = self.guard, None
        by_kind: dict[type[Operation], list[Any]] = {}
        for kind, alike in groupby(batch, type):
            by_kind.setdefault(kind, []).extend(alike)
        if appends := by_kind.get(Append):
            guard.check_fence(draft.before)
            ranges.append(draft, [it.block for it in appends])
        elif replaces := by_kind.get(Replace):
            lowest, last = replaces[0], replaces[-1].last
            guard.note_range_tried(draft.before)
            guard.check_branch(lowest.fetched, draft.before, last)
            blocks = [block for it in replaces for block in it.blocks]
            ranges.replace(draft, lowest.tables, lowest.first, last, blocks)
        elif undos := by_kind.get(Undo):
            guard.check_fence(draft.before)
            report = revert.plan(draft, undos[0])
        if upserts := by_kind.get(UpsertRows):
            records.upsert(draft, records.merged(it.rows for it in upserts))
        if copies := by_kind.get(CopyRows):
            values = list(chain.from_iterable(row for it in copies for row in it.rows))
            draft.writes.append(Insert(copies[0].table, values))
        return draft.head, report


def _reads_little(batch: Sequence[Any]) -> bool:
    """Whether a batch's plan needs little but the head. Samples need the stored ones too."""
    kinds = set(map(type, batch))
    if UpsertRows in kinds:
        codecs = (codec for it in batch if isinstance(it, UpsertRows) for codec in it.rows)
        if any(codec.kind == "series" for codec in codecs):
            return False
    return kinds.isdisjoint((Replace, Undo))
