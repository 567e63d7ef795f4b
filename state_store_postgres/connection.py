"""Connections that give up on a server that has gone silent.

The blocking one drives libpq's pipeline itself, because psycopg's cursors cost more than the
queries that they carry. `benchmarks/backends/postgres_pipeline.py` measures both.

A pooler such as PgBouncer may run each transaction in another server session, which other programs
use too. So a setting lasts for one transaction and no statement is prepared, unless the server has
shown that the session belongs to this connection alone.
"""

from __future__ import annotations

import math
import os
import selectors
import time
import weakref
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format, PipelineStatus, TransactionStatus
from psycopg.pq.abc import PGconn, PGresult

from state_store.sql.statements import BUILD_SECONDS
from state_store.storage import StoredRow
from state_store_postgres.encoding import Command

T = TypeVar("T")

# Unlike epoll, these take no file descriptor of their own.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_READ, _EITHER = selectors.EVENT_READ, selectors.EVENT_READ | selectors.EVENT_WRITE
_BINARY, _FAILED, _DONE = Format.BINARY, ExecStatus.FATAL_ERROR, ExecStatus.COMMAND_OK

_BEGIN_READ = Command("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
# Under this level, a `replace_head` that waited for the lock sees the other writer's revision.
_BEGIN_WRITE = Command("BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE")
COMMIT = Command("COMMIT")
# A session with these settings needs no `_BEGIN_READ`.
_READING = {
    "default_transaction_isolation": "repeatable read",
    "default_transaction_read_only": "on",
}
# Stronger levels than "on" are left as they are.
_DURABLE = (
    "SELECT set_config('synchronous_commit', 'on', {local}) "
    "WHERE current_setting('synchronous_commit') = 'off'"
)


class Connection(psycopg.Connection[Any]):
    """Its methods raise psycopg's errors. After one, `closed` tells whether it was lost."""

    def set_up(self, max_silence: float) -> None:
        """From now on, give the connection up after that many seconds of silence."""
        _CONNECTIONS.add(self)
        self._process = os.getpid()
        self._max_silence = max_silence
        self._names: dict[str, bytes] = {}
        self._rows = Transformer(self)
        self._socket = self.pgconn.socket
        self._selector = _Selector()
        self._selector.register(self._socket, _READ)
        self.prepare_threshold = None  # psycopg's own cursors prepare nothing
        # PostgreSQL greets a client with the id of the process that serves it. A pooler makes one
        # up, since it has no one process to name.
        (answer,) = self.exchange([Command("SELECT pg_backend_pid()", repeats=False)])
        self.owns_session = self._load(answer) == [(self.pgconn.backend_pid,)]

    def configure(self, settings: Mapping[str, str]) -> None:
        """Have these settings in force for `read`, and after `begin_write`."""
        if self.owns_session:
            session = {**_READING, **settings}
            # Not sent on connecting, because PgBouncer passes a name on to clients that have none.
            if not self.info.parameter_status("application_name"):
                session["application_name"] = "state-store"
            durable = Command(_DURABLE.format(local="false"), repeats=False)
            self.exchange([*_set("SESSION", session), durable])
            self._begin_read, self._begin_write = [], [_BEGIN_WRITE]
        else:
            local = _set("LOCAL", settings)
            self._begin_read = [_BEGIN_READ, *local]
            self._begin_write = [_BEGIN_WRITE, *local, Command(_DURABLE.format(local="true"))]

    @property
    def idle(self) -> bool:
        return self.pgconn.transaction_status == TransactionStatus.IDLE

    @property
    def hung_up(self) -> bool:
        """Whether the server spoke unasked, which it does when it ends the session."""
        return self.closed or bool(self._selector.select(0))

    def read(self, commands: Sequence[Command]) -> list[list[StoredRow]]:
        """The rows of each query, from one snapshot or from the transaction that is open."""
        if (begin := self._begin_read) and self.idle:
            results = self.exchange([*begin, *commands, COMMIT])[len(begin) : -1]
        else:
            results = self.exchange(commands)
        return list(map(self._load, results))

    def begin_write(self) -> list[Command]:
        """The commands that open a transaction for writing, unless one is open."""
        return self._begin_write.copy() if self.idle else []

    def exchange(self, commands: Sequence[Command]) -> list[PGresult]:
        """Run commands in one round trip. Unless they say otherwise, they are one transaction."""
        pgconn, names = self.pgconn, self._names
        fresh: dict[str, bytes] = {}
        # For each result to come, the SQL that it prepares, if that is what it does.
        awaited: list[str | None] = []
        results = []
        failure = None
        try:
            pgconn.enter_pipeline_mode()
            for sql, values, repeats in commands:
                name = names.get(sql) or fresh.get(sql)
                if name is None and repeats and self.owns_session:
                    name = fresh[sql] = _name(sql)
                    pgconn.send_prepare(name, sql.encode())
                    awaited.append(sql)
                if name is None:
                    pgconn.send_query_params(sql.encode(), values, result_format=_BINARY)
                else:
                    pgconn.send_query_prepared(name, values, result_format=_BINARY)
                awaited.append(None)
            pgconn.pipeline_sync()
            self._flush()
            for prepared in awaited:
                result = self._result()
                if result.status == _FAILED:
                    failure = failure or result
                elif prepared is None:
                    results.append(result)
                elif result.status == _DONE:
                    names[prepared] = fresh[prepared]
                self._next()
            if self._result().status != ExecStatus.PIPELINE_SYNC:
                raise psycopg.OperationalError("the server ended the session")
            pgconn.exit_pipeline_mode()
        except psycopg.Error:
            if failure is None:
                raise
        finally:
            if pgconn.pipeline_status != PipelineStatus.OFF:
                pgconn.finish()
        if failure:
            raise error_from_result(failure)
        return results

    def run_long(self, sql: str, milliseconds: str) -> None:
        """Run a statement of the open transaction to its end. Only its waits for locks time out."""
        lifted = _set("LOCAL", {"statement_timeout": "0", "lock_timeout": milliseconds})
        restored = _set("LOCAL", {"statement_timeout": milliseconds})
        usual, self._max_silence = self._max_silence, BUILD_SECONDS
        try:
            self.exchange([*lifted, Command(sql, repeats=False), *restored])
        finally:
            self._max_silence = usual

    def copy(self, sql: str, pieces: Iterable[bytes]) -> None:
        pgconn = self.pgconn
        try:
            pgconn.send_query(sql.encode())
            self._flush()
            result = self._result()
            if result.status == ExecStatus.COPY_IN:
                for piece in pieces:
                    while not pgconn.put_copy_data(piece):
                        self._await(_EITHER)
                    self._flush()
                while not pgconn.put_copy_end():
                    self._await(_EITHER)
                self._flush()
                result = self._result()
            if self._next() is not None:
                raise psycopg.OperationalError("the server ended the session")
        except BaseException:
            pgconn.finish()
            raise
        if result.status != _DONE:
            raise error_from_result(result)

    def rollback(self) -> None:
        if self._process == os.getpid():  # a forked child leaves the transaction to its parent
            super().rollback()

    def wait(self, gen: PQGen[T], *args: Any, **keywords: Any) -> T:
        """Bounds psycopg's own waits, which are those of the SQLAlchemy engine."""
        return super().wait(_bounded(gen, self.pgconn, self._max_silence), *args, **keywords)

    def _load(self, result: PGresult) -> list[StoredRow]:
        self._rows.set_pgresult(result)
        return self._rows.load_rows(0, result.ntuples, tuple)

    def _flush(self) -> None:
        while self.pgconn.flush():
            self._await(_EITHER)

    def _next(self) -> PGresult | None:
        while self.pgconn.is_busy():
            self._await(_READ)
        return self.pgconn.get_result()

    def _result(self) -> PGresult:
        if (result := self._next()) is None:
            raise psycopg.OperationalError("the server ended the session")
        return result

    def _await(self, events: int) -> None:
        selector = self._selector
        if events != _READ:
            selector.modify(self._socket, events)
        ready = selector.select(self._max_silence)
        if events != _READ:
            selector.modify(self._socket, _READ)
        if not ready:
            raise _give_up(self.pgconn)
        self.pgconn.consume_input()


class AsyncConnection(psycopg.AsyncConnection[Any]):
    """A connection of the async engine. It sets nothing for the session, so a pooler is safe."""

    owns_session = False
    _max_silence = math.inf

    def set_up(self, max_silence: float) -> None:
        _CONNECTIONS.add(self)
        self._max_silence = max_silence
        self.prepare_threshold = None

    async def wait(self, gen: PQGen[T], *args: Any, **keywords: Any) -> T:
        return await super().wait(_bounded(gen, self.pgconn, self._max_silence), *args, **keywords)


def _bounded(steps: PQGen[T], pgconn: PGconn, max_silence: float) -> PQGen[T]:
    """One of psycopg's operations, which fails once the server has been silent for too long."""
    heard = time.monotonic()
    try:
        wanted = next(steps)
        while True:
            if ready := (yield wanted):
                heard = time.monotonic()
            elif time.monotonic() - heard > max_silence:
                raise _give_up(pgconn)
            wanted = steps.send(ready)
    except StopIteration as end:
        result: T = end.value
        return result


def _give_up(pgconn: PGconn) -> psycopg.Error:
    pgconn.finish()
    return psycopg.OperationalError("the server did not answer within the timeout")


def _set(scope: str, settings: Mapping[str, str]) -> list[Command]:
    return [Command(f"SET {scope} {name} = '{to}'", repeats=False) for name, to in settings.items()]


def _name(sql: str) -> bytes:
    """A name that means this statement and no other, in any session."""
    return sha256(sql.encode()).hexdigest()[:32].encode()


_CONNECTIONS: weakref.WeakSet[Connection | AsyncConnection] = weakref.WeakSet()


def _leave_sockets_to_parent() -> None:
    """Whatever a forked child sent on an inherited socket would reach its parent's session."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for connection in _CONNECTIONS:
        if not connection.closed:
            os.dup2(nowhere, connection.pgconn.socket)
    os.close(nowhere)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_sockets_to_parent)
