"""What PostgreSQL adds to the conformance suite: its types, its sessions and its failures."""

import asyncio
import logging
import random
import subprocess
import sys
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import psycopg
import pytest
import sqlalchemy as sa

from examples import erc20
from state_store import (
    BackendError,
    Block,
    ClosedError,
    ConfigurationError,
    Entity,
    Int256,
    InvalidValueError,
    Json,
    Key,
    NotMigratedError,
    SchemaMismatchError,
    Store,
    UInt256,
    connect,
    connect_async,
)
from state_store.options import Options
from state_store_postgres import open_storage
from state_store_postgres.driver import COPY_ROWS
from tests.support import network_faults
from tests.support.hum import Hum
from tests.support.servers import HOST, free_port
from tests.support.servers.postgres import PASSWORD, Postgres
from tests.support.servers.proxy import FAULTS, Fault, Proxy


class Account(Entity):
    name: Key[str]
    amount: UInt256


class Mixed(Entity):
    name: Key[str]
    number: Key[Int256]
    price: Decimal | None = None
    ratio: float | None = None
    flag: bool | None = None
    blob: bytes | None = None
    note: str | None = None
    extra: Json | None = None


@pytest.fixture
def namespace() -> str:
    return f"t{uuid4().hex[:12]}"


@pytest.fixture
def proxy(postgres: Postgres) -> Iterator[Proxy]:
    with Proxy(postgres.port) as proxy:
        yield proxy


def filled(url: str, namespace: str, **settings: Any) -> Store:
    store = connect(url, [Account, Mixed], namespace=namespace, **settings)
    store.migrate()
    store.apply_block(Block(1), [Account(name="a", amount=2**256 - 1)])
    return store


def new_database(postgres: Postgres, name: str, how: str = "") -> str:
    postgres.run(f"CREATE DATABASE {name} {how}")
    return postgres.url.replace("/postgres?", f"/{name}?")


def engine_of(url: str, timeout: float = 60) -> tuple[Any, sa.Engine]:
    storage: Any = open_storage(url, Options(timeout=timeout))
    return storage, storage.driver.engine()


def test_hum_gives_the_sheet_after_a_killed_indexer_and_a_revert(
    postgres: Postgres, namespace: str, hum: Hum, tmp_path: Path
) -> None:
    url = new_database(postgres, namespace)
    hum.index_and_kill(url, tmp_path)
    hum.index(url)
    with connect(url, [erc20.Balance]) as store:
        hum.assert_matches_sheet(store)
        store.revert_to(12_000_000)
        assert {row.holder: row.amount for row in store.scan(erc20.Balance)} == hum.added_up(
            12_000_000
        )


def test_plain_sql_sees_exact_numbers_and_booleans(postgres: Postgres, namespace: str) -> None:
    with filled(postgres.url, namespace) as store:
        row = Mixed(name="a\0", number=-(2**255), price=Decimal("-1.25"), flag=True)
        store.apply_block(Block(2), [row])
    assert postgres.run(f"SELECT amount + 1 FROM state_{namespace}__account") == [(2**256,)]
    assert postgres.run(f"SELECT name, number, price, flag FROM state_{namespace}__mixed") == [
        ("a\1\1", -(2**255), Decimal("-1.25"), True)
    ]


@pytest.mark.parametrize("count", [COPY_ROWS - 1, 3 * COPY_ROWS + 1], ids=["arrays", "copy"])
def test_awkward_values_come_back_exact_and_in_byte_order_whatever_the_locale(
    postgres: Postgres, namespace: str, count: int
) -> None:
    assert postgres.run("SELECT 'a' < 'B'") == [(True,)]
    dice = random.Random(count)
    pieces = [*"\0\1\2\t\n\r\\\"',{} aBé😀?%", "NULL", "\\N", "\\.", "$1", ""]
    floats = [5e-324, 1.7976931348623157e308, float("inf"), float("-inf"), 0.1, None]
    prices = [Decimal("1E-1000"), Decimal("-9.9E+1000"), Decimal("9" * 1000), Decimal(0), None]

    def text() -> str:
        return "".join(dice.choices(pieces, k=dice.randrange(4)))

    rows = [
        Mixed(
            name=text(),
            number=dice.getrandbits(256) - 2**255,
            price=dice.choice(prices),
            ratio=dice.choice(floats),
            flag=dice.choice([True, False, None]),
            blob=dice.choice([text().encode(), None]),
            note=dice.choice([text(), None]),
            extra={text(): text()},
        )
        for _ in range(count)
    ]
    rows.sort(key=lambda row: (row.name.encode(), row.number))
    with filled(postgres.url, namespace) as store:
        store.apply_block(Block(2), rows)
        assert list(store.scan(Mixed)) == rows
        assert store.get_many(Mixed, [(row.name, row.number) for row in rows]) == rows
        for row, following in zip(rows[::25], rows[1::25], strict=False):
            page = store.list_current(Mixed, after=(row.name, row.number), limit=1)
            assert page.rows == [following]


