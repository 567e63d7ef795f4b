"""The query tier on a SQLite file, and its absence elsewhere."""

import pytest

from state_store import ConfigurationError, connect
from state_store_conformance import Backend
from tests.support.query_tier_cases import Balance, QueryTierCases


class TestSQLite(QueryTierCases):
    @pytest.fixture
    def backend(self, tmp_path):
        return Backend(f"sqlite:///{tmp_path}/state.db")


def test_a_backend_without_sql_says_what_to_use():
    with connect("memory://", [Balance]) as store:
        assert not store.capabilities.sql
        with pytest.raises(ConfigurationError, match="find"):
            store.query_current(Balance)
