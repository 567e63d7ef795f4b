"""The write queue of an async handle."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import wraps
from types import CoroutineType
from typing import Any, Concatenate, ParamSpec, Self

from state_store.aio.workers import Workers, opened
from state_store.errors import ClosedError
from state_store.writes.queue import Writer, WriteResult

P = ParamSpec("P")

_INLINE_ROWS = 1000


class AsyncWriteResult:
    """`WriteResult`, awaited."""

    def __init__(self, result: WriteResult) -> None:
        self.affected_rows = result.affected_rows
        self.job_id = result.job_id
        self.done = result.done
        self._result = result

    async def wait(self, timeout: float | None = None) -> None:
        """Return once it is durable, or raise why it failed, or `TimeoutError`."""
        if not self.done():
            await asyncio.wait_for(asyncio.wrap_future(self._result._outcomes), timeout)
        self._result.wait()


def _small(argument: Any) -> bool:
    if hasattr(argument, "__len__"):
        return len(argument) <= _INLINE_ROWS
    return not hasattr(argument, "__iter__")


def _queueing(
    method: Callable[Concatenate[Any, P], WriteResult],
) -> Callable[Concatenate[Any, P], CoroutineType[Any, Any, AsyncWriteResult]]:
    @wraps(method)
    async def twin(self: AsyncWriter, /, *args: P.args, **keywords: P.kwargs) -> AsyncWriteResult:
        if not self._handed_over and all(map(_small, (*args, *keywords.values()))):
            return AsyncWriteResult(method(self._writer, *args, **keywords))
        ticket = object()

        def queue() -> WriteResult:
            try:
                return method(self._writer, *args, **keywords)
            finally:
                self._handed_over.discard(ticket)

        self._handed_over.add(ticket)
        return AsyncWriteResult(await self._workers.write(queue))

    return twin  # type: ignore[return-value]


class AsyncWriter:
    """`Writer`, awaited, for `async with`."""

    def __init__(self, open: Callable[[], Writer], workers: Workers) -> None:
        self._open = open
        self._opened: Writer | None = None
        self._workers = workers
        #: The calls that a thread is encoding. Later ones go the same way, to keep their order.
        self._handed_over: set[object] = set()

    apply_block = _queueing(Writer.apply_block)
    write_block = _queueing(Writer.write_block)
    revert_to = _queueing(Writer.revert_to)
    upsert_rows = _queueing(Writer.upsert_rows)
    upsert_time_rows = _queueing(Writer.upsert_time_rows)

    @property
    def _writer(self) -> Writer:
        if self._opened is None:
            raise ClosedError("this writer is not open; use it as `async with store.writer()`")
        return self._opened

    async def __aenter__(self) -> Self:
        self._opened = await opened(self._workers.write(self._open))
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Wait until every accepted write is done, and raise the first failure, if any."""
        await self._workers.write(self._writer.close)
