"""The threads behind an async handle."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from state_store.bookkeeping.reader import Reader
from state_store.errors import each
from state_store.handlers.runner import plain_result
from state_store.store import Store
from state_store.writes.queue import Writer

T = TypeVar("T")
C = TypeVar("C", Store, Writer)

_MAX_READERS = 8
#: The longest that a stream of blocks keeps the event loop to itself.
_TURN_SECONDS = 0.002


def _run(worker: ThreadPoolExecutor, work: Callable[[], T]) -> asyncio.Future[T]:
    loop, context = asyncio.get_running_loop(), copy_context()
    future: asyncio.Future[T] = loop.create_future()

    def deliver(settle: Callable[[Any], None], outcome: Any) -> None:
        if not future.done():
            settle(outcome)

    def job() -> None:
        outcome: tuple[Callable[[Any], None], Any]
        try:
            outcome = future.set_result, context.run(work)
        except StopIteration as error:  # a future refuses it, and its waiter would hang
            outcome = future.set_exception, RuntimeError(f"a callback raised {error!r}")
        except BaseException as error:
            outcome = future.set_exception, error
        with suppress(RuntimeError):  # the loop has ended, and no one is waiting
            loop.call_soon_threadsafe(deliver, *outcome)

    worker.submit(job)
    return future


class Workers:
    """One thread for writes, so they keep their order, and a few for reads.

    Work that was handed over runs to its end even if its task is cancelled, so a commit is never
    cut short.
    """

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._write_thread: ThreadPoolExecutor | None = None
        self._read_threads: dict[ThreadPoolExecutor, int] = {}

    async def write(self, work: Callable[..., T], /, *args: Any, **keywords: Any) -> T:
        self._reader.lifetime.check_open()
        self._write_thread = self._write_thread or self._start()
        return await _run(self._write_thread, partial(work, *args, **keywords))

    async def read(self, work: Callable[..., T], /, *args: Any, **keywords: Any) -> T:
        self._reader.lifetime.check_open()
        load = self._read_threads
        worker = min(load, key=load.__getitem__, default=None)
        if worker is None or (load[worker] and len(load) < _MAX_READERS):
            worker = self._start()
        load[worker] = load.get(worker, 0) + 1
        try:
            return await _run(worker, partial(work, *args, **keywords))
        finally:
            load[worker] -= 1

    async def iterate(self, start: Callable[[], Iterator[T]]) -> AsyncIterator[T]:
        items, head = await self.read(start), self._reader.head
        size = min(map(head.page_rows, self._reader.catalog.stored)) if head else 1
        while chunk := await self.read(lambda: list(islice(items, size))):
            for item in chunk:
                yield item

    async def close(self) -> None:
        for worker in filter(None, [self._write_thread, *self._read_threads]):
            await _run(worker, bool)  # which waits for the work before it
            worker.shutdown(wait=False)

    def _start(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1, "state-store")


async def opened(opening: Awaitable[C]) -> C:
    """What a thread opens. If the caller is cancelled meanwhile, it is closed once it is open."""
    task = asyncio.ensure_future(opening)

    def close(_: object) -> None:
        if not task.cancelled() and not task.exception():
            task.result().close()

    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        task.add_done_callback(close)
        raise


async def items(source: Any) -> AsyncIterator[Any]:
    """The items of a plain or async iterable. Other tasks get turns even if it never waits."""
    turn_ends = time.monotonic() + _TURN_SECONDS
    async for item in source if isinstance(source, AsyncIterable) else _plain(source):
        yield item
        if time.monotonic() > turn_ends:
            await asyncio.sleep(0)
            turn_ends = time.monotonic() + _TURN_SECONDS


async def _plain(source: Iterable[T]) -> AsyncIterator[T]:
    for item in each(source, "a stream"):
        yield item


async def result(value: Any) -> Any:
    return await value if isinstance(value, Awaitable) else plain_result(value)