def test_a_read_and_a_small_block_take_one_round_trip_each(
    postgres: Postgres, namespace: str, proxy: Proxy
) -> None:
    with filled(postgres.url_at(proxy.port), namespace) as store:
        store.tip()
        before = proxy.requests
        store.apply_block(Block(2, hash="0x02"), [Account(name="a", amount=2)])
        assert proxy.requests == before + 1
        assert store.get_as_of(Account, "a", "0x02") == Account(name="a", amount=2)
        assert proxy.requests == before + 2


@pytest.mark.parametrize("table", ["account", "_head", "_blocks"])
def test_a_host_applications_table_is_refused_and_left_alone(
    postgres: Postgres, namespace: str, table: str
) -> None:
    name = f"state_{namespace}__{table}"
    postgres.run(f"CREATE TABLE {name} AS SELECT 'theirs' AS owner")
    with (
        pytest.raises(SchemaMismatchError) as caught,
        connect(postgres.url, [Account], namespace=namespace) as store,
    ):
        store.migrate()
    assert type(caught.value) is SchemaMismatchError
    assert postgres.run(f"SELECT * FROM {name}") == [("theirs",)]
    assert postgres.run(f"SELECT tablename FROM pg_tables WHERE tablename ~ '{namespace}'") == [
        (name,)
    ]


def test_a_search_path_puts_the_store_in_a_schema(postgres: Postgres, namespace: str) -> None:
    postgres.run(f"CREATE SCHEMA {namespace}")
    filled(f"{postgres.url}&options=-csearch_path%3D{namespace}", namespace).close()
    assert postgres.run(f"SELECT name FROM {namespace}.state_{namespace}__account") == [("a",)]
    with pytest.raises(NotMigratedError):
        connect(postgres.url, namespace=namespace)


def test_commits_are_durable_where_the_default_is_not(postgres: Postgres, namespace: str) -> None:
    with filled(f"{postgres.url}&options=-csynchronous_commit%3Doff", namespace) as store:
        table = f"state_{namespace}__account"
        postgres.run(f"ALTER TABLE {table} ADD level text")
        default = "current_setting('synchronous_commit')"
        postgres.run(f"ALTER TABLE {table} ALTER level SET DEFAULT {default}")
        store.apply_block(Block(2), [Account(name="b", amount=1)])
    assert postgres.run(f"SELECT level FROM {table} WHERE name = 'b'") == [("on",)]


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg", "POSTGRESQL"])
def test_every_scheme_reaches_the_same_store(
    postgres: Postgres, namespace: str, scheme: str
) -> None:
    filled(postgres.url, namespace).close()
    with connect(postgres.url.replace("postgresql", scheme), namespace=namespace) as store:
        assert store.tip() == 1


def test_a_database_that_cannot_hold_all_text_is_refused(
    postgres: Postgres, namespace: str
) -> None:
    how = "TEMPLATE template0 ENCODING 'LATIN1' LOCALE_PROVIDER libc"
    with pytest.raises(ConfigurationError, match="LATIN1"):
        connect(new_database(postgres, namespace, how), [Account])


