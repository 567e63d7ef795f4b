"""An async SQLAlchemy engine, in which aiosqlite runs our blocking connections on threads."""

from __future__ import annotations

from collections.abc import Callable
from threading import Thread
from typing import Any

import aiosqlite
from sqlalchemy import NullPool
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine


def async_engine(connect: Callable[[], Any], **options: Any) -> AsyncEngine:
    """`connect` opens a blocking DB-API connection, and `options` go to SQLAlchemy."""

    async def open_connection() -> aiosqlite.Connection:
        # aiosqlite's thread is a daemon only if a daemon creates it. Otherwise a connection that
        # is left open would keep Python from exiting.
        made: list[aiosqlite.Connection] = []
        daemon = Thread(target=lambda: made.append(aiosqlite.Connection(connect, 64)), daemon=True)
        daemon.start()
        daemon.join()
        return await made[0]

    return create_async_engine(
        "sqlite+aiosqlite://", async_creator=open_connection, poolclass=NullPool, **options
    )
