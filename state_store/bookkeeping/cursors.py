"""Cursors: where each source is to resume."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from state_store.blocks import Cursor, encode_cursor_key
from state_store.bookkeeping.head import Draft
from state_store.errors import StaleCursorError
from state_store.fields.types import encode_as
from state_store.session import PAGE, Session
from state_store.storage import Erase, Lookup, Scan, Upsert
from state_store.storage.layout import CURSORS
from state_store.writes.encoding import Staged, check_cursor


def read(session: Session, key: str) -> str | None:
    rows = session.rows(Lookup(CURSORS, [_encode_key(key)]))
    if not rows:
        return None
    _, value, height, stale = rows[0]
    if stale:
        raise StaleCursorError(key, value, height)
    return str(value)


def write(session: Session, cursor: Cursor) -> None:
    check_cursor(cursor)
    session.transact(lambda draft: put(draft, [(cursor, draft.head.tail.tip)]), blind=True)


def clear(session: Session, key: str) -> None:
    session.write(Erase(CURSORS, [_encode_key(key)]))


def put(draft: Draft, cursors: Iterable[tuple[Cursor, int | None]]) -> None:
    """Write cursors, each with the height that it takes if it names none. The last one wins."""
    rows = {
        cursor.key: (
            cursor.key,
            cursor.value,
            default if cursor.height is None else cursor.height,
            False,
        )
        for cursor, default in cursors
    }
    if rows:
        draft.writes.append(Upsert(CURSORS, [value for row in rows.values() for value in row]))


def put_staged(draft: Draft, blocks: Sequence[Staged]) -> None:
    put(draft, [(cursor, staged.block.number) for staged in blocks for cursor in staged.cursors])


def mark_stale(session: Session, draft: Draft, tip: int) -> None:
    """Mark the cursors above a new tip for good: the tip passing them again does not mend them."""
    values = [
        item
        for key, value, height, stale in session.walk(Scan(CURSORS, PAGE))
        if not stale and height is not None and height > tip
        for item in (key, value, height, True)
    ]
    if values:
        draft.writes.append(Upsert(CURSORS, values))


def _encode_key(key: object) -> str:
    encoded: str = encode_as("a cursor's key", encode_cursor_key, key)
    return encoded
