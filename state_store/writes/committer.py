"""Committing queued writes in order, as many at a time as can share a commit."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

from msgspec import Struct

from state_store.blocks import Cursor
from state_store.bookkeeping.head import Draft
from state_store.errors import BackendError, BlockOrderError
from state_store.schema.codec import Codec
from state_store.session import Session
from state_store.writes import ranges, records, revert
from state_store.writes.encoding import Scale, Staged


class _Write(Struct, kw_only=True, gc=False):
    #: Roughly the memory that it holds.
    bytes: int = 0


class Apply(_Write):
    staged: Staged


class Rewrite(_Write):
    staged: Staged
    names: list[str]
    #: The handle's `met_position` when it was given, which writes ahead of it will advance.
    position: int


class Undo(_Write):
    at: Any
    cursor: Cursor | None


class Upserting(_Write):
    upserts: records.Upserts
    load: float


Queued: TypeAlias = Apply | Rewrite | Undo | Upserting


def commit(session: Session, writes: Sequence[Queued]) -> dict[int, BaseException]:
    """Make the writes, and return the errors by index. Only upserts go on past a failed block."""
    errors: dict[int, BaseException] = {}
    stopped: BaseException | None = None
    scale, start, most = Scale(session), 0, len(writes)
    while start < len(writes):
        if stopped and not isinstance(writes[start], Upserting):
            errors[start] = held_back(stopped)
            start += 1
            continue
        end = _end_of_group(scale, writes, start, most, upserts_only=bool(stopped))
        try:
            _commit_group(session, writes[start:end])
        except Exception as error:
            if end - start > 1 and not isinstance(error, BackendError):
                most = (end - start) // 2  # halving finds the write to blame
                continue
            errors |= dict.fromkeys(range(start, end), error)
            if not all(isinstance(write, Upserting) for write in writes[start:end]):
                stopped = error
            most = len(writes)
        start = end
    return errors


def held_back(cause: BaseException) -> BlockOrderError:
    return BlockOrderError(f"not applied, because a write before it failed: {cause}")


def _end_of_group(
    scale: Scale, writes: Sequence[Queued], start: int, most: int, upserts_only: bool
) -> int:
    load, tables, previous = 0.0, set[Codec](), None
    for end in range(start, min(start + most, len(writes))):
        write = writes[end]
        if isinstance(write, Undo):
            return max(end, start + 1)
        load += write.load if isinstance(write, Upserting) else write.staged.load
        tables.update(write.upserts if isinstance(write, Upserting) else write.staged.writes)
        if end > start and not scale.fits(load, len(tables)):
            return end
        if not isinstance(write, Upserting):
            if upserts_only or (previous and not _continues(previous, write)):
                return end
            previous = write
    return end + 1


def _continues(previous: Apply | Rewrite, write: Apply | Rewrite) -> bool:
    if isinstance(previous, Rewrite) and isinstance(write, Rewrite):
        adjacent = write.staged.block.number == previous.staged.block.number + 1
        return adjacent and write.names == previous.names
    return type(previous) is type(write)


def _commit_group(session: Session, group: Sequence[Queued]) -> None:
    if isinstance(undo := group[0], Undo):
        session.transact(partial(revert.plan_revert, session, undo.at, undo.cursor))
        return
    upserts = records.merged([write.upserts for write in group if isinstance(write, Upserting)])
    in_blocks = [write for write in group if isinstance(write, (Apply, Rewrite))]
    blocks = [write.staged for write in in_blocks]
    leader = in_blocks[0] if blocks else None

    def plan(draft: Draft) -> None:
        if isinstance(leader, Rewrite):
            first, last = blocks[0].block.number, blocks[-1].block.number
            ranges.check_not_reverted(session, leader.position, draft.before, last, session.token)
            ranges.replace(session, draft, leader.names, first, last, blocks)
        elif blocks:
            revert.append(session, draft, blocks)
        records.upsert(session, draft, upserts)

    if isinstance(leader, Rewrite):
        ranges.attempt(session, plan)
    else:
        session.transact(plan, blind=not upserts)
