"""The query tier's engines, whose transactions only read and whose statements time out."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from psycopg.pq import TransactionStatus

from state_store_postgres.connection import Connection
from state_store_postgres.endpoint import Endpoint

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

_URL = "postgresql+psycopg://"
_LEVEL = "READ COMMITTED"


def reading_engine(connect: Callable[[], Connection], endpoint: Endpoint) -> sa.Engine:
    engine = sa.create_engine(
        _URL, creator=connect, isolation_level=_LEVEL, pool_pre_ping=True, max_overflow=-1
    )
    _limit_transactions(engine, endpoint)
    return engine


def async_reading_engine(endpoint: Endpoint) -> AsyncEngine:
    from sqlalchemy.ext.asyncio import create_async_engine

    engine = create_async_engine(
        _URL, async_creator=endpoint.connect_async, isolation_level=_LEVEL, poolclass=sa.NullPool
    )
    _limit_transactions(engine.sync_engine, endpoint)
    return engine


def _limit_transactions(engine: sa.Engine, endpoint: Endpoint) -> None:
    """Set the limits in each transaction, unless the connection has them for its whole session."""
    limits = f"SET TRANSACTION READ ONLY; SET LOCAL statement_timeout = {endpoint.milliseconds}"

    @sa.event.listens_for(engine, "before_cursor_execute")
    def begin(connection: sa.Connection, *ignored: object) -> None:
        dbapi: Any = connection.connection
        driver = dbapi.driver_connection
        if driver.owns_session:
            return
        if driver.autocommit:
            # The limits need a transaction, so each statement gets one of its own.
            dbapi.rollback()  # a statement that failed has left its transaction open
            dbapi.cursor().execute(f"BEGIN; {limits}")
        elif driver.info.transaction_status == TransactionStatus.IDLE:
            dbapi.cursor().execute(limits)

    @sa.event.listens_for(engine, "after_cursor_execute")
    def end(connection: sa.Connection, *ignored: object) -> None:
        dbapi: Any = connection.connection
        if dbapi.driver_connection.autocommit and not dbapi.driver_connection.owns_session:
            dbapi.commit()
