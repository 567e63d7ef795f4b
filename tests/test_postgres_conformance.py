"""The conformance suite and the query tier on PostgreSQL, direct and behind PgBouncer."""

from uuid import uuid4

import pytest

from state_store_conformance import Backend, ConformanceSuite
from tests.query_tier import QueryTierCases
from tests.servers.pgbouncer import PgBouncer
from tests.servers.postgres import Postgres


class TestPostgres(ConformanceSuite, QueryTierCases):
    @pytest.fixture
    def backend(self, postgres: Postgres) -> Backend:
        return Backend(postgres.url, {"namespace": f"t{uuid4().hex[:12]}"})


class TestBehindPgBouncer(ConformanceSuite, QueryTierCases):
    @pytest.fixture
    def backend(self, pgbouncer: PgBouncer) -> Backend:
        return Backend(pgbouncer.url, {"namespace": f"t{uuid4().hex[:12]}"})
