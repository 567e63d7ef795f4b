"""The conformance suite on Turso's server, and on `libsql-client` with a file."""

import sqlite3
from contextlib import closing, suppress
from uuid import uuid4

import pytest

from state_store import NotMigratedError, connect
from state_store_conformance import Backend, ConformanceSuite
from tests.support.query_tier_cases import QueryTierCases
from tests.support.servers.turso import Front, Turso


@pytest.fixture(scope="module")
def front():
    with Turso() as turso, Front(turso) as front:
        yield front


class TestTurso(ConformanceSuite, QueryTierCases):
    @pytest.fixture
    def backend(self, front):
        options = {"namespace": uuid4().hex[:12]}
        yield Backend(front.url, options)
        with suppress(NotMigratedError), connect(front.url, **options) as store:
            store.drop()


class TestLibsqlClient(ConformanceSuite, QueryTierCases):
    @pytest.fixture
    def backend(self, path):
        libsql_client = pytest.importorskip("libsql_client")
        # The client opens the file for each batch. This keeps the log from closing in between.
        with closing(sqlite3.connect(path)) as idle:
            idle.executescript("PRAGMA journal_mode = WAL; SELECT * FROM sqlite_schema")
            yield Backend("libsql://", {"client": libsql_client.create_client(path.as_uri())})
