"""From a URL to connections. The password goes to libpq and nowhere else."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from state_store.errors import ConfigurationError
from state_store_postgres.connection import AsyncConnection, Connection

_OLDEST_SERVER = 14
_CONNECT_SECONDS = 10


class Endpoint:
    """One database on a server."""

    def __init__(self, url: str, timeout: float) -> None:
        self.timeout = timeout
        #: The timeout as the server's settings spell it.
        self.milliseconds = str(math.ceil(timeout * 1000))
        # The client waits a little longer than the server, whose own timeout is the clearer error.
        self._max_silence = timeout + min(timeout / 2, 1)
        self._parameters: dict[str, Any] = {
            "connect_timeout": min(math.ceil(timeout), _CONNECT_SECONDS),
            **_parse(url),
            "client_encoding": "UTF8",
        }
        host, port, name = (self._parameters.get(key, "") for key in ("host", "port", "dbname"))
        #: The URL without the user and the password, for messages.
        self.place = f"postgresql://{host}{port and ':'}{port}/{name}"

    def connect(self, settings: Mapping[str, str]) -> Connection:
        """A new connection with these settings, whose statements end at the timeout."""
        connection = Connection.connect(autocommit=True, **self._parameters)
        try:
            connection.set_up(self._max_silence)
            self._check(connection.info)
            connection.configure({"statement_timeout": self.milliseconds, **settings})
        except BaseException:
            connection.close()
            raise
        return connection

    async def connect_async(self) -> AsyncConnection:
        connection = await AsyncConnection.connect(**self._parameters)
        connection.set_up(self._max_silence)
        await connection.set_read_only(True)
        return connection

    def _check(self, info: psycopg.ConnectionInfo) -> None:
        if (version := info.server_version // 10_000) < _OLDEST_SERVER:
            raise ConfigurationError(
                f"{self.place} runs PostgreSQL {version}, and {_OLDEST_SERVER} is the oldest"
            )
        if (encoding := info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
            raise ConfigurationError(
                f"{self.place} has the encoding {encoding}, which cannot hold all text; "
                "use a database created with ENCODING 'UTF8'"
            )


def _parse(url: str) -> dict[str, Any]:
    """Libpq's own complaints quote the URL, and a stray @ or / puts a password in another part."""
    rest = url.strip().partition("://")[2]
    try:
        parameters = conninfo_to_dict(f"postgresql://{rest}")
    except (psycopg.Error, UnicodeError):
        parameters = None
    if (
        parameters is None
        or "://" not in url
        or "\0" in url
        or re.match(r"[^@/]*[@/][^?]*@", rest)
        or "=" in rest.partition("?")[0].rpartition("@")[2]
        or any(
            "password=" in str(to).lower() for key, to in parameters.items() if key != "password"
        )
        or not re.fullmatch(r"[0-9,]*", str(parameters.get("port", "")))
    ):
        raise ConfigurationError(
            "a PostgreSQL URL is postgresql://user:password@host:port/database, with libpq's "
            "parameters after a ?; percent-encode any @, / or % in the password"
        )
    return parameters
