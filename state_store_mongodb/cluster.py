"""The connection to a cluster, which retries requests and translates PyMongo's errors."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar
from urllib.parse import unquote

from bson.errors import BSONError
from pymongo import MongoClient, ReadPreference
from pymongo.client_session import ClientSession
from pymongo.errors import BulkWriteError, ConnectionFailure, OperationFailure, PyMongoError

from state_store.errors import BackendError, ConfigurationError
from state_store.storage.retry import Backoff
from state_store_mongodb.documents import Document

T = TypeVar("T")

DEFAULT_DATABASE = "state_store"

_WIRE_7_0, _WIRE_8_3 = 21, 28
_PASSWORD = re.compile(r"://[^:/]*:(.+)@")
# The server's codes for a member that is away, a lost snapshot or cursor, and DDL under way.
_TRANSIENT = {6, 7, 24, 43, 46, 50, 89, 91, 112, 117, 133, 134, 189, 202, 239, 246, 262, 272, 9001}
_TRANSIENT |= {10107, 11600, 11601, 11602, 13388, 13435, 13436}


class Cluster:
    def __init__(self, url: str, timeout: float) -> None:
        self.timeout = timeout
        password = _PASSWORD.search(url)
        self._secrets = {password[1], unquote(password[1])} if password else set()
        self.client = _client(url, timeout)
        try:
            self.database = self.client.get_default_database(DEFAULT_DATABASE)
            hello = self.retrying(lambda: self.client.admin.command("hello"))
            self.sharded = hello.get("msg") == "isdbgrid"
            _check(hello, self.sharded)
        except BaseException:
            self.client.close()
            raise
        #: Older shards skip from key to key without leaving out rows that have moved away.
        self.skips_safely = not self.sharded or hello["maxWireVersion"] >= _WIRE_8_3

    def fetch(self, command: Document, session: ClientSession) -> list[Document]:
        """All that a `find` or an `aggregate` gives, from the one router that has its cursor."""
        with self.database.cursor_command(command, session=session) as cursor:
            return cursor.to_list()

    def retrying(self, work: Callable[[], T]) -> T:
        """Run work that is safe to repeat, until it succeeds or the timeout has passed."""
        backoff = Backoff(self.timeout, longest=0.25)
        with self.translating():
            while True:
                try:
                    return work()
                except PyMongoError as error:
                    if not is_transient(error) or not backoff.wait():
                        raise

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except (PyMongoError, BSONError) as error:
            retryable = isinstance(error, PyMongoError) and is_transient(error)
            raise BackendError(f"MongoDB: {self.describe(error)}", retryable=retryable) from None

    def describe(self, error: Exception) -> str:
        text = next(filter(None, (why.get("errmsg") for why in failures(error))), str(error))
        text = re.split(", full error: |, Topology Description: ", text)[0]
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text[:500]


def failures(error: Exception) -> list[Document]:
    """The server's reasons: one for each failed write of a batch, or else one."""
    if isinstance(error, BulkWriteError):
        return list(error.details["writeErrors"])
    return [{"code": error.code}] if isinstance(error, OperationFailure) else []


def is_transient(error: PyMongoError) -> bool:
    """Whether the same request may work later."""
    return (
        isinstance(error, ConnectionFailure)
        or error.timeout
        or error.has_error_label("TransientTransactionError")
        or any(failure["code"] in _TRANSIENT for failure in failures(error))
    )


def _client(url: str, timeout: float) -> MongoClient[Document]:
    scheme, _, rest = url.strip().partition(":")
    wait = max(1, round(timeout * 1000))
    try:
        # These outrank the URL's options, which must not weaken a commit or a read.
        return MongoClient(
            f"{scheme.lower()}:{rest}",
            serverSelectionTimeoutMS=wait,
            connectTimeoutMS=wait,
            socketTimeoutMS=wait,
            waitQueueTimeoutMS=wait,
            timeoutMS=None,
            read_preference=ReadPreference.PRIMARY,
            readConcernLevel="local",
            w="majority",
            journal=True,
            retryWrites=False,
            serverMonitoringMode="poll",
            # The queue of writers compares ids and times, so they must come back as they were sent.
            uuidRepresentation="unspecified",
            datetime_conversion="DATETIME",
        )
    except (PyMongoError, ValueError, TypeError, OSError) as error:
        # The driver quotes the part that it could not parse, which may be part of a password.
        cause = type(error).__name__ if "@" in url or "?" in url else str(error)
    raise ConfigurationError(
        f"the MongoDB URL cannot be used ({cause}); check its hosts and options, write it as "
        "mongodb://user:password@host:port/database, and percent-encode the password"
    )


def _check(hello: Document, sharded: bool) -> None:
    if not sharded and "setName" not in hello:
        raise ConfigurationError(
            "this MongoDB server is standalone, so it has no transactions and a block could not "
            "be atomic; connect to a mongos router, or start it with --replSet and run "
            "rs.initiate()"
        )
    if hello["maxWireVersion"] < _WIRE_7_0:
        raise ConfigurationError("this MongoDB server is older than 7.0; upgrade it")