@pytest.mark.parametrize(
    ("url", "error", "cause"),
    [
        ("guarded:{secret}@{live}/postgres", BackendError, "authentication failed"),
        ("postgres:{secret}@{live}/absent", BackendError, '"absent" does not exist'),
        ("postgres:{secret}@{dead}/postgres", BackendError, "refused"),
        ("{dead}/postgres?password={secret}", BackendError, "refused"),
        ("postgres:{secret}%zz@{live}/postgres", ConfigurationError, "percent-encode"),
        ("postgres:a@{secret}@{live}/postgres", ConfigurationError, "percent-encode"),
        (HOST + ":{secret}/a@{live}/postgres", ConfigurationError, "percent-encode"),
        ("postgres:{secret}@{live}/postgres?nonsense=1", ConfigurationError, "parameters"),
    ],
)
def test_a_failed_connect_names_its_cause_and_never_the_password(
    postgres: Postgres, url: str, error: type[Exception], cause: str
) -> None:
    live, dead = f"{HOST}:{postgres.port}", f"{HOST}:{free_port()}"
    url = "postgresql://" + url.format(secret=PASSWORD, live=live, dead=dead)
    with pytest.raises(error, match=cause) as caught:
        connect(url, [Account])
    assert getattr(caught.value, "retryable", False) == (cause == "refused")
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


def test_a_lost_server_is_a_retryable_error_and_no_log_or_repr_has_the_password(
    postgres: Postgres, namespace: str, caplog: pytest.LogCaptureFixture
) -> None:
    for logger in "psycopg", "psycopg.pool":
        caplog.set_level(logging.DEBUG, logger)
    with Proxy(postgres.port) as proxy:
        store = filled(postgres.url_at(proxy.port), namespace, timeout=1)
    with store, pytest.raises(BackendError, match="refused") as caught:
        store.tip()
    assert caught.value.retryable
    assert "refused" in caplog.text
    assert PASSWORD not in f"{caplog.text}{caught.value}{store!r}"


def test_a_server_that_never_greets_ends_connect(postgres: Postgres, proxy: Proxy) -> None:
    proxy.inject("stall_reply")
    with pytest.raises(BackendError, match="timeout"):
        connect(postgres.url_at(proxy.port), [Account], timeout=0.2)


def test_a_held_lock_ends_a_write_at_the_timeout_and_stops_no_read(
    postgres: Postgres, namespace: str
) -> None:
    with filled(postgres.url, namespace, timeout=1) as store:
        with psycopg.connect(postgres.url) as rival:
            rival.execute(f"SELECT FROM state_{namespace}___head FOR UPDATE")
            with pytest.raises(BackendError, match="lock") as caught:
                store.apply_block(Block(2))
            assert caught.value.retryable
            assert store.tip() == 1
        store.apply_block(Block(2))
        assert store.tip() == 2


def test_a_writer_that_goes_quiet_loses_the_heads_lock(postgres: Postgres, namespace: str) -> None:
    with filled(postgres.url, namespace) as store:
        quiet = open_storage(postgres.url, Options(namespace=namespace, timeout=1))
        with quiet.exclusive():
            revision = quiet.read(None, ()).revision
            with pytest.raises(psycopg.errors.LockNotAvailable):
                postgres.run(f"SELECT FROM state_{namespace}___head FOR UPDATE NOWAIT")
            store.apply_block(Block(2))
            assert quiet.read(None, ()).revision == revision + 1
        quiet.close()


def test_more_threads_than_connections_share_a_handle(postgres: Postgres, namespace: str) -> None:
    with filled(postgres.url, namespace) as store, ThreadPoolExecutor(30) as threads:
        rows = set(threads.map(partial(store.get_current, Account), "a" * 600))
    assert rows == {Account(name="a", amount=2**256 - 1)}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_commit_that_suffers_a_fault_is_applied_once(
    postgres: Postgres, namespace: str, proxy: Proxy, fault: Fault
) -> None:
    url = postgres.url_at(proxy.port)
    network_faults.survive_one_fault(url, proxy, fault, namespace=namespace, timeout=0.5)


def test_a_bad_network_loses_and_repeats_no_block(
    postgres: Postgres, namespace: str, proxy: Proxy
) -> None:
    network_faults.survive_a_bad_network(
        postgres.url_at(proxy.port), proxy, namespace=namespace, timeout=0.3
    )


