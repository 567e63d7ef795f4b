"""Moving the tip: up by applying blocks, down by reverting."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from msgspec.structs import replace

from state_store.blocks import Block, Cursor, load_block, store_block, to_height
from state_store.bookkeeping import chain, cursors, spans
from state_store.bookkeeping.chain import follow
from state_store.bookkeeping.head import Draft, Entry, Head, Tail
from state_store.errors import (
    BlockNotRetainedError,
    ForkError,
    WriterConflictError,
)
from state_store.hashes import same_hash, to_hash
from state_store.reads.references import locate, place
from state_store.results import RevertReport
from state_store.session import PAGE, Session
from state_store.storage import Erase, Insert, Scan
from state_store.storage.layout import BLOCKS, BY_TIME
from state_store.writes.encoding import Scale, Staged, begin, check_cursor, stage
from state_store.writes.splice import cover, splice


def check_fence(session: Session, head: Head) -> None:
    if head.mover[0] != session.token and head.mover != session.met_mover:
        raise WriterConflictError(
            f"another handle has moved the tip, now {head.tail.tip}, since this one connected or "
            "last moved it; stop that writer, or connect again to take over"
        )


def append(session: Session, draft: Draft, blocks: Sequence[Staged]) -> None:
    """Plan blocks above the tip. They cover every height up to the last of them."""
    check_fence(session, draft.before)
    tail = draft.before.tail
    first = tail.height + 1
    records: list[Any] = []
    for staged in blocks:
        tail = follow(tail, staged.block)
        records += store_block(staged.block)
    chain.check_parents(session, draft.before.tail.hash, [staged.block for staged in blocks])
    names, last = session.schema.followed, blocks[-1].block.number
    draft.writes.append(Insert(BLOCKS, records))
    changed, _ = splice(session, draft, names, first, last, blocks)
    cover(session, draft, names, first, last)
    cursors.put_staged(draft, blocks)
    draft.move_tip(tail)
    draft.log(Entry("blocks", blocks[0].block.number, last, session.token, changed))


def apply_block(
    session: Session, scale: Scale, block: Block, mutations: Iterable[Any], cursor: Cursor | None
) -> None:
    staged = begin(block)

    def plan(draft: Draft) -> None:
        session.failed.check(draft.before.tail, block.number)
        append(session, draft, [staged])

    try:
        stage(session, staged, mutations, cursor)
        scale.weigh(staged)
        session.transact(plan, blind=True)
    except BaseException:
        session.failed.add(block.number)
        raise
    session.failed.forget_up_to(block.number)


def revert_to(
    session: Session, at: object, cursor: Cursor | None, dry_run: bool = False, or_up_to: int = -1
) -> RevertReport:
    plan = partial(plan_revert, session, at, cursor, or_up_to=or_up_to)
    if dry_run:
        return plan(Draft(session.fresh(), session.token))
    try:
        with session.lock:
            report = session.transact(plan)
            session.failed.clear()
    except BaseException:
        session.failed.revert_failed = True
        raise
    return report


def plan_revert(
    session: Session, at: object, cursor: Cursor | None, draft: Draft, or_up_to: int = -1
) -> RevertReport:
    """Undo what is above a block, or else above a floor that lies between it and `or_up_to`.

    Pruning up to a floor was a promise that the chain would not change at or below it.
    """
    if cursor is not None:
        check_cursor(cursor)
    check_fence(session, draft.before)
    tip, floor = draft.before.tail.tip, max(draft.before.floors.values(), default=0)
    height = _target(session, at)
    if height < floor <= or_up_to:
        height = floor
    report = RevertReport(tip, 0, {})
    if tip is not None and height < tip:
        report = _undo(session, draft, height, tip)
    if cursor is not None:
        cursors.put(draft, [(cursor, report.tip)])
    return report


def _target(session: Session, at: object) -> int:
    """A height or a time may be past the tip, where there is nothing to undo."""
    if isinstance(at, datetime):
        return place(session, at).pin().height
    return to_height(at) if hasattr(at, "__index__") else locate(session, at)[1].height


def _undo(session: Session, draft: Draft, height: int, tip: int) -> RevertReport:
    head = draft.head
    floor = max(head.floors.values(), default=0)
    if height < floor:
        raise BlockNotRetainedError(
            f"cannot revert to block {height}, below the pruned floor {floor}; this store keeps "
            f"{floor} to {tip}, so index again from a copy or from the start",
            height,
            floor,
            tip,
        )
    changed, replaced = splice(session, draft, session.schema.starts, height + 1, tip, ())
    head.covered = {name: spans.within(ranges, 0, height) for name, ranges in head.covered.items()}

    blocks, oldest_stamped = 0, None
    above = Scan(BLOCKS, PAGE, first=height + 1, columns=("timestamp", "number"))
    for row in session.walk(above):
        blocks += 1
        if oldest_stamped is None and row[0] is not None:
            oldest_stamped = row
    tail = head.tail
    if oldest_stamped:
        kept = session.rows(Scan(BLOCKS, 1, BY_TIME, after=oldest_stamped, reverse=True))
        tail = follow(Tail(), load_block(kept[0])) if kept else Tail()
    draft.writes.append(Erase(BLOCKS, None, (height + 1, tip)))
    cursors.mark_stale(session, draft, height)
    draft.move_tip(chain.with_newest(session, replace(tail, tip=height)))
    draft.log(Entry("revert", height + 1, tip, session.token, changed))
    return RevertReport(height, blocks, {name: replaced[name] for name in changed})


class Rewind:
    """The search for the newest recorded block that is still on the chain."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._match: Block | None = None
        #: The lowest block so far that is not on the chain.
        self._oldest: Block | None = None

    def candidates(self) -> Iterator[Block]:
        """The hashed blocks, newest first."""
        for row in self._session.walk(Scan(BLOCKS, 64, reverse=True)):
            if row[1] is not None:
                yield load_block(row)

    def matches(self, block: Block, chain_hash: object) -> bool:
        if chain_hash is not None and same_hash(to_hash(chain_hash), block.hash):
            self._match = block
        else:
            self._oldest = block
            self._session.failed.revert_failed = True  # until this search has ended in a revert
        return self._match is not None

    def finish(self) -> RevertReport:
        if self._match:
            unrefuted = self._oldest.number - 1 if self._oldest else -1
            return revert_to(self._session, self._match.hash, None, or_up_to=unrefuted)
        if self._session.fresh().tail.tip is None:
            self._session.failed.clear()
            return RevertReport(None, 0, {})
        if self._oldest is None:
            raise ForkError("no recorded block has a hash to compare; end each range with one")
        raise ForkError(
            f"no recorded block is on this chain, not even block {self._oldest.number}; check the "
            "node, or revert_to a height below the fork"
        )
