"""The conformance suite and the query tier on PostgreSQL, direct and behind PgBouncer."""

from uuid import uuid4

import pytest

from state_store_conformance import Backend, ConformanceSuite
from tests.support.query_tier_cases import QueryTierCases
from tests.support.servers.pgbouncer import PgBouncer
from tests.support.servers.postgres import Postgres


class TestPostgres(ConformanceSuite, QueryTierCases):
    @pytest.fixture
    def backend(self, postgres: Postgres) -> Backend:
        return Backend(postgres.url, {"namespace": f"t{uuid4().hex[:12]}"})


class TestBehindPgBouncer(ConformanceSuite, QueryTierCases):
    @pytest.fixture
    def backend(self, pgbouncer: PgBouncer) -> Backend:
        return Backend(pgbouncer.url, {"namespace": f"t{uuid4().hex[:12]}"})
