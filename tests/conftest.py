import os
from collections import defaultdict
from pathlib import Path
from uuid import uuid4
from zlib import crc32

import pytest

pytest.register_assert_rewrite(
    "tests.support.network_faults", "tests.support.hum", "tests.support.query_tier_cases"
)

from state_store_conformance import Variant  # noqa: E402
from state_store_conformance.stores import REVERT_ONLY  # noqa: E402
from tests.support.hum import Hum  # noqa: E402
from tests.support.servers import HOST  # noqa: E402
from tests.support.servers.pgbouncer import PgBouncer  # noqa: E402
from tests.support.servers.postgres import Postgres  # noqa: E402
from tests.support.servers.turso import Front, Turso  # noqa: E402


def pytest_collection_modifyitems(config, items):
    """Keep one variant of each conformance case, except in classes marked `every_variant`.

    Retention and the async API are logic above the storage contract, so one backend is enough to
    test their combinations. The choice depends only on the names of the class and the case.
    """
    wanted = os.environ.get("STATE_STORE_VARIANTS")
    if wanted not in (None, "", "all", "one"):
        raise pytest.UsageError(f"STATE_STORE_VARIANTS is {wanted!r}; it can be 'all' or 'one'")
    if wanted == "all":
        return
    by_case = defaultdict(list)
    for item in items:
        variant = item.callspec.params.get("variant") if hasattr(item, "callspec") else None
        if isinstance(variant, Variant) and (
            wanted == "one" or not item.get_closest_marker("every_variant")
        ):
            by_case[f"{item.parent.name} {variant.sentence}"].append((item, variant))
    dropped = set()
    for name, variants in by_case.items():
        # A revert-only store refuses reads of the past, so that mode asks least of a backend.
        choices = [item for item, it in variants if it.mode != REVERT_ONLY] or [variants[0][0]]
        chosen = choices[crc32(name.encode()) % len(choices)]
        dropped.update(item for item, _ in variants if item is not chosen)
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]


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


@pytest.fixture(scope="session")
def mongodb_server():
    """A replica set of one, for the tests that leave it running."""
    pytest.importorskip("pymongo")
    from tests.support.servers.mongodb import replica_set

    with replica_set("session") as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres", "turso", "mongodb"])
def database_url(request, path):
    """The URL of an empty database, on each engine in turn."""
    name = f"d{uuid4().hex[:12]}"
    if request.param == "sqlite":
        yield str(path)
    elif request.param == "postgres":
        server = request.getfixturevalue("postgres")
        server.run(f"CREATE DATABASE {name}")
        yield server.url.replace("/postgres?", f"/{name}?")
    elif request.param == "turso":
        with Turso() as server, Front(server) as front:
            yield front.url
    else:
        yield f"mongodb://{HOST}:{request.getfixturevalue('mongodb_server').port}/{name}"
