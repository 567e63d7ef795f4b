"""`AsyncStore.async_engine` on each SQL backend."""

import asyncio
import subprocess
import sys
import threading
from uuid import uuid4

import pytest
import sqlalchemy as sa

from state_store import (
    BackendError,
    Block,
    ClosedError,
    Entity,
    InvalidValueError,
    Key,
    NoSuchBlockError,
    StateStoreError,
    UInt256,
    connect,
    connect_async,
)
from state_store.sql.dialect import stored_name
from state_store.sql.storage import SqlStorage
from tests.support.servers.turso import Turso


class Coin(Entity):
    id: Key[int]
    amount: UInt256


@pytest.fixture(scope="module")
def turso():
    with Turso() as server:
        yield server


@pytest.fixture(params=["sqlite", "turso", "postgres", "pgbouncer"])
def url(request, path):
    return str(path) if request.param == "sqlite" else request.getfixturevalue(request.param).url


@pytest.fixture
def namespace(url):
    name = f"n{uuid4().hex[:12]}"
    with connect(url, [Coin], namespace=name) as store:
        store.migrate()
        store.apply_block(Block(1), [Coin(id=1, amount=2**200), Coin(id=2, amount=7)])
        store.apply_block(Block(2), [Coin(id=1, amount=1)])
    return name


@pytest.fixture
def run(url, namespace):
    """Runs `case(store, connection)`."""

    async def main(case, **settings):
        async with (
            connect_async(url, [Coin], namespace=namespace, **settings) as store,
            store.async_engine.connect() as connection,
        ):
            await case(store, connection)

    return lambda case, **settings: asyncio.run(main(case, **settings))


def test_it_gives_exact_values_at_a_block_and_sees_later_commits(run):
    async def case(store, connection):
        then, now = await store.table(Coin, 1), await store.table(Coin)
        assert sorted(await connection.execute(then)) == [(1, 2**200), (2, 7)]
        await store.apply_block(Block(3), [Coin(id=2, amount=2**70)])
        rows = await connection.stream(sa.select(now.c.amount).order_by(now.c.amount))
        assert [row.amount async for row in rows] == [1, 2**70]

    run(case)


def test_a_big_sum_is_exact_or_refused(run, url):
    async def case(store, connection):
        total = sa.select(sa.func.sum((await store.table(Coin, 1)).c.amount))
        if url.startswith("libsql"):
            with pytest.raises(InvalidValueError):
                await connection.scalar(total)
        else:
            assert await connection.scalar(total) == 2**200 + 7

    run(case)


def test_it_refuses_arithmetic_on_encoded_columns_and_a_reverted_block(run):
    async def case(store, connection):
        coins = await store.table(Coin, 2)
        with pytest.raises(InvalidValueError):
            await connection.execute(sa.select(coins.c.amount + 1))
        await store.revert_to(1)
        with pytest.raises(NoSuchBlockError):
            await connection.execute(coins)

    run(case)


@pytest.mark.parametrize("autocommit", [False, True])
def test_it_cannot_write(run, namespace, autocommit):
    async def case(store, connection):
        if autocommit and store.engine.name == "postgresql":
            await connection.execution_options(isolation_level="AUTOCOMMIT")
        with pytest.raises(StateStoreError, match=r"(?i)read.?only|only runs SELECT"):
            await connection.exec_driver_sql(f'DELETE FROM "{stored_name(namespace, "coin")}"')
        assert await store.get_current(Coin, 2)

    run(case)


def test_its_checks_never_read_the_store_on_the_event_loop(run, monkeypatch):
    threads, read = [], SqlStorage.read

    async def case(store, connection):
        coins = await store.table(Coin, 1)
        monkeypatch.setattr(
            SqlStorage, "read", lambda *args: threads.append(threading.get_ident()) or read(*args)
        )
        await connection.execute(coins)
        with pytest.raises(BackendError):
            await connection.exec_driver_sql("SELECT missing")
        assert threads and threading.get_ident() not in threads

    run(case)


def test_it_is_closed_with_the_handle(run):
    async def case(store, connection):
        assert await connection.scalar(sa.select(1)) == 1
        await store.close()
        with pytest.raises(ClosedError):
            await connection.scalar(sa.select(1))
        with pytest.raises(ClosedError):
            await connection.exec_driver_sql("SELECT 1")

    run(case)


@pytest.mark.parametrize("url", ["postgres", "pgbouncer"], indirect=True)
def test_a_statement_on_postgresql_ends_at_the_timeout(run):
    async def case(store, connection):
        with pytest.raises(BackendError, match="statement timeout"):
            await connection.exec_driver_sql("SELECT pg_sleep(60)")

    run(case, timeout=1)


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_connection_that_is_left_open_does_not_hang_the_exit(url, namespace):
    program = f"""
import asyncio, state_store
async def main():
    store = await state_store.connect_async({url!r}, namespace={namespace!r})
    connection = await store.async_engine.connect()
    await connection.exec_driver_sql("SELECT 1")
    return store, connection
kept = asyncio.run(main())
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
