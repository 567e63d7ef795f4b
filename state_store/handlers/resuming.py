"""Taking a stream's items through a run, one step at a time.

A step that may wait on the database is a method of its own, so that an async driver can hand
exactly those to a thread.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from state_store.blocks import Block, Revert, load_block
from state_store.bookkeeping import chain, spans
from state_store.bookkeeping.coverage import consensus
from state_store.bookkeeping.head import Tail
from state_store.errors import BlockOrderError, ForkError, InvalidValueError, show
from state_store.handlers.cache import WorkingSet
from state_store.limits import MAX_HEIGHT
from state_store.schema.codec import Codec
from state_store.schema.declarations import Kind, Row
from state_store.session import PAGE, Session
from state_store.storage import Scan, StoredRow
from state_store.storage.layout import BLOCKS
from state_store.writes import revert
from state_store.writes.encoding import Staged, begin
from state_store.writes.stream import Run


def unpack(item: Any) -> tuple[Staged, Any]:
    if not (isinstance(item, (tuple, list)) and len(item) == 2):
        raise InvalidValueError(f"a stream yields (Block, payload) or Revert, not {show(item)}")
    return begin(item[0]), item[1]


class Process:
    def __init__(self, session: Session, entities: Iterable[type[Row]] | None = None) -> None:
        self.session = session
        self.run = Run(session, None if entities is None else session.block_tables(entities))
        self.rows = WorkingSet(self.run)
        #: True until the first block that has not been applied before.
        self.resuming = True
        self._skipped = Tail()
        self._recorded: dict[int, StoredRow] = {}
        self._recorded_through = self._covered_through = -1
        self._stops_at_tip = bool(self.run.backfill) and self.run.base.tail.tip is not None
        self._limit = self._end_of_gap()

    def codec(self, cls: type[Row], *kinds: Kind) -> Codec:
        """A handler's rows are kept by class, so it must use the one that the handle declares."""
        codec = self.session.codec(cls, *kinds)
        if self.session.schema.declared[codec.name] is not cls:
            raise InvalidValueError(
                f"this {cls.__name__} is not the class that the handle has for {codec.name}; "
                "connect with it, or use store.entities"
            )
        return codec

    def revert(self, item: Revert) -> None:
        if self._stops_at_tip:
            raise InvalidValueError(
                "a backfill cannot revert, which would move the tip of every table; give it a "
                "stream of the final chain, and leave reverts to the process at the tip"
            )
        try:
            self.run.flush()
        except BaseException:
            self.session.failed.revert_failed = True
            raise
        revert.revert_to(self.session, item.at, item.cursor)
        self._refresh()
        self._skipped, self.run.position = Tail(), self.run.base.position

    def skips(self, block: Block) -> bool:
        """Skip a block that was applied before, if the records in hand are enough to tell."""
        known = self.resuming and block.number <= min(self.run.committed, self._recorded_through)
        if known:
            self._check_recorded(block)
        return known

    def must_prepare(self, block: Block) -> bool:
        """Whether `prepare` has anything to do for this block."""
        return self.resuming or not self.run.waiting or block.number > self._limit

    def prepare(self, block: Block) -> bool | None:
        """True if the block is to be applied, False if it is skipped, None if the stream ends."""
        run = self.run
        if block.number > self._limit:
            run.flush()
        if not run.waiting and not (self.resuming and block.number <= run.committed):
            self._refresh()
        while block.number > self._limit:
            if run.committed >= self._limit:
                return None  # raising the tip would stop the process that follows it
            run.cover_up_to(self._limit)  # the stream has passed the rest of this gap
            self._refresh()
        if self.resuming and block.number <= run.committed:
            self._check_recorded(block)
            return False
        self.resuming = False
        return True

    def finish(self, staged: Staged) -> None:
        self.run.add(staged)
        self.rows.keep(staged)

    def _refresh(self) -> None:
        run = self.run
        reached = run.committed
        self.rows.refresh()
        self._recorded_through = -1
        if run.backfill and run.committed > reached and not self.resuming:
            # A gap has closed, and what lies above it is someone else's work.
            self.resuming, self._skipped = True, Tail(run.last_added)
        self._limit = self._end_of_gap()

    def _end_of_gap(self) -> int:
        """The highest height that this run may write without replacing covered ones."""
        run, starts = self.run, self.session.schema.starts
        top = run.base.tail.height if self._stops_at_tip else MAX_HEIGHT
        gaps = spans.union(
            spans.missing(run.base.covered.get(name, ()), starts[name], top)
            for name in run.backfill or ()
        )
        for name in run.backfill or ():
            if gaps and (done := spans.within(run.base.covered.get(name, ()), *gaps[0])):
                raise InvalidValueError(
                    f"{name} has processed blocks {done[0][0]} to {done[0][1]}, which another of "
                    "these tables lacks; backfill them one at a time, or its rows would be replaced"
                )
        return gaps[0][1] if gaps else top

    def _check_recorded(self, block: Block) -> None:
        """Refuse to skip a block unless it is the one that was applied at its height."""
        number, run, schema = block.number, self.run, self.session.schema
        self._skipped = chain.follow(self._skipped, block)
        names = run.backfill or schema.followed
        if number > self._recorded_through:
            rows = self.session.rows(Scan(BLOCKS, PAGE, first=number))
            self._recorded = {row[0]: row for row in rows}
            self._recorded_through = rows[-1][0] if rows else number
            self._covered_through = min(
                (consensus(self.session, run.base, name) for name in names), default=-1
            )
        if number > self._covered_through:
            for name in names:
                covered = run.base.covered.get(name, ())
                if schema.starts[name] <= number and not spans.holds(covered, number):
                    raise BlockOrderError(
                        f"block {number} is not above the tip, and {name} has not processed it; "
                        "backfill it with process(..., entities=[...]) or write_range"
                    )
        if number in self._recorded:
            chain.complete(load_block(self._recorded[number]), block)
        elif any(schema.starts[name] <= number for name in names):
            raise ForkError(
                f"the stream has a block {number}, but that height was processed as empty; "
                "if the chain has reorganised, rewind first"
            )
