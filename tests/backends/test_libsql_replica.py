"""libSQL through a replica that lags: a handle never reads state older than it has seen."""

import asyncio
import math
from contextlib import ExitStack
from itertools import cycle

import pytest
import sqlalchemy as sa

from state_store import (
    BackendError,
    Block,
    Entity,
    Key,
    NoSuchBlockError,
    NotMigratedError,
    connect,
    connect_async,
    declare,
)
from tests.support.servers.turso import Front, Replica, Turso, writes


class Count(Entity):
    name: Key[str]
    value: int


class Owner(Entity):
    name: Key[str]


@pytest.fixture
def replica():
    with (
        Turso() as first,
        Turso() as second,
        Front(first) as primary,
        Replica(second, primary) as replica,
    ):
        yield replica


@pytest.fixture(params=["http", "websocket"])
def url(request, replica):
    with ExitStack() as exits:
        if request.param == "http":
            yield replica.url
        else:
            pytest.importorskip("libsql_client")
            from tests.support.servers.hrana import Hrana

            yield exits.enter_context(Hrana(replica)).url


@pytest.fixture
def store(url):
    with connect(url, [Count], timeout=20) as store:
        store.migrate()
        yield store


def count(value):
    return [Count(name="a", value=value)]


def balance_load(replica):
    """Send reads to the primary and the replica in turn."""
    answer = replica.answer
    servers = cycle([replica.primary.answer, answer])
    replica.answer = lambda body: (answer if writes(body) else next(servers))(body)


def test_every_kind_of_read_sees_the_handles_last_block(store):
    reads = [
        lambda at: [store.get_current(Count, "a")],
        lambda at: store.list_as_of(Count, at).rows,
        lambda at: store.query_current(Count),
        lambda at: store.query_as_of(Count, at),
    ]
    for height, read in enumerate(reads, 1):
        store.apply_block(Block(height), count(height))
        assert read(height) == count(height)


def test_so_does_an_async_handle(replica):
    async def main():
        async with connect_async(replica.url, [Count]) as store:
            await store.migrate()
            await store.apply_block(Block(1), count(1))
            assert await store.query_current(Count) == count(1)

    asyncio.run(main())


def test_a_new_table_and_a_new_field_can_be_used_at_once(store, url):
    wider = declare("count", id=["name"], fields={"name": str, "value": int, "note": str | None})
    for height, row in enumerate([Owner(name="a"), wider(name="a", value=1, note="new")], 1):
        with connect(url, [type(row)]) as newer:
            newer.migrate()
            assert newer.query_current(type(row)) == []
            newer.apply_block(Block(height), [row])
            assert newer.get_current(type(row), "a") == row


def test_a_table_that_the_primary_has_shown_is_awaited_on_the_replica(replica, store, url):
    balance_load(replica)
    with connect(url, [Count, Owner]) as newer:
        replica.lag = 0.2
        newer.migrate()
        assert [newer.get_current(Owner, "a") for _ in range(4)] == [None] * 4


def test_a_query_does_not_answer_from_a_dead_branch_that_the_replica_still_has(replica, store):
    store.apply_blocks([(Block(1), count(1)), (Block(2, "0xdead"), count(-2))])
    assert store.tip() == 2
    replica.lag = 0.2
    store.revert_to(1)
    store.apply_block(Block(2, "0xbeef"), count(2))
    balance_load(replica)
    assert store.query_as_of(Count, "0xbeef") == count(2)


def test_a_query_that_ran_after_a_revert_is_not_checked_against_older_state(replica, store, url):
    store.apply_blocks([(Block(1), count(1)), (Block(2, "0xdead"), count(-2))])
    pinned = store.table(Count, "0xdead")
    with connect(url, [Count]) as follower:
        replica.lag = 0.2
        follower.revert_to(1)
        follower.apply_block(Block(2, "0xbeef"), count(2))
    balance_load(replica)
    with store.engine.connect() as connection, pytest.raises(NoSuchBlockError):
        connection.execute(sa.select(pinned))


def test_a_read_waits_for_as_long_as_the_timeout_allows(replica, store, url):
    replica.lag = 0.5
    store.apply_block(Block(0))
    assert store.tip() == 0
    with connect(url, [Count], timeout=0.5) as hasty:
        replica.lag = math.inf
        hasty.apply_block(Block(1), count(1))
        for read in hasty.tip, lambda: hasty.query_current(Count):
            with pytest.raises(BackendError, match=r"replica|timed out") as caught:
                read()
            assert caught.value.retryable


@pytest.mark.parametrize("url", ["http"], indirect=True)
def test_a_commit_whose_reply_was_lost_is_found_once_the_replica_has_it(replica, store):
    answer, lost = replica.answer, [(502, b"Bad Gateway")]

    def losing(body):
        reply = answer(body)
        return lost.pop() if lost and writes(body) else reply

    replica.answer, replica.lag = losing, 0.5
    store.apply_block(Block(1), count(1))
    assert (lost, len(list(store.history(Count, "a")))) == ([], 1)


def test_a_second_first_migration_joins_the_store_that_the_replica_lacks(replica, url):
    with connect(replica.primary.url, [Count]) as direct, connect(url, [Count]) as late:
        answer = replica.primary.answer
        heard = []
        replica.primary.answer = lambda body: heard.append(body) or answer(body)
        direct.migrate()
        replica.primary.answer = answer
        for body in heard:
            if writes(body):
                replica.answer(body)  # refused by the primary, which has it, and sent on late
        replica.lag = 0.3
        late.migrate()
        late.apply_block(Block(1), count(1))
        assert direct.get_current(Count, "a").value == 1


def test_a_dropped_store_is_gone_at_once_and_can_be_made_again(store):
    store.apply_block(Block(1), count(1))
    store.drop()
    with pytest.raises(NotMigratedError):
        store.tip()
    store.migrate()
    assert store.tip() is None
