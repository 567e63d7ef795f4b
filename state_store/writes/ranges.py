"""Writing ranges of heights, in any order."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from msgspec import structs

from state_store.blocks import to_height
from state_store.bookkeeping import chain, cursors
from state_store.bookkeeping.head import Draft, Entry, Head
from state_store.errors import BlockNotRetainedError, ForkError, InvalidValueError
from state_store.reads.feed import upsets
from state_store.session import Session
from state_store.writes.encoding import Staged
from state_store.writes.splice import cover, splice


def check_span(first: object, last: object) -> tuple[int, int]:
    low, high = to_height(first, "a range's first"), to_height(last, "a range's last")
    if low > high:
        raise InvalidValueError(f"a range cannot run from block {low} down to {high}")
    return low, high


def attempt(session: Session, plan: Callable[[Draft], object]) -> Head:
    """Commit a plan that writes ranges. Pass or fail, it takes note of the reverts so far."""
    seen = session.met_position

    def noting(draft: Draft) -> Head:
        nonlocal seen
        seen = draft.before.position
        plan(draft)
        return draft.head

    with session.lock:
        try:
            return session.transact(noting)
        finally:
            session.met_position = max(seen, session.met_position)


def check_not_reverted(
    session: Session, since: int, head: Head, last: int, except_by: str | None
) -> None:
    for entry in upsets(session, since, head):
        if entry.kind == "revert" and entry.first <= last and entry.writer != except_by:
            raise ForkError(
                f"the store was reverted below block {last}, so the blocks up to it may be from a "
                "dead branch; fetch them again and retry"
            )


def replace(
    session: Session,
    draft: Draft,
    names: Sequence[str],
    first: int,
    last: int,
    blocks: Sequence[Staged],
) -> None:
    """Plan one range."""
    head = draft.head
    check_not_reverted(session, session.met_position, draft.before, last, session.token)
    for name in names:
        floor = head.floors.get(name, -1)
        if first <= floor:
            raise BlockNotRetainedError(
                f"cannot rewrite {name} from block {first}: it is pruned up to block {floor}; "
                "start above that, or fill a new table",
                first,
                floor + 1,
                head.tail.height,
            )
    if head.tail.tip is None or last > head.tail.tip:
        draft.move_tip(structs.replace(head.tail, tip=last))
    chain.record(session, draft, [staged.block for staged in blocks])
    changed, replaced = splice(session, draft, names, first, last, blocks)
    cover(session, draft, names, first, last)
    cursors.put_staged(draft, blocks)
    head.rewritten = head.rewritten | dict.fromkeys(names, head.revision)
    draft.log(Entry("blocks", first, last, session.token, changed, tuple(replaced)))
