"""Planning a revert: undoing everything above a block, in every stored table."""

from __future__ import annotations

from datetime import datetime

from state_store.blocks import check_cursor, to_height
from state_store.bookkeeping import chain, cursors, log, spans
from state_store.bookkeeping.draft import Draft
from state_store.bookkeeping.reader import Reader
from state_store.errors import BlockNotRetainedError
from state_store.reads.references import locate, pin_before
from state_store.reads.times import place
from state_store.results import RevertReport
from state_store.writes.operations import Undo
from state_store.writes.splice import splice


def plan(draft: Draft, undo: Undo) -> RevertReport:
    if undo.cursor is not None:
        check_cursor(undo.cursor)
    tip, floor = draft.before.tip, max(draft.before.floors.values(), default=0)
    height = _target(draft.reader, undo.at)
    # Pruning up to the floor was a promise that the chain would not change at or below it.
    if height < floor <= undo.or_up_to:
        height = floor
    report = RevertReport(tip, 0, {})
    if tip is not None and height < tip:
        if height < floor:
            raise BlockNotRetainedError(
                f"cannot revert to block {height}, below the pruned floor {floor}; this store "
                f"keeps {floor} to {tip}, so index again from a copy or from the start",
                height,
                floor,
                tip,
            )
        report = _undo(draft, height, tip)
    if undo.cursor is not None:
        cursors.put(draft, [(undo.cursor, report.tip)])
    return report


def _target(reader: Reader, at: object) -> int:
    """A height or a time may be past the tip, where there is nothing to undo."""
    if isinstance(at, datetime):
        return pin_before(reader, place(reader, at)).height
    return to_height(at) if hasattr(at, "__index__") else locate(reader, at)[1].height


def _undo(draft: Draft, height: int, tip: int) -> RevertReport:
    head, reader = draft.head, draft.reader
    changed, replaced = splice(draft, reader.catalog.starts, height + 1, tip, ())
    head.covered = {name: spans.within(ranges, 0, height) for name, ranges in head.covered.items()}
    blocks = chain.cut(draft, height)
    cursors.mark_stale(draft, height)
    log.append(draft, log.Entry("revert", height + 1, tip, reader.handle_id, changed))
    return RevertReport(height, blocks, {name: replaced[name] for name in changed})
