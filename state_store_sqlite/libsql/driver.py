"""Statements on a libSQL server: one request for each read and each commit."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain, islice
from typing import TYPE_CHECKING

from sqlalchemy import Engine

from state_store.errors import BackendError, ClosedError, CommitTooLargeError, CommitUnknownError
from state_store.options import BatchBounds, Options
from state_store.sql.statements import BUILD_SECONDS, Building, Statement
from state_store.sql.storage import Driver
from state_store.storage import StoredRow
from state_store.storage.retry import Backoff
from state_store_sqlite.dialect import known_error
from state_store_sqlite.libsql.address import Address
from state_store_sqlite.libsql.freshness import Freshness
from state_store_sqlite.libsql.statements import stale
from state_store_sqlite.libsql.steps import from_signs, steps_of, with_signs, without_rows
from state_store_sqlite.libsql.transport import RequestError, Result, Step, Transport, busy

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

BOUNDS = BatchBounds(statements=100, bytes=512 * 2**10, rows_per_statement=256)

_ATTEMPTS = 4
_MAX_QUOTED = 300


class ReplyTooLargeError(BackendError):
    """The rows of one request are more than the server sends or the client takes."""


class LibsqlDriver(Driver):
    name = "libsql"
    local = False

    def __init__(self, transport: Transport, address: Address, options: Options) -> None:
        self.batch = options.batch or BOUNDS
        self.freshness = Freshness(options.namespace)
        #: Whether the primary takes this handle's writes, and so can be asked for the store.
        self._wrote = False
        self._transport = transport
        self._address = address
        self._timeout = options.timeout
        self._closed = False

    def read(self, statements: Sequence[Statement]) -> list[list[StoredRow]]:
        groups = self._steps(list(map(self.freshness.checked, statements)))
        results = iter(self._read(list(chain.from_iterable(groups))))
        return [[row for it in islice(results, len(group)) for row in it.rows] for group in groups]

    def write(self, replace_head: Statement | None, statements: Sequence[Statement]) -> bool:
        groups = self._steps([replace_head, *statements] if replace_head else statements)
        extra = BUILD_SECONDS if any(isinstance(it, Building) for it in statements) else 0
        try:
            self._send(list(chain.from_iterable(groups)), write=True, extra=extra)
            self._wrote = True
            return True
        except RequestError as error:
            self._wrote |= "already exists" in str(error)
            if replace_head and stale(str(error)):
                return False
            failure = self._translate(error, write=True)
        raise failure

    def exclusive(self) -> AbstractContextManager[object]:
        return nullcontext()

    def engine(self) -> Engine:
        from state_store_sqlite.libsql.engine import remote_engine  # only the query tier needs it

        return remote_engine(self._select)

    def async_engine(self) -> AsyncEngine:
        from state_store_sqlite.libsql.engine import remote_async_engine

        return remote_async_engine(self._select)

    def close(self) -> None:
        self._closed = True
        self._transport.close()

    def _select(self, statement: Statement) -> Result:
        """Run a statement of the query tier. Later reads will be no older than its snapshot."""
        seen = self.freshness.revision
        statements = [self.freshness.read_head(seen), statement] if seen else [statement]
        *heads, result = self._read(list(chain.from_iterable(self._steps(statements))))
        for head in heads:
            self.freshness.require(head.rows[0][0])
        return result

    def _steps(self, statements: Sequence[Statement]) -> list[list[Step]]:
        return [list(steps_of(it, self.batch.rows_per_statement)) for it in statements]

    def _read(self, steps: list[Step]) -> list[Result]:
        try:
            return self._exactly(steps)
        except RequestError as error:
            failure = self._translate(error, write=False)
        # Raised out here, so that it has no context: the server's words may repeat the token.
        raise failure

    def _exactly(self, steps: list[Step]) -> list[Result]:
        try:
            return self._send(steps)
        except RequestError as error:
            if error.cause != "infinity":
                raise
        # Infinities are rare, so only a read that meets one pays to spell them out.
        names = [result.names for result in self._send(list(map(without_rows, steps)))]
        results = self._send(list(map(with_signs, steps, map(len, names))))
        return [
            Result(columns, list(map(from_signs, result.rows)))
            for columns, result in zip(names, results, strict=True)
        ]

    def _send(self, steps: list[Step], write: bool = False, extra: float = 0) -> list[Result]:
        """Try again, within the timeout, for as long as that cannot apply anything twice.

        A reply may take `extra` seconds more.
        """
        failures = 0
        after_failure = Backoff(self._timeout, 0.07, 0.28)
        while_behind = Backoff(self._timeout, 0.005, 0.25)
        while_busy = Backoff(self._timeout, 0.004, 0.004)
        while True:
            if self._closed:
                raise ClosedError("this handle is closed; connect again")
            try:
                return self._transport.batch(steps, write, after_failure.remaining + extra)
            except RequestError as error:
                if not write and self._wrote and self.freshness.lacks_store(str(error)):
                    # If the store was dropped, the primary fails too. If not, the replica lags.
                    self._send([self.freshness.ask_primary()], write=True)
                    error = RequestError("behind", "it has no store yet")
                if error.cause == "behind":
                    backoff = while_behind
                elif error.cause == "refused" and busy(str(error)):
                    backoff = while_busy
                elif error.cause in ("unsent", "expired") or (error.cause == "lost" and not write):
                    backoff = after_failure
                    failures += 1
                else:
                    raise
                if failures == _ATTEMPTS or not backoff.wait():
                    raise error

    def _translate(self, error: RequestError, write: bool) -> Exception:
        place, token, said = self._address.url, self._address.token, str(error)
        said = (said.replace(token, "<token>") if token else said)[:_MAX_QUOTED]
        if known := known_error(said, place):
            return known
        match error.cause:
            case "lost" | "reply-size" | "infinity" if write:
                return CommitUnknownError(f"no word of a commit came from {place}: {said}")
            case "request-size" if write:
                return CommitTooLargeError(
                    f"a commit is more than {place} takes ({said}); lower the batch bounds, or "
                    "raise the server's limit if it is a single block"
                )
            case "request-size" | "reply-size":
                return ReplyTooLargeError(
                    f"a read is more than {place} allows ({said}); ask for fewer rows at a time"
                )
            case "expired":
                return BackendError(
                    f"{place} rolled back a transaction that took too long ({said}); try again, "
                    "with lower batch bounds if it recurs",
                    retryable=True,
                )
            case "behind":
                return BackendError(
                    f"for {self._timeout:g} s, {place} had older state than this handle has seen; "
                    "try again if it is a lagging replica, or connect again if it was restored",
                    retryable=True,
                )
            case "denied":
                return BackendError(f"{place} denied access ({said}); check the auth token")
        if self._closed:
            return ClosedError("this handle is closed; connect again")
        return BackendError(f"{place}: {said}", retryable=error.cause != "refused" or busy(said))
