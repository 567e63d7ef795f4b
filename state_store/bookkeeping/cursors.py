"""Cursors: where each source is to resume."""

from __future__ import annotations

from collections.abc import Iterable

from state_store.blocks import Cursor, check_cursor, encode_cursor_key
from state_store.bookkeeping.draft import Draft
from state_store.bookkeeping.reader import Reader
from state_store.bookkeeping.transactions import Transactions
from state_store.errors import StaleCursorError
from state_store.fields.encodings import encode_as
from state_store.storage import PAGE, Erase, Lookup, Scan, Upsert
from state_store.storage.layout import CURSORS


def read(reader: Reader, key: str) -> str | None:
    rows = reader.rows(Lookup(CURSORS, [_encode_key(key)]))
    if not rows:
        return None
    _, value, height, stale = rows[0]
    if stale:
        raise StaleCursorError(key, value, height)
    return str(value)


def write(transactions: Transactions, cursor: Cursor) -> None:
    check_cursor(cursor)
    transactions.run(lambda draft: put(draft, [(cursor, draft.head.tip)]), optimistic=True)


def clear(transactions: Transactions, key: str) -> None:
    transactions.write(Erase(CURSORS, [_encode_key(key)]))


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


def mark_stale(draft: Draft, tip: int) -> None:
    """Mark the cursors above a new tip for good: the tip passing them again does not mend them."""
    values = [
        item
        for key, value, height, stale in draft.reader.walk(Scan(CURSORS, PAGE))
        if not stale and height is not None and height > tip
        for item in (key, value, height, True)
    ]
    if values:
        draft.writes.append(Upsert(CURSORS, values))


def _encode_key(key: object) -> str:
    encoded: str = encode_as("a cursor's key", encode_cursor_key, key)
    return encoded
