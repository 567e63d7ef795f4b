"""Adapters that make the async API look blocking, so that each case is written once.

Every call runs on an event loop in another thread. Each adapter lists the names that must be
awaitable and those that must be async iterators, so a method of the wrong kind fails the case.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager
from contextvars import copy_context
from functools import partial
from threading import Thread
from typing import Any, ClassVar, Self, TypeVar, cast

from state_store import Store, connect_async

T = TypeVar("T")
_END: Any = object()


class Loop:
    """An event loop in a thread of its own."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = Thread(target=self._loop.run_forever, daemon=True)
        # A case's handlers and streams wait for this loop, so they need threads of their own.
        self._callbacks = ThreadPoolExecutor(8)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.run(self._loop.shutdown_asyncgens)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._callbacks.shutdown(wait=False)

    def run(self, function: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any) -> T:
        """Call and await `function` on the loop, and return its result."""

        async def call() -> T:
            return await function(*args, **kwargs)

        return asyncio.run_coroutine_threadsafe(call(), self._loop).result()

    def iterate(
        self, function: Callable[..., AsyncIterator[T]], /, *args: Any, **kwargs: Any
    ) -> Iterator[T]:
        """Call `function` on the loop now, and step its async iterator on demand."""

        async def start() -> AsyncIterator[T]:
            return aiter(function(*args, **kwargs))

        def steps(items: AsyncIterator[T]) -> Iterator[T]:
            while (item := self.run(lambda: anext(items, _END))) is not _END:
                yield item

        return steps(self.run(start))

    async def call_back(self, function: Callable[..., T], /, *args: Any) -> T:
        """Run a case's blocking function in a thread that sees the caller's context variables."""
        work = partial(copy_context().run, function, *args)
        return await self._loop.run_in_executor(self._callbacks, work)

    def stream(self, items: Iterable[T]) -> Iterable[T] | AsyncIterator[T]:
        """Turn a generator into an async stream. Lists stay, so both forms get tested."""

        async def pull(source: Iterator[T]) -> AsyncIterator[T]:
            while (item := await self.call_back(next, source, _END)) is not _END:
                yield item

        return items if isinstance(items, Sequence) else pull(iter(items))


@contextmanager
def _entered(loop: Loop, context: AbstractAsyncContextManager[T]) -> Iterator[T]:
    """Enter and leave an async context manager on the loop."""
    value = loop.run(context.__aenter__)
    with ExitStack() as stack:
        stack.push(partial(loop.run, context.__aexit__))
        yield value


class _Adapter:
    AWAITED: ClassVar[tuple[str, ...]] = ()
    ITERATED: ClassVar[tuple[str, ...]] = ()
    PLAIN: ClassVar[tuple[str, ...]] = ()

    def __init__(self, loop: Loop, target: Any) -> None:
        self._loop = loop
        self._target = target

    def __getattr__(self, name: str) -> Any:
        if name in self.AWAITED:
            return partial(self._loop.run, getattr(self._target, name))
        if name in self.ITERATED:
            return partial(self._loop.iterate, getattr(self._target, name))
        if name in self.PLAIN:
            return getattr(self._target, name)
        raise AttributeError(f"{name} is not listed in {type(self).__name__}; add it there")


class _ViewAdapter(_Adapter):
    AWAITED = ("get", "get_many", "find", "explain", "list", "count", "sum", "to_arrow")
    ITERATED = ("scan",)
    PLAIN = ("height",)


class _StateAdapter(_Adapter):
    AWAITED = (
        *("get", "get_many", "get_as_of", "find", "list"),
        *("update", "set", "delete", "set_cursor"),
    )
    PLAIN = ("block",)


class _ResultAdapter(_Adapter):
    AWAITED = ("wait",)
    PLAIN = ("affected_rows", "job_id", "done")


class _WriterAdapter(_Adapter):
    AWAITED = ("apply_block", "write_block", "revert_to", "upsert_rows", "upsert_time_rows")

    def __getattr__(self, name: str) -> Any:
        queue = super().__getattr__(name)
        return lambda *args, **kwargs: _ResultAdapter(self._loop, queue(*args, **kwargs))


class _StoreAdapter(_Adapter):
    AWAITED = (
        *("migrate", "drop", "tip", "apply_block", "revert_to", "prune"),
        *("read_cursor", "write_cursor", "clear_cursor"),
        *("get_current", "get_as_of", "get_many", "list_current", "list_as_of"),
        *("get_many_as_of", "find", "explain"),
        *("resolve_block_number", "get_block", "recent_blocks", "record_blocks"),
        *("coverage", "write_block"),
        *("upsert_rows", "delete_rows", "upsert_time_rows", "get_bucket", "compact"),
    )
    ITERATED = ("scan", "history", "diff", "events", "series", "bundles", "subscribe")
    PLAIN = ("capabilities", "entities")

    def at(self, *args: Any, **kwargs: Any) -> _ViewAdapter:
        return _ViewAdapter(self._loop, self._loop.run(self._target.at, *args, **kwargs))

    @contextmanager
    def block(self, *args: Any, **kwargs: Any) -> Iterator[_StateAdapter]:
        with _entered(self._loop, self._target.block(*args, **kwargs)) as state:
            yield _StateAdapter(self._loop, state)

    @contextmanager
    def writer(self, **options: Any) -> Iterator[_WriterAdapter]:
        with _entered(self._loop, self._target.writer(**options)) as writer:
            yield _WriterAdapter(self._loop, writer)

    def apply_blocks(self, updates: Iterable[Any]) -> Any:
        return self._loop.run(self._target.apply_blocks, self._loop.stream(updates))

    def write_range(self, first: int, last: int, updates: Iterable[Any], **options: Any) -> Any:
        given = self._loop.stream(updates) if isinstance(updates, Iterable) else updates
        return self._loop.run(self._target.write_range, first, last, given, **options)

    def rewind(self, hash_at: Callable[[int], Any], **options: Any) -> Any:
        async def ask(height: int) -> Any:
            return await self._loop.call_back(hash_at, height)

        return self._loop.run(self._target.rewind, ask, **options)

    def process(self, stream: Iterable[Any], handler: Callable[..., None], **options: Any) -> Any:
        async def handle(state: Any, payload: Any) -> None:
            await self._loop.call_back(handler, _StateAdapter(self._loop, state), payload)

        return self._loop.run(self._target.process, self._loop.stream(stream), handle, **options)


@contextmanager
def connect_adapted(
    loop: Loop, url: str, tables: Sequence[type[Any]] | None, options: dict[str, Any]
) -> Iterator[Store]:
    """Open an `AsyncStore` and present it as a `Store`."""
    with _entered(loop, connect_async(url, tables, **options)) as store:
        yield cast(Store, _StoreAdapter(loop, store))
