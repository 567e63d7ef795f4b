"""How the loops in this package wait, so that one copy of each serves both kinds of handle.

The loops are coroutines. With the `BLOCKING` runner they never suspend, so `finish` runs one to its
end with no event loop, and also inside a running one.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, Protocol, TypeVar

from state_store.errors import InvalidValueError, each
from state_store.handlers.state import BlockState

T = TypeVar("T")


class Runner(Protocol):
    #: The most mutations to encode in the caller's own thread.
    inline_rows: float

    async def call(self, work: Callable[..., T], /, *args: Any) -> T:
        """Do work that may wait on the database."""

    def items(self, source: Any) -> AsyncIterator[Any]: ...

    async def result(self, value: Any) -> Any:
        """What a user's callback came to."""

    def state(self, state: BlockState) -> Any:
        """A block's state as a handler is to see it."""


class _Blocking:
    inline_rows = float("inf")

    async def call(self, work: Callable[..., T], /, *args: Any) -> T:
        return work(*args)

    async def items(self, source: Any) -> AsyncIterator[Any]:
        for item in each(source, "a stream"):
            yield item

    async def result(self, value: Any) -> Any:
        return plain_result(value)

    def state(self, state: BlockState) -> BlockState:
        return state


BLOCKING: Runner = _Blocking()


def plain_result(value: Any) -> Any:
    """Refuse a callback's result if it shows that the callback's body has not run."""
    if isinstance(value, Awaitable):
        getattr(value, "close", bool)()
        raise InvalidValueError("a blocking store cannot await a callback; use connect_async")
    if isinstance(value, Generator | AsyncGenerator):
        raise InvalidValueError("a callback cannot yield; write rows with state.set")
    return value


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("a blocking call suspended")


class BlockingContext(Generic[T]):
    """An async context manager that never suspends, as a blocking one."""

    def __init__(self, manager: AbstractAsyncContextManager[T]) -> None:
        self._manager = manager

    def __enter__(self) -> T:
        return finish(self._manager.__aenter__())

    def __exit__(self, *error: Any) -> None:
        finish(self._manager.__aexit__(*error))