@pytest.mark.parametrize("fault", ["drop_request", "drop_reply"])
def test_a_copy_that_is_cut_off_is_loaded_once(
    postgres: Postgres, namespace: str, proxy: Proxy, fault: Fault
) -> None:
    rows = [Account(name=f"row {n}", amount=n) for n in range(20 * COPY_ROWS)]
    with filled(postgres.url_at(proxy.port), namespace) as store:
        proxy.inject(fault, b"row 7000\t")
        store.apply_block(Block(2), rows)
    assert proxy.struck[fault] == 1
    assert postgres.run(f"SELECT count(*) FROM state_{namespace}__account") == [(len(rows) + 1,)]


def test_a_killed_server_loses_and_repeats_no_block(namespace: str) -> None:
    with Postgres() as server:
        network_faults.survive_crashes(
            server.url, lambda: (server.kill(), server.start()), timeout=2
        )


def test_an_async_handle_outlives_its_connections(
    postgres: Postgres, namespace: str, proxy: Proxy
) -> None:
    filled(postgres.url, namespace).close()

    async def tips() -> list[int | None]:
        async with connect_async(postgres.url_at(proxy.port), namespace=namespace) as store:
            await asyncio.gather(*(store.tip() for _ in range(50)))
            proxy.cut()
            return await asyncio.gather(*(store.tip() for _ in range(50)))

    assert asyncio.run(tips()) == [1] * 50


def test_the_engine_only_reads_hides_the_password_and_ends_with_its_handle(
    postgres: Postgres, namespace: str
) -> None:
    filled(postgres.url, namespace).close()
    storage, engine = engine_of(postgres.url)
    with engine.connect() as connection:
        assert connection.scalar(sa.text(f"TABLE state_{namespace}__account")) == "a"
        with pytest.raises(sa.exc.InternalError, match="read-only"):
            connection.execute(sa.text(f"DELETE FROM state_{namespace}__account"))
    assert PASSWORD not in repr(engine) + engine.url.render_as_string(hide_password=False)
    storage.close()
    with pytest.raises(ClosedError):
        engine.connect()


def test_a_stall_ends_a_query_on_the_engine(postgres: Postgres, proxy: Proxy) -> None:
    storage, engine = engine_of(postgres.url_at(proxy.port), timeout=0.5)
    proxy.inject("stall_reply", b"4242")
    with pytest.raises(sa.exc.OperationalError, match="timeout"), engine.connect() as connection:
        connection.execute(sa.text("SELECT 4242"))
    storage.close()


def python(code: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)


def test_a_forgotten_close_exits_quietly(postgres: Postgres) -> None:
    opening = f"state_store.connect({postgres.url!r}, [])"
    done = python(f"import state_store; {opening}; store = {opening}")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_missing_driver_gives_the_install_command() -> None:
    done = python(
        "import sys, state_store; sys.modules['psycopg'] = None\n"
        f"state_store.connect('postgresql://{HOST}:{free_port()}/none')"
    )
    assert "pip install 'state-store[postgres]'" in done.stderr


def test_a_table_at_a_block_is_refused_in_a_snapshot_that_may_be_older(postgres, namespace):
    with filled(postgres.url, namespace) as store, store.engine.connect() as connection:
        connection.execution_options(isolation_level="REPEATABLE READ")
        assert len(connection.execute(sa.select(store.table(Account))).all()) == 1
        with pytest.raises(InvalidValueError, match="REPEATABLE READ"):
            connection.execute(sa.select(store.table(Account, 1)))


FORK_IN_A_QUERY = """
import os, sys
import sqlalchemy as sa
from state_store import connect

store = connect(sys.argv[1], namespace=sys.argv[2])
with store.engine.connect() as connection:
    began = connection.scalar(sa.text("SELECT now()"))
    if not os.fork():
        sys.exit()
    assert os.wait()[1] == 0
    assert connection.scalar(sa.text("SELECT now()")) == began
"""


def test_a_forked_child_leaves_its_parents_transaction_alone(postgres, namespace):
    filled(postgres.url, namespace).close()
    subprocess.run([sys.executable, "-c", FORK_IN_A_QUERY, postgres.url, namespace], check=True)
