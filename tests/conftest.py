import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite(
    "tests.support.network_faults", "tests.support.hum", "tests.support.query_tier_cases"
)

from tests.support.hum import Hum  # noqa: E402
from tests.support.servers.pgbouncer import PgBouncer  # noqa: E402
from tests.support.servers.postgres import Postgres  # noqa: E402


@pytest.fixture(scope="session")
def data() -> Path:
    """The folder of real chain data. CI that names a missing one fails, so it can't pass unseen."""
    name = os.environ.get("STATE_STORE_TEST_DATA")
    if not name:
        pytest.skip("STATE_STORE_TEST_DATA is not set")
    if not Path(name).is_dir():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"STATE_STORE_TEST_DATA names {name}, which is not a folder")
    return Path(name).resolve()


@pytest.fixture(scope="session")
def hum(data: Path) -> Hum:
    return Hum(data / "hum-erc20")


@pytest.fixture
def path(tmp_path: Path) -> Path:
    """Where a SQLite store can go. There is no file yet."""
    return tmp_path / "state.db"


@pytest.fixture(scope="session")
def postgres():
    """A server for the tests that leave it running. Each takes a namespace of its own."""
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres: Postgres):
    """That server behind PgBouncer in transaction mode."""
    with PgBouncer(postgres) as pooler:
        yield pooler
