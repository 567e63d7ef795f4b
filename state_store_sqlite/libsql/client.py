"""Batches through `libsql-client`, which has no timeouts and is tied to an event loop."""

from __future__ import annotations

import asyncio
import inspect
import os
import threading
import time
import weakref
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

from state_store.errors import ConfigurationError
from state_store.extras import needs
from state_store_sqlite.libsql.address import Address
from state_store_sqlite.libsql.transport import (
    Cause,
    RequestError,
    Result,
    Step,
    cause_of_error,
    cause_of_status,
)

with needs("libsql-ws"):
    import aiohttp
    from libsql_client import LibsqlError, create_client

_CLOSE_SECONDS = 1.0

#: The calls that borrowed clients are running on threads, each with its deadline.
_calls: weakref.WeakKeyDictionary[Future[Any], float] = weakref.WeakKeyDictionary()
_starting = threading.RLock()


def _before_fork() -> None:
    """Wait for those calls, and start no more until the fork is over.

    A `file:` client has the file open during a call. A child would inherit SQLite's record of that
    connection's locks, which nothing there ever releases.
    """
    _starting.acquire()
    for call, deadline in list(_calls.items()):
        wait([call], deadline - time.monotonic())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_starting.release, after_in_child=_starting.release
    )


class BorrowedClient:
    """The caller's own client, blocking or async. It stays open."""

    def __init__(self, client: Any) -> None:
        if not callable(getattr(client, "batch", None)):
            raise ConfigurationError(
                f"client must come from libsql_client, not be a {type(client).__name__}"
            )
        self._client = client
        # An async network client works only on the loop that made it, and has no public word on
        # which that is. The package is archived, so this will not move.
        session = getattr(client, "_session", None)
        self._loop: asyncio.AbstractEventLoop | None = getattr(session, "_loop", None)

    def batch(self, steps: Sequence[Step], write: bool, timeout: float) -> list[Result]:
        if self._client.closed:
            raise RequestError("refused", "it has been closed")
        if self._loop is None:
            future: Future[Any] = Future()
            with _starting:
                _calls[future] = time.monotonic() + timeout
                # A daemon, because a call that stalls cannot be stopped.
                threading.Thread(target=self._call, args=(steps, future), daemon=True).start()
            return _results(future, timeout)
        if not self._loop.is_running() or self._loop is _running_loop():
            raise ConfigurationError(
                "an async client needs its event loop to be running and free; "
                "use connect_async, or a client from create_client_sync"
            )
        return _results(
            asyncio.run_coroutine_threadsafe(self._client.batch(list(steps)), self._loop), timeout
        )

    def close(self) -> None:
        pass

    def _call(self, steps: Sequence[Step], future: Future[Any]) -> None:
        try:
            found = self._client.batch(list(steps))
            future.set_result(asyncio.run(found) if inspect.iscoroutine(found) else found)
        except BaseException as error:
            future.set_exception(error)


class WebSocket:
    """A client of our own. Its thread is a daemon, so it never holds up the exit."""

    def __init__(self, address: Address) -> None:
        self._client_thread = _ClientThread(address)
        self._end = weakref.finalize(self, self._client_thread.end)

    def batch(self, steps: Sequence[Step], write: bool, timeout: float) -> list[Result]:
        work = self._client_thread.batch(steps, timeout)
        try:
            future = asyncio.run_coroutine_threadsafe(work, self._client_thread.loop)
        except RuntimeError:
            work.close()
            raise RequestError("refused", "it has been closed") from None
        return _results(future, timeout + _CLOSE_SECONDS)

    def close(self) -> None:
        self._end()


class _ClientThread:
    """An event loop on a thread, and the client that lives on it."""

    def __init__(self, address: Address) -> None:
        self.loop = asyncio.new_event_loop()
        self._address = address
        self._client: Any = None
        self._ended = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="state-store-libsql", daemon=True)
        self._thread.start()

    async def batch(self, steps: Sequence[Step], timeout: float) -> Any:
        if self._client is None:
            self._client = create_client(self._address.url, auth_token=self._address.token)
        client = self._client
        call = asyncio.ensure_future(client.batch(list(steps)))
        # The client cannot bear a cancelled call. Closing it fails the call instead.
        call.add_done_callback(lambda done: done.cancelled() or done.exception())
        if (await asyncio.wait([call], timeout=timeout))[0]:
            return call.result()
        if self._client is client:
            await self._disconnect()
        raise TimeoutError

    def end(self) -> None:
        self.loop.call_soon_threadsafe(self._ended.set)
        if threading.current_thread() is not self._thread:
            self._thread.join(_CLOSE_SECONDS)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(self._ended.wait())
            runner.run(self._disconnect())

    async def _disconnect(self) -> None:
        client, self._client = self._client, None
        # A silent server never confirms the close. A second `close` does not wait for it.
        for _ in range(2):
            with suppress(Exception):
                if client is not None and not client.closed:
                    await asyncio.wait_for(client.close(), _CLOSE_SECONDS / 4)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _results(future: Future[Any], timeout: float) -> list[Result]:
    if not wait([future], timeout).done or future.cancelled():
        raise RequestError("lost", "timed out")
    if error := future.exception():
        raise _failure(error)
    return [Result(it.columns, [row.astuple() for row in it.rows]) for it in future.result()]


def _failure(error: BaseException) -> RequestError:
    cause: Cause = "lost"
    message = "timed out" if isinstance(error, TimeoutError) else str(error)
    if isinstance(error, LibsqlError):
        too_big = f"closed with code {aiohttp.WSCloseCode.MESSAGE_TOO_BIG:d}" in message
        cause = "request-size" if too_big else cause_of_error(str(error.code), message, "lost")
    elif isinstance(error, aiohttp.WSServerHandshakeError):
        cause = "unsent" if error.status >= 500 else cause_of_status(error.status)
        cause = "refused" if cause == "lost" else cause
        message = f"HTTP {error.status} in place of a WebSocket; libsql:// needs none"
    elif isinstance(error, aiohttp.ClientConnectorError):
        cause = "unsent"
    elif isinstance(error, aiohttp.WebSocketError):
        cause = "reply-size" if error.code == aiohttp.WSCloseCode.MESSAGE_TOO_BIG else "lost"
    elif isinstance(error, TypeError) and message.startswith("float()"):
        cause = "infinity"
    return RequestError(cause, message or type(error).__name__)
