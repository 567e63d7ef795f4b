"""The async handle."""

from __future__ import annotations

import asyncio
import os
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Mapping,
)
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from state_store.aio import workers
from state_store.aio.state import AsyncBlockState
from state_store.aio.twin import Twin, iterating, reading, writing
from state_store.aio.workers import Workers
from state_store.aio.writer import AsyncWriter
from state_store.blocks import Block, BlockRef, Revert, Update
from state_store.connection import open_session
from state_store.handlers import loop
from state_store.handlers.rewind import rewind
from state_store.handlers.state import BlockState
from state_store.options import Settings
from state_store.reads.feed import POLL_SECONDS, Subscription
from state_store.results import Capabilities, Committed, Reverted, RevertReport
from state_store.schema.declarations import R, Row, Tables
from state_store.store import Store, session_of
from state_store.view import View
from state_store.writes.queue import CAPACITY

if TYPE_CHECKING:
    import sqlalchemy as sa
    from sqlalchemy.ext.asyncio import AsyncEngine

P = TypeVar("P")

#: Sorting a larger batch would hold the interpreter, and so the event loop, for too long.
_STATEMENTS = 1000


class _AsyncRunner:
    """Hands whatever may wait on the database to the handle's thread for writes."""

    inline_rows: float = 1000
    items = staticmethod(workers.items)
    result = staticmethod(workers.result)

    def __init__(self, threads: Workers) -> None:
        self.call = threads.write
        self._threads = threads

    def state(self, state: BlockState) -> AsyncBlockState:
        return AsyncBlockState(state, self._threads)


class AsyncView(Twin[View]):
    """`View`, awaited."""

    get = reading(View.get)
    get_many = reading(View.get_many)
    find = reading(View.find)
    explain = reading(View.explain)
    list = reading(View.list)
    scan = iterating(View.scan)
    count = reading(View.count)
    sum = reading(View.sum)
    to_arrow = reading(View.to_arrow)

    @property
    def height(self) -> int | None:
        return self._blocking.height


