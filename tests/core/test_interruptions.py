"""Forks, signals and cancellations lose nothing, and never make a block pass for empty."""

import asyncio
import multiprocessing
import signal
import threading

import pytest

from state_store import (
    BackendError,
    Block,
    BlockOrderError,
    ClosedError,
    Cursor,
    Entity,
    ForkError,
    InvalidValueError,
    Key,
    Store,
    Writer,
    connect,
    connect_async,
    declare,
)
from state_store_conformance.probe import StorageProbe


class Counter(Entity):
    id: Key[int]
    value: int = 0


@pytest.fixture
def store(path):
    with connect(path, [Counter]) as store:
        store.migrate()
        yield store


def test_a_forked_child_keeps_its_commits_when_the_parent_closes(store, path):
    fork = multiprocessing.get_context("fork")
    connected, parent_closed = fork.Event(), fork.Event()

    def child():
        with pytest.raises(ClosedError, match="after the fork"):
            store.apply_block(Block(2))
        with connect(path, [Counter]) as own:
            own.apply_block(Block(2))
            connected.set()
            assert parent_closed.wait(60)
            for height in range(3, 11):
                own.apply_block(Block(height))

    store.apply_block(Block(1), [Counter(id=1)])
    assert store.query_current(Counter) == [Counter(id=1)]
    process = fork.Process(target=child)
    process.start()
    assert connected.wait(60)
    assert (store.tip(), store.query_current(Counter)) == (2, [Counter(id=1)])
    store.close()
    parent_closed.set()
    process.join()
    with connect(path) as reopened:
        assert (process.exitcode, reopened.tip()) == (0, 10)


def test_a_signal_handler_cannot_break_into_a_commit(store, path):
    probe, refusals = StorageProbe(), []

    def on_signal(*_):
        with pytest.raises(BackendError, match="signal handler") as refusal:
            probed.write_cursor(Cursor("sync", "1"))
        refusals.append(refusal)

    def interrupted(commit, change):
        signal.raise_signal(signal.SIGUSR1)
        return commit(change)

    before = signal.signal(signal.SIGUSR1, on_signal)
    try:
        with connect(path, [Counter], wrap=probe.attach) as probed:
            probe.on_commit = interrupted
            probed.apply_block(Block(1), [Counter(id=1)])
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert (len(refusals), store.get_current(Counter, 1)) == (1, Counter(id=1))


def test_closing_after_a_cancel_commits_the_finished_blocks(store, path):
    async def main():
        twin, given = await connect_async(path, [Counter]), asyncio.Event()

        async def stream():
            for height in range(50):
                yield Block(height), None
            given.set()
            await asyncio.Event().wait()

        task = asyncio.create_task(twin.process(stream(), lambda state, payload: None))
        await given.wait()
        task.cancel()
        await twin.close()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert store.tip() == 49


def test_a_cancelled_write_is_applied_or_holds_back_the_next_block(store, path):
    async def one_block(twin):
        async with twin.block(Block(2)) as state:
            state.set(Counter(id=2))

    async def cancelled(work):
        task = asyncio.ensure_future(work)
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    async def main():
        async with connect_async(path, [Counter]) as twin:
            await cancelled(twin.apply_block(Block(1), [Counter(id=1)]))
            assert await twin.tip() == 1
            await cancelled(one_block(twin))
            with pytest.raises(BlockOrderError):
                await twin.apply_block(Block(3))

    asyncio.run(main())


def test_an_async_handle_outlives_a_loop_that_ended_in_mid_write(store, path):
    async def abandon():
        twin = await connect_async(path, [Counter])
        rows = [Counter(id=n) for n in range(30_000)]
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(twin.apply_block(Block(1), rows), 0.001)
        return twin

    twin = asyncio.run(abandon())
    assert asyncio.run(twin.tip()) == 1
    asyncio.run(twin.close())


def test_a_malformed_item_holds_back_the_next_block(store):
    with pytest.raises(InvalidValueError):
        store.process([(Block(1), "a", "b")], lambda state, payload: None)
    with pytest.raises(BlockOrderError):
        store.apply_block(Block(2))


def test_a_handler_that_yields_is_refused_before_its_block_commits_empty(store):
    def handler(state, payload):
        yield Counter(id=1)

    with pytest.raises(InvalidValueError, match="cannot yield"):
        store.process([(Block(1), None)], handler)
    assert store.tip() is None


def test_a_handler_cannot_mix_two_classes_for_one_table(store):
    again = declare("counter", id=["id"], fields={"id": int, "value": int})
    with pytest.raises(InvalidValueError, match="not the class"), store.block(Block(1)) as state:
        state.get(again, 1)


def test_a_repeated_hash_is_named_and_the_blocks_before_it_are_kept(store):
    blocks = [Block(n, f"0x{n:04x}") for n in range(99)] + [Block(99, "0x0032"), Block(100)]
    with pytest.raises(ForkError, match="block 99 has the hash 0x0032"):
        store.apply_blocks((block, []) for block in blocks)
    assert store.tip() == 98


def test_a_history_that_has_begun_survives_the_window_moving_on(store, path):
    with connect(path, [Counter], retention=5, finality_depth=1) as windowed:
        windowed.apply_blocks((Block(n), [Counter(id=1, value=n)]) for n in range(10))
        history = windowed.history(Counter, 1)
        windowed.apply_block(Block(10))
        assert [version.lower for version in history] == [4, 5, 6, 7, 8, 9]


@pytest.mark.parametrize("stream", ["process", "apply_blocks"])
def test_closing_a_handle_ends_its_stream_at_the_next_block(store, path, stream):
    given = []

    def blocks():
        for height in range(1000):
            if height == 3:
                closer = threading.Thread(target=store.close)
                closer.start()
                closer.join()
            given.append(height)
            yield Block(height), []

    with pytest.raises(ClosedError):
        getattr(store, stream)(blocks(), *[lambda *_: None] * (stream == "process"))
    with connect(path) as again:
        assert (given, again.tip()) == ([0, 1, 2, 3], 2)


@pytest.mark.parametrize("what", ["store", "writer"])
def test_what_a_cancelled_task_was_opening_is_closed(path, store, monkeypatch, what):
    cls = {"store": Store, "writer": Writer}[what]
    entered, go, closed = threading.Event(), threading.Event(), threading.Event()
    real_init, real_close = cls.__init__, cls.close

    def slow_init(*args):
        entered.set()
        assert go.wait(60)
        real_init(*args)

    async def enter(manager):
        async with manager:
            raise AssertionError("the task was not cancelled")

    async def main():
        async with connect_async(path, [Counter]) as handle:
            monkeypatch.setattr(cls, "__init__", slow_init)
            monkeypatch.setattr(cls, "close", lambda self: (real_close(self), closed.set()))
            manager = connect_async(path, [Counter]) if what == "store" else handle.writer()
            task = asyncio.create_task(enter(manager))
            assert await asyncio.to_thread(entered.wait, 60)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            go.set()
            assert await asyncio.to_thread(closed.wait, 10)

    asyncio.run(main())


def test_a_handlers_tasks_may_list_and_write_at_once():
    async def handler(state, _):
        async def one(n):
            assert (await state.list(Counter, (-n - 1,))).rows == [Counter(id=-n - 1)]
            state.set(Counter(id=n))

        for n in range(20_000):
            state.set(Counter(id=-n - 1))
        await asyncio.gather(*map(one, range(60)))

    async def main():
        async with connect_async("memory://", [Counter]) as store:
            await store.migrate()
            await store.process([(Block(1), None)], handler)
            assert await (await store.at()).count(Counter) == 20_060

    asyncio.run(main())
