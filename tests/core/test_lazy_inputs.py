"""Blocking and async calls take lazy and reused inputs alike, and store what the inputs meant."""

import asyncio
import inspect
from itertools import groupby

import pytest

from state_store import (
    Block,
    Entity,
    Event,
    Indexed,
    Json,
    Key,
    Record,
    connect,
    connect_async,
)


class Log(Event):
    index: Key[int]
    side: Indexed[int]
    note: Json


class Latest(Entity):
    id: Key[int]
    note: Json


class Name(Record):
    id: Key[int]
    note: Json


TABLES = [Log, Latest, Name]
#: The fourth block is too large for an async handle to encode on its event loop.
LOGS = [(height, n) for height in range(1, 7) for n in range(600 if height == 4 else 3)]


def rows(height, n, note=None):
    note = [] if note is None else note
    note[:] = [height, n]
    return Log(index=n, side=n % 2, note=note), Latest(id=n, note=note)


def grouped():
    for height, logs in groupby(LOGS, lambda log: log[0]):
        yield Block(height), (row for log in logs for row in rows(*log))


def one_list():
    buffer = []
    for block, mutations in grouped():
        buffer[:] = mutations
        yield block, buffer


def one_update():
    update = []
    for update[:] in grouped():
        yield update


def one_value():
    note = []
    for height, logs in groupby(LOGS, lambda log: log[0]):
        yield Block(height), (row for log in logs for row in rows(*log, note))


async def awaited(value):
    return await value if inspect.isawaitable(value) else value


async def listed(items):
    return [item async for item in items] if hasattr(items, "__aiter__") else list(items)


async def apply_blocks(store, updates):
    await awaited(store.apply_blocks(updates))


async def write_range(store, updates):
    await awaited(store.write_range(0, 6, updates, entities=iter([Log, Latest])))


async def process(store, updates):
    def handler(state, mutations):
        for row in mutations:
            state.set(row)

    await awaited(store.process(updates, handler))


def directly(method):
    async def write(store, updates):
        await awaited(store.write_block(Block(0)))
        for block, mutations in updates:
            await awaited(getattr(store, method)(block, mutations))

    return pytest.param(write, id=method)


def queued(method):
    async def write(store, updates):
        writer = store.writer()
        if hasattr(writer, "__aenter__"):
            async with writer:
                await directly(method).values[0](writer, updates)
        else:
            with writer:
                await directly(method).values[0](writer, updates)

    return pytest.param(write, id=f"queued {method}")


@pytest.fixture(params=[connect, connect_async])
def run(request, path):
    """Runs a coroutine function on a migrated handle of each kind."""

    async def main(function):
        store = await awaited(request.param(path, TABLES))
        try:
            await awaited(store.migrate())
            await function(store)
        finally:
            await awaited(store.close())

    return lambda function: asyncio.run(main(function))


async def check_stored(store):
    events = await listed(store.events(Log))
    assert [(block.number, row) for block, row in events] == [
        (log[0], rows(*log)[0]) for log in LOGS
    ]
    latest = {n: rows(height, n)[1] for height, n in LOGS}
    assert await listed(store.scan(Latest)) == list(latest.values())


ONE_BY_ONE = [way(name) for way in (directly, queued) for name in ("apply_block", "write_block")]


@pytest.mark.parametrize("source", [grouped, one_list, one_update, one_value])
@pytest.mark.parametrize("write", [apply_blocks, write_range, process, *ONE_BY_ONE])
def test_every_way_to_write_blocks_stores_every_row(run, write, source):
    async def check(store):
        await write(store, source())
        await check_stored(store)

    run(check)


@pytest.mark.parametrize("source", [grouped, one_list, one_update, one_value])
@pytest.mark.parametrize("write", [apply_blocks, write_range, process])
def test_an_async_source_may_be_lazy_and_reuse_its_items_too(path, write, source):
    async def updates():
        for update in source():
            await asyncio.sleep(0)
            yield update

    async def main():
        async with connect_async(path, TABLES) as store:
            await store.migrate()
            await write(store, updates())
            await check_stored(store)

    asyncio.run(main())


def test_records_keys_and_blocks_may_be_lazy(run):
    def names():
        note = []
        for note[:] in [0], [1], [2]:
            yield Name(id=note[0], note=note)

    async def check(store):
        assert await awaited(store.upsert_rows(names())) == 3
        await awaited(store.delete_rows(Name, iter([1])))
        found = await awaited(store.get_many(Name, iter(range(3))))
        assert found == [Name(id=0, note=[0]), None, Name(id=2, note=[2])]
        await awaited(store.apply_block(Block(5)))
        await awaited(store.record_blocks(map(Block, (1, 2))))
        assert await awaited(store.recent_blocks()) == [Block(5), Block(2), Block(1)]

    run(check)


def test_a_filter_counts_as_it_was_at_the_call(run):
    async def check(store):
        await apply_blocks(store, grouped())
        where, reads = {}, []
        for where["side"] in 0, 1:
            reads.append(store.events(Log, 1, 1, where=where))
        assert [[row.index for _, row in await listed(it)] for it in reads] == [[0, 2], [1]]

    run(check)