class AsyncStore(Twin[Store]):
    """`Store`, awaited, from `connect_async`. Tasks may share it.

    Streams and callbacks may be plain or async. Cancelling a write does not cut its commit short:
    it either was never handed over or runs to its end, and `tip()` tells which.
    """

    def __init__(self, store: Store) -> None:
        self._session = session = session_of(store)
        super().__init__(store, Workers(session.reader))
        self._runner = _AsyncRunner(self._workers)
        self._local = session.reader.storage.local
        self._streams = session.pending.streams

    migrate = writing(Store.migrate)
    drop = writing(Store.drop)
    apply_block = writing(Store.apply_block)
    revert_to = writing(Store.revert_to)
    write_block = writing(Store.write_block)
    record_blocks = writing(Store.record_blocks)
    write_cursor = writing(Store.write_cursor)
    clear_cursor = writing(Store.clear_cursor)
    upsert_rows = writing(Store.upsert_rows)
    delete_rows = writing(Store.delete_rows)
    upsert_time_rows = writing(Store.upsert_time_rows)

    # These two commit in steps, and the writes of other tasks must get in between.
    prune = reading(Store.prune)
    compact = reading(Store.compact)

    # These two queue behind earlier writes, so they tell what became of a cancelled one.
    tip = writing(Store.tip)
    read_cursor = writing(Store.read_cursor)

    summary = reading(Store.summary)
    verify = reading(Store.verify)
    copy_to = reading(Store.copy_to)
    get_many = reading(Store.get_many)
    get_many_as_of = reading(Store.get_many_as_of)
    find = reading(Store.find)
    explain = reading(Store.explain)
    list_current = reading(Store.list_current)
    list_as_of = reading(Store.list_as_of)
    resolve_block_number = reading(Store.resolve_block_number)
    get_block = reading(Store.get_block)
    recent_blocks = reading(Store.recent_blocks)
    coverage = reading(Store.coverage)
    get_bucket = reading(Store.get_bucket)
    table = reading(Store.table)
    query_current = reading(Store.query_current)
    query_as_of = reading(Store.query_as_of)

    scan = iterating(Store.scan)
    history = iterating(Store.history)
    diff = iterating(Store.diff)
    events = iterating(Store.events)
    bundles = iterating(Store.bundles)
    series = iterating(Store.series)

    def __repr__(self) -> str:
        return repr(self._blocking).replace("<Store", "<AsyncStore", 1)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    @property
    def entities(self) -> Mapping[str, type[Any]]:
        return self._blocking.entities

    @property
    def capabilities(self) -> Capabilities:
        return self._blocking.capabilities

    @property
    def engine(self) -> sa.Engine:
        """`Store.engine`. It blocks, so use it in a thread."""
        return self._blocking.engine

    @property
    def async_engine(self) -> AsyncEngine:
        """A read-only SQLAlchemy `AsyncEngine`, with all the checks of `engine`."""
        return self._blocking._queries().async_engine

    def columns(self, entity: type[Row]) -> Any:
        """`Store.columns`."""
        return self._blocking.columns(entity)

    async def close(self) -> None:
        """Finish the writes that were handed over, and release the connections and threads."""
        if not self._session.lifetime.closed:
            try:
                await self._workers.write(self._blocking.close)
            finally:
                await self._workers.close()

    async def get_current(self, entity: type[R], key: Any) -> R | None:
        """`Store.get_current`. On a local file it takes less than a hop to a thread would."""
        if self._local and not self._streams:
            return self._blocking.get_current(entity, key)
        return await self._workers.read(self._blocking.get_current, entity, key)

    async def get_as_of(self, entity: type[R], key: Any, at: BlockRef) -> R | None:
        """`Store.get_as_of`. On a local file it takes less than a hop to a thread would."""
        if self._local and not self._streams:
            return self._blocking.get_as_of(entity, key, at)
        return await self._workers.read(self._blocking.get_as_of, entity, key, at)

    async def at(self, at: BlockRef | None = None) -> AsyncView:
        """A view pinned to one block, the tip by default."""
        return AsyncView(await self._workers.read(self._blocking.at, at), self._workers)

    async def apply_blocks(self, updates: Iterable[Update] | AsyncIterable[Update]) -> int:
        """`Store.apply_blocks`."""
        return await loop.apply_blocks(self._runner, self._session, updates)

    async def process(
        self,
        stream: Iterable[tuple[Block, P] | Revert] | AsyncIterable[tuple[Block, P] | Revert],
        handler: Callable[[AsyncBlockState, P], Awaitable[None] | None],
        *,
        entities: Tables | None = None,
    ) -> int:
        """`Store.process`."""
        return await loop.process(self._runner, self._session, stream, handler, entities)

    def block(self, block: Block) -> AbstractAsyncContextManager[AsyncBlockState]:
        """The state during one block, which is committed on a clean exit."""
        return loop.one_block(self._runner, self._session, block)

    def writer(self, capacity: int = CAPACITY) -> AsyncWriter:
        """`Store.writer`, for `async with`."""
        return AsyncWriter(lambda: self._blocking.writer(capacity), self._workers)

    async def rewind(
        self, hash_at: Callable[[int], Awaitable[str | bytes | None] | str | bytes | None]
    ) -> RevertReport:
        """`Store.rewind`."""
        return await rewind(self._runner, self._session, hash_at)

    async def write_range(
        self,
        first: int,
        last: int,
        updates: Iterable[Update] | AsyncIterable[Update],
        *,
        entities: Tables | None = None,
    ) -> None:
        """`Store.write_range`."""
        await loop.write_range(self._runner, self._session, first, last, updates, entities)

    def subscribe(
        self,
        entities: Tables | None = None,
        *,
        after: int | None = None,
        timeout: float | None = None,
    ) -> AsyncIterator[Committed | Reverted]:
        """`Store.subscribe`. The call itself reads the head, so that "now" is this moment."""
        return self._follow(Subscription(self._session.reader, entities, after, timeout))

    async def _follow(self, feed: Subscription) -> AsyncIterator[Committed | Reverted]:
        while (items := await self._workers.read(feed.poll)) is not None:
            for item in items:
                yield item
            if not items:
                await asyncio.sleep(POLL_SECONDS)


class Connecting:
    """A store about to be opened: use it in `async with`, or await it."""

    def __init__(self, open: Callable[[], Store]) -> None:
        self._open = open

    def __await__(self) -> Generator[Any, None, AsyncStore]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> AsyncStore:
        self._store = AsyncStore(await workers.opened(asyncio.to_thread(self._open)))
        return self._store

    async def __aexit__(self, *error: object) -> None:
        await self._store.close()


def connect_async(
    url: str | os.PathLike[str],
    entities: Iterable[type[Row]] | None = None,
    **settings: Unpack[Settings],
) -> Connecting:
    """`connect`, for `async with`."""
    return Connecting(lambda: Store(open_session(url, entities, settings, _STATEMENTS)))
