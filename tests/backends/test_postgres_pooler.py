"""Behind PgBouncer in transaction mode, where other programs use the same server sessions."""

from uuid import uuid4

import psycopg
import pytest
import sqlalchemy as sa

from state_store import BackendError, Block, Entity, Key, connect
from state_store.options import Options
from state_store.sql.statements import Statement
from state_store_postgres import open_storage
from state_store_postgres.driver import COPY_ROWS
from tests.support import network_faults
from tests.support.servers.pgbouncer import PgBouncer
from tests.support.servers.proxy import FAULTS, Proxy

SESSION_STATE = """
SELECT name, setting FROM pg_settings
UNION ALL SELECT name, statement FROM pg_prepared_statements
UNION ALL SELECT name, statement FROM pg_cursors WHERE name <> ''
UNION ALL SELECT locktype, mode FROM pg_locks WHERE pid = pg_backend_pid()
UNION ALL SELECT 'process', pg_backend_pid()::text
"""


class Apple(Entity):
    id: Key[int]
    kind: str


class Pear(Entity):
    id: Key[int]
    kind: str


@pytest.fixture
def namespace():
    return f"t{uuid4().hex[:12]}"


@pytest.fixture
def one_session(postgres):
    """A pooler all of whose clients meet in the same server session."""
    with PgBouncer(postgres, sessions=1) as pooler:
        yield pooler


def filled(url, namespace, **settings):
    store = connect(url, [Apple, Pear], namespace=namespace, **settings)
    store.migrate()
    store.apply_block(Block(1), [Apple(id=1, kind="apple"), Pear(id=1, kind="pear")])
    return store


def test_handles_that_swap_server_sessions_each_read_the_table_they_asked_for(postgres, namespace):
    filled(postgres.url, namespace).close()
    with PgBouncer(postgres, sessions=2) as pooler:
        with psycopg.connect(pooler.url) as one, psycopg.connect(pooler.url) as other:
            processes = {it.execute("SELECT pg_backend_pid()").fetchone() for it in (one, other)}
        assert len(processes) == 2
        with (
            connect(pooler.url, [Apple, Pear], namespace=namespace) as first,
            connect(pooler.url, [Apple, Pear], namespace=namespace) as second,
        ):
            for _ in range(5):
                assert first.get_current(Apple, 1).kind == "apple"
                assert second.get_current(Pear, 1).kind == "pear"
                assert first.get_current(Apple, 1).kind == "apple"


def test_nothing_stays_in_a_session_that_another_application_uses(one_session, namespace):
    with psycopg.connect(one_session.url, autocommit=True, prepare_threshold=None) as other:
        before = set(other.execute(SESSION_STATE))
        with filled(one_session.url, namespace) as store:
            store.apply_block(Block(2), [Apple(id=n, kind="many") for n in range(2 * COPY_ROWS)])
            store.revert_to(1)
            for level in "READ COMMITTED", "AUTOCOMMIT":
                engine = store.engine.execution_options(isolation_level=level)
                with engine.begin() as connection:
                    for _ in range(10):  # psycopg prepares what it has run five times
                        assert connection.scalar(sa.text("SELECT 1")) == 1
            assert store.get_current(Apple, 1).kind == "apple"
            assert set(other.execute(SESSION_STATE)) == before
            other.execute(f"CREATE TABLE {namespace} AS SELECT 1")


def test_settings_that_another_application_left_do_not_stop_or_weaken_a_commit(
    postgres, one_session, namespace
):
    table = f"state_{namespace}__apple"
    with filled(one_session.url, namespace) as store:
        postgres.run(f"ALTER TABLE {table} ADD level text")
        default = "current_setting('synchronous_commit')"
        postgres.run(f"ALTER TABLE {table} ALTER level SET DEFAULT {default}")
        with psycopg.connect(one_session.url, autocommit=True) as other:
            other.execute("SET synchronous_commit = off; SET default_transaction_read_only = on")
        store.apply_block(Block(2), [Apple(id=2, kind="new")])
    assert postgres.run(f"SELECT level FROM {table} WHERE id = 2") == [("on",)]


