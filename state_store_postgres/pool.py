"""A handle's connections."""

from __future__ import annotations

import atexit
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, cast

import psycopg
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from state_store.errors import ClosedError
from state_store.storage.retry import Backoff
from state_store_postgres.connection import Connection
from state_store_postgres.encoding import Command
from state_store_postgres.endpoint import Endpoint
from state_store_postgres.statements import PLANNER

MAX_CONNECTIONS = 10
#: How often a caller that waits has the pool try the server again.
_RETRY_SECONDS = 0.25
_ROLLBACK = [Command("ROLLBACK", repeats=False)]


class _Connector:
    """Stands in for the pool's connection class, because the pool keeps failures to itself."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        # A writer that vanishes must not keep the head locked.
        self._settings = {**PLANNER, "idle_in_transaction_session_timeout": endpoint.milliseconds}
        self.failure: str | None = None
        #: Made by the caller, so that a wrong URL fails at once and with its cause.
        self.ready = [endpoint.connect(self._settings)]

    def connect(self, *ignored: object, **also_ignored: object) -> Connection:
        with suppress(IndexError):
            return self.ready.pop()
        try:
            connection = self._endpoint.connect(self._settings)
        except Exception as error:
            self.failure = str(error)
            raise
        self.failure = None
        return connection


class Pool:
    def __init__(self, endpoint: Endpoint) -> None:
        self._connector = _Connector(endpoint)
        self._pool: ConnectionPool[Connection] = ConnectionPool(
            connection_class=cast(Any, self._connector),
            min_size=1,
            max_size=MAX_CONNECTIONS,
            num_workers=1,
            reconnect_timeout=0,  # its own backoff would leave callers waiting after a restart
            open=True,
        )
        self._close = partial(_close, self._pool, self._connector, os.getpid())
        self._forgotten = weakref.finalize(self, _in_background, self._close)
        self._forgotten.atexit = False
        _OPEN.add(self)

    def take(self, backoff: Backoff) -> Connection:
        """A connection, or `psycopg.OperationalError` if there is none in the time remaining."""
        while True:
            try:
                connection = self._pool.getconn(min(max(backoff.remaining, 0.01), _RETRY_SECONDS))
            except PoolClosed:
                raise ClosedError("this handle is closed; connect again") from None
            except PoolTimeout:
                if backoff.remaining > 0:
                    continue
                cause = self._connector.failure or "no connection came free within the timeout"
                raise psycopg.OperationalError(cause) from None
            if not connection.hung_up:
                return connection
            connection.pgconn.finish()
            self._pool.putconn(connection)

    def give_back(self, connection: Connection) -> None:
        """Roll back whatever is open. A connection that is lost gets replaced."""
        try:
            if not connection.idle and not connection.closed:
                with suppress(psycopg.Error):
                    connection.exchange(_ROLLBACK)
        finally:
            self._pool.putconn(connection)

    def close(self) -> None:
        self._forgotten.detach()
        self._close()


def _close(pool: ConnectionPool[Connection], connector: _Connector, process: int) -> None:
    if process == os.getpid():  # a forked child shares its parent's sockets
        pool.close(timeout=0.5)
        with suppress(IndexError):
            connector.ready.pop().close()


def _in_background(close: Callable[[], None]) -> None:
    """The collector may run on one of the pool's own threads, which closing waits for."""
    with suppress(RuntimeError):
        threading.Thread(target=close, daemon=True).start()


_OPEN: weakref.WeakSet[Pool] = weakref.WeakSet()


@atexit.register
def _close_forgotten() -> None:
    """Any later, a pool would wait for threads that the interpreter has stopped."""
    for pool in list(_OPEN):
        pool.close()
