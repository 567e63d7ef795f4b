"""Each async class has every public name of its blocking twin."""

import asyncio

import pytest

import state_store
from state_store import Block, connect, connect_async
from state_store_conformance.tables import Account


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


@pytest.mark.parametrize("name", ["Store", "View", "BlockState", "StateStore", "Writer"])
def test_an_async_twin_has_every_public_name_of_the_blocking_class(name):
    assert public(getattr(state_store, f"Async{name}")) >= public(getattr(state_store, name))


def test_an_async_write_result_has_every_public_name_of_a_blocking_one(path):
    """Instances are compared, because most of a result's names are set when it is made."""

    async def queue_a_block():
        async with connect_async(path, [Account]) as store, store.writer() as writer:
            return await writer.apply_block(Block(2))

    with connect(path, [Account]) as store:
        store.migrate()
        with store.writer() as writer:
            blocking = writer.apply_block(Block(1))
    assert public(asyncio.run(queue_a_block())) >= public(blocking) >= {"job_id", "wait"}
