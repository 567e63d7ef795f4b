"""The SQLAlchemy engine that a handle gives out for queries."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

import sqlalchemy as sa

from state_store_postgres.link import Link


def reading_engine(dial: Callable[[], Link], milliseconds: str) -> sa.Engine:
    """An engine whose transactions only read, and whose statements end after `milliseconds`.

    A link that owns its session has both as settings. Behind a pooler each transaction sets them.
    """
    limits = f"SET TRANSACTION READ ONLY; SET LOCAL statement_timeout = {milliseconds}"
    engine = sa.create_engine(
        "postgresql+psycopg://",
        creator=dial,
        isolation_level="READ COMMITTED",
        pool_pre_ping=True,
        max_overflow=-1,
    )

    @sa.event.listens_for(engine, "before_cursor_execute")
    def begin(connection: sa.Connection, *ignored: object) -> None:
        link = _link(connection)
        if link.owns_session:
            return
        if link.autocommit:
            # The limits need a transaction, so each statement gets one of its own.
            link.rollback()  # that of a statement which failed
            link.execute(f"BEGIN; {limits}")
        elif link.idle:
            link.execute(limits)

    @sa.event.listens_for(engine, "after_cursor_execute")
    def end(connection: sa.Connection, *ignored: object) -> None:
        link = _link(connection)
        if link.autocommit and not link.owns_session:
            link.commit()

    return engine


def _link(connection: sa.Connection) -> Link:
    return cast(Link, connection.connection.driver_connection)
