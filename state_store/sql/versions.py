"""The rules of `state_store.storage.versions`, as SQL conditions on a table's rows."""

from __future__ import annotations

from typing import Any

import sqlalchemy as sa


def is_live(rows: sa.FromClause) -> sa.ColumnElement[bool]:
    return rows.c["_upper"].is_(None)


def holds(rows: sa.FromClause, height: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
    """Whether a version that was written at or below a height still holds there."""
    return sa.or_(is_live(rows), rows.c["_upper"] > height)


def ended(rows: sa.FromClause, height: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
    """Whether a version ended at or below a height. The test of `_lower` bounds the seek."""
    return sa.and_(rows.c["_lower"] <= height, rows.c["_upper"] <= height)


def is_delete(rows: sa.FromClause) -> sa.ColumnElement[bool]:
    return rows.c["_upper"] == rows.c["_lower"]


def is_closed(rows: sa.FromClause) -> sa.ColumnElement[bool]:
    return rows.c["_upper"] > rows.c["_lower"]
