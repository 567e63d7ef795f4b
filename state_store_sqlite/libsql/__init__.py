"""The libSQL and Turso backend."""

from __future__ import annotations

from state_store.errors import ConfigurationError
from state_store.options import Options
from state_store.storage import Storage
from state_store_sqlite.libsql.address import Address, parse
from state_store_sqlite.libsql.driver import LibsqlDriver
from state_store_sqlite.libsql.storage import LibsqlStorage
from state_store_sqlite.libsql.transport import Transport

__all__ = ["open_storage"]


def open_storage(url: str, options: Options) -> Storage:
    """Raises `ConfigurationError` for a bad URL, token or client, or for a missing extra."""
    return LibsqlStorage(LibsqlDriver(*_transport(url, options), options), options.namespace)


def _transport(url: str, options: Options) -> tuple[Transport, Address]:
    # Each transport needs an extra of its own, so only the one in use is imported.
    if options.client is not None:
        from state_store_sqlite.libsql.client import BorrowedClient

        if url.strip().partition("://")[2] or options.auth_token:
            raise ConfigurationError(
                'a client has its own address and token; use connect("libsql://", client=...)'
            )
        return BorrowedClient(options.client), Address("the client's database", None)
    address = parse(url, options.auth_token)
    if address.websocket:
        from state_store_sqlite.libsql.client import WebSocket

        return WebSocket(address), address
    from state_store_sqlite.libsql.pipeline import Pipeline

    return Pipeline(address), address
