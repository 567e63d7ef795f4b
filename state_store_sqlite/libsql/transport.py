"""What the driver asks of a connection, and the ways that a request can fail."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypeAlias

from msgspec import Struct

from state_store.storage import StoredRow

#: SQL and the values of its placeholders. None of them is a float.
Step: TypeAlias = tuple[str, Sequence[Any]]

Cause: TypeAlias = Literal[
    "unsent",  # it never reached the engine, and may next time
    "denied",  # the token was turned down
    "refused",  # the server or the engine said no, and changed nothing
    "expired",  # the server rolled its transaction back for taking too long
    "behind",  # a replica lacks a commit that the handle knows of
    "lost",  # it may have run
    "request-size",
    "reply-size",  # it may have run
    "infinity",  # a result holds one, and JSON has lost its sign
]

#: What a read's error says when it finds an older revision than it asked for.
BEHIND = "state-store: replica is behind"
#: Codes that a statement gives, and after which its batch is rolled back.
_REFUSALS = ("SQLITE_", "SQL_", "ARGS_", "BLOCKED")


class RequestError(Exception):
    """A batch gave no results. The message is the server's or the network's, so it is untrusted."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class Result(Struct, gc=False):
    names: Sequence[str | None]
    rows: list[StoredRow]


class Transport(Protocol):
    def batch(self, steps: Sequence[Step], write: bool, timeout: float) -> list[Result]:
        """Run the steps as one transaction, in one request. Raises only `RequestError`."""
        ...

    def close(self) -> None: ...


def cause_of_status(status: int) -> Cause:
    """What an HTTP status other than 200 says of a request."""
    if status in (401, 403):
        return "denied"
    if status == 413:
        return "request-size"
    if status in (408, 429):
        return "unsent"
    # A gateway answers 5xx also when the database behind it has done the work.
    return "refused" if 300 <= status < 500 else "lost"


def cause_of_error(code: str, message: str, otherwise: Cause) -> Cause:
    """What one of the protocol's errors says of a request."""
    if code == "RESPONSE_TOO_LARGE" or "response is too large" in message.lower():
        return "reply-size"
    if code == "SQLITE_TOOBIG" or "too big" in message:
        return "request-size"
    if code.startswith("AUTH"):
        return "denied"
    # A replica passes on the primary's words under a code of its own.
    if code == "TRANSACTION_TIMEOUT" or "Transaction timed-out" in message:
        return "expired"
    if BEHIND in message:
        return "behind"
    if code == "TRANSACTION_BUSY":
        return "unsent"
    if busy(message) or (code.startswith(_REFUSALS) and not code.startswith("SQLITE_IOERR")):
        return "refused"
    return otherwise


def busy(message: str) -> bool:
    """Whether an error says that another connection holds the database."""
    return "database is locked" in message.lower() or "database is busy" in message.lower()
