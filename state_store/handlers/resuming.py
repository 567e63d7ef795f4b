"""Where a stream's block falls: among those applied before, among the new, or past a backfill."""

from __future__ import annotations

from enum import Enum, auto

from state_store.blocks import Block, Revert
from state_store.bookkeeping import chain, spans
from state_store.bookkeeping.block_records import load_block
from state_store.bookkeeping.coverage import consensus
from state_store.bookkeeping.head import ChainEnd
from state_store.errors import BlockOrderError, ForkError, InvalidValueError
from state_store.handlers.cache import Cache
from state_store.limits import MAX_HEIGHT
from state_store.storage import PAGE, Scan, StoredRow
from state_store.storage.layout import BLOCKS
from state_store.writes.committer import Committer
from state_store.writes.operations import undo
from state_store.writes.stream import Stream


class Next(Enum):
    APPLY = auto()
    SKIP = auto()
    STOP = auto()


class Resumption:
    """With `resumes`, leading blocks that were applied before are checked and skipped."""

    def __init__(self, committer: Committer, stream: Stream, cache: Cache, resumes: bool) -> None:
        self._committer, self._reader = committer, committer.reader
        self._stream, self._cache = stream, cache
        #: True until the first block that has not been applied before.
        self._resuming = resumes
        self._skipped = ChainEnd()
        self._last_applied = -1
        #: A page of block records, and the heights up to which it and the coverage are known good.
        self._recorded: dict[int, StoredRow] = {}
        self._recorded_through = self._covered_through = -1
        self._stops_at_tip = bool(stream.backfill) and stream.base.head.tip is not None
        self._limit = self._end_of_gap()

    def decide_at_once(self, block: Block) -> Next | None:
        """What to do with a block, or None if `decide` must ask the database."""
        if self._resuming:
            if block.number > min(self._stream.base.height, self._recorded_through):
                return None
            return self._skip(block)
        if block.number > self._limit or self._stream.is_empty:
            return None
        self._last_applied = block.number
        return Next.APPLY

    def decide(self, block: Block) -> Next:
        stream, height = self._stream, block.number
        if height > self._limit:
            stream.flush()
        if stream.is_empty and not (self._resuming and height <= stream.base.height):
            self._refresh()
        while height > self._limit:
            if stream.base.height >= self._limit:
                return Next.STOP  # raising the tip would stop the process that follows it
            stream.cover_up_to(self._limit)  # the source has passed the rest of this gap
            self._refresh()
        if self._resuming and height <= stream.base.height:
            return self._skip(block)
        self._resuming, self._last_applied = False, height
        return Next.APPLY

    def revert(self, item: Revert) -> None:
        if self._stops_at_tip:
            raise InvalidValueError(
                "a backfill cannot revert, which would move the tip of every table; give it a "
                "stream of the final chain, and leave reverts to the process at the tip"
            )
        self._committer.guard.note_failed_revert()  # until it has happened
        self._stream.flush()
        self._committer.revert(undo(item.at, item.cursor))
        self._refresh(after_own_revert=True)
        self._skipped = ChainEnd()

    def _refresh(self, *, after_own_revert: bool = False) -> None:
        stream, before = self._stream, self._stream.base
        stream.refresh(after_own_revert=after_own_revert)
        self._cache.forget_changed(before, stream.base)
        self._recorded_through = -1
        if stream.backfill:
            if stream.base.height > before.height and not self._resuming:
                # A gap has closed, and what lies above it is someone else's work.
                self._resuming, self._skipped = True, ChainEnd(self._last_applied)
            self._limit = self._end_of_gap()

    def _end_of_gap(self) -> int:
        """The highest height that the stream may write without replacing covered ones."""
        head, tables, starts = (
            self._stream.base.head,
            self._stream.backfill,
            self._reader.catalog.starts,
        )
        if not tables:
            return MAX_HEIGHT
        top = head.height if self._stops_at_tip else MAX_HEIGHT
        covered = {name: head.covered.get(name, ()) for name in tables}
        gaps = spans.union(spans.missing(covered[name], starts[name], top) for name in tables)
        for name in tables:
            if gaps and (done := spans.within(covered[name], *gaps[0])):
                raise InvalidValueError(
                    f"{name} has processed blocks {done[0][0]} to {done[0][1]}, which another of "
                    "these tables lacks; backfill them one at a time, or its rows would be replaced"
                )
        return gaps[0][1] if gaps else top

    def _skip(self, block: Block) -> Next:
        """Refuse to skip a block unless it is the one that was applied at its height."""
        height, reader, head = block.number, self._reader, self._stream.base.head
        self._skipped = chain.follow(self._skipped, block)
        tables, starts = self._stream.backfill or reader.catalog.block_tables, reader.catalog.starts
        if height > self._recorded_through:
            self._recorded = {row[0]: row for row in reader.rows(Scan(BLOCKS, PAGE, first=height))}
            self._recorded_through = max(self._recorded, default=height)
            self._covered_through = min((consensus(reader, head, it) for it in tables), default=-1)
        if height > self._covered_through:
            for name in tables:
                if starts[name] <= height and not spans.holds(head.covered.get(name, ()), height):
                    raise BlockOrderError(
                        f"block {height} is not above the tip, and {name} has not processed it; "
                        "backfill it with process(..., entities=[...]) or write_range"
                    )
        if height in self._recorded:
            chain.complete(load_block(self._recorded[height]), block)
        elif any(starts[name] <= height for name in tables):
            raise ForkError(
                f"the stream has a block {height}, but that height was processed as empty; "
                "if the chain has reorganised, rewind first"
            )
        return Next.SKIP