def test_a_read_sees_one_snapshot(pgbouncer):
    storage = open_storage(pgbouncer.url, Options())
    asked = [Statement(f"SHOW transaction_{name}") for name in ("isolation", "read_only")]
    assert storage.driver.read(asked) == [[("repeatable read",)], [("on",)]]
    storage.close()


@pytest.mark.parametrize("level", ["READ COMMITTED", "AUTOCOMMIT"])
@pytest.mark.parametrize("server", ["postgres", "pgbouncer"])
def test_the_engine_only_reads_and_ends_a_statement_at_the_timeout(
    request, namespace, server, level
):
    storage = open_storage(request.getfixturevalue(server).url, Options(timeout=7))
    engine = storage.driver.engine().execution_options(isolation_level=level)
    with engine.connect() as connection:
        with pytest.raises(sa.exc.InternalError, match="read-only"):
            connection.execute(sa.text(f"CREATE TABLE {namespace} ()"))
        connection.rollback()
        assert connection.scalar(sa.text("SHOW statement_timeout")) == "7s"
    storage.close()


def test_a_held_lock_ends_a_write_at_the_timeout(postgres, pgbouncer, namespace):
    with filled(pgbouncer.url, namespace, timeout=1) as store:
        with psycopg.connect(postgres.url) as rival:
            rival.execute(f"SELECT FROM state_{namespace}___head FOR UPDATE")
            with pytest.raises(BackendError, match="lock"):
                store.apply_block(Block(2))
        store.apply_block(Block(2))
        assert store.tip() == 2


def test_a_read_and_a_small_block_take_one_round_trip_each(postgres, pgbouncer, namespace):
    with Proxy(pgbouncer.port) as proxy, filled(postgres.url_at(proxy.port), namespace) as store:
        store.tip()
        before = proxy.requests
        store.apply_block(Block(2), [Apple(id=1, kind="ripe")])
        assert store.get_as_of(Apple, 1, 2).kind == "ripe"
        assert proxy.requests == before + 2


@pytest.mark.parametrize("fault", FAULTS)
def test_a_commit_that_suffers_a_fault_is_applied_once(postgres, pgbouncer, namespace, fault):
    with Proxy(pgbouncer.port) as proxy:
        url = postgres.url_at(proxy.port)
        network_faults.survive_one_fault(url, proxy, fault, namespace=namespace, timeout=0.5)


def test_a_commit_whose_server_is_lost_behind_the_pooler_is_applied_once(postgres, namespace):
    with (
        Proxy(postgres.port) as proxy,
        PgBouncer(postgres, through=proxy.port) as pooler,
        filled(pooler.url, namespace) as store,
    ):
        for height, fault in enumerate(["drop_request", "drop_reply"], 2):
            proxy.inject(fault, b"struck")
            store.apply_block(Block(height), [Apple(id=height, kind="struck")])
            assert proxy.struck[fault] == 1
        assert [row.id for row in store.scan(Apple)] == [1, 2, 3]


@pytest.mark.parametrize(
    ("ending", "cause"),
    [("absent", "no such database"), ("postgres?options=-cjit%3Doff", "unsupported startup")],
)
def test_a_url_that_the_pooler_refuses_is_not_worth_retrying(pgbouncer, ending, cause):
    with pytest.raises(BackendError, match=cause) as caught:
        connect(f"{pgbouncer.url.rpartition('/')[0]}/{ending}", [Apple])
    assert not caught.value.retryable


def test_a_direct_connection_prepares_its_statements(postgres):
    storage = open_storage(postgres.url, Options())
    counted = Statement("SELECT count(*) FROM pg_prepared_statements WHERE statement ~ ?", ["pg_p"])
    assert storage.driver.read([counted]) == [[(1,)]]
    storage.close()


@pytest.mark.parametrize(("given", "name"), [("", "state-store"), ("&application_name=own", "own")])
def test_a_direct_connection_has_the_stores_name_unless_the_url_gives_one(postgres, given, name):
    storage = open_storage(postgres.url + given, Options())
    assert storage.driver.read([Statement("SHOW application_name")]) == [[(name,)]]
    storage.close()
