"""The write queue: every accepted write ends durable or reported, and no block is skipped."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from contextlib import contextmanager, suppress
from decimal import Decimal

import pytest

from state_store import (
    BackendError,
    Block,
    BlockOrderError,
    ClosedError,
    Cursor,
    ForkError,
    InvalidValueError,
    NoSuchBlockError,
    QueueOverloadError,
    connect,
    connect_async,
)
from state_store_conformance.probe import StorageProbe
from tests.support.sample_store import NOON, TABLES, Price, Tally, Token, address, contents, update


@pytest.fixture
def probe():
    return StorageProbe()


@pytest.fixture
def store(path, probe):
    with connect(path, TABLES, wrap=probe.attach) as store:
        store.migrate()
        yield store


@contextmanager
def held(probe, writer, failure=None):
    """Keep the queue's thread inside a commit, so that the writes given meanwhile pile up."""
    entered, released, commits = threading.Event(), threading.Event(), []

    def on_commit(commit, change):
        entered.set()
        assert released.wait(60)
        commits.append(change)
        if failure and len(commits) == 2:
            raise failure
        return commit(change)

    probe.on_commit = on_commit
    writer.upsert_rows([Token(address=address(99), symbol="first")])
    assert entered.wait(60)
    try:
        yield commits
    finally:
        released.set()


def give_everything(to):
    for height in range(1, 30):
        block, rows, cursor = update(height)
        to.apply_block(block, rows, cursor=cursor)
        to.upsert_rows([Token(address=address(height % 3), symbol=str(height))])
        to.upsert_time_rows(Price, {"eth": Decimal(height)}, NOON.replace(second=50 - height))
    to.revert_to(update(20)[0].hash, cursor=Cursor("sync", "20"))
    for height in (23, 24, 21, 22):
        to.write_block(*update(height, 1)[:2])
    to.apply_block(Block(25))


def test_queued_writes_share_commits_and_equal_direct_ones(store, probe):
    with store.writer() as writer, held(probe, writer) as commits:
        give_everything(writer)
    with connect("memory://", TABLES) as direct:
        direct.migrate()
        direct.upsert_rows([Token(address=address(99), symbol="first")])
        give_everything(direct)
        assert contents(store) == contents(direct)
    assert len(commits) == 6


def test_a_result_is_done_only_once_its_write_is_durable(store, probe, path):
    with store.writer() as writer:
        with held(probe, writer):
            result = writer.apply_block(Block(5), [Tally(id=1, count=1), Tally(id=2, count=1)])
            assert (result.affected_rows, result.done()) == (2, False)
            with pytest.raises(TimeoutError):
                result.wait(0.01)
        result.wait()
        with connect(path) as other:
            assert other.tip() == 5
        assert writer.apply_block(Block(6)).job_id != result.job_id
    with pytest.raises(ClosedError):
        writer.apply_block(Block(7))


def test_a_refused_block_holds_back_later_ones_until_it_is_given_again(store):
    with store.writer() as writer:
        with pytest.raises(InvalidValueError):
            writer.apply_block(Block(5), [Tally(id=1, count="many")])
        with pytest.raises(BlockOrderError):
            writer.apply_block(Block(6))
        writer.apply_block(Block(5))
        writer.apply_block(Block(6))
        with pytest.raises(InvalidValueError):
            writer.apply_block(Block(7), [None])
    with pytest.raises(BlockOrderError):
        store.apply_block(Block(8))
    assert store.tip() == 6


def test_under_overload_it_refuses_and_its_memory_stays_flat(store, probe):
    def refuse(heights):
        for height in heights:
            with pytest.raises(QueueOverloadError) as refusal:
                writer.apply_block(Block(height), [Tally(id=1, count=height)])
        assert refusal.value.code == "QUEUE_OVERLOAD"

    with store.writer(capacity=10) as writer:
        with held(probe, writer):
            results = [writer.apply_block(Block(height)) for height in range(1, 10)]
            refuse(range(10, 2000))
            tracemalloc.start()
            refuse(range(2000, 6000))
            grown = tracemalloc.take_snapshot().filter_traces(
                [tracemalloc.Filter(True, "*/state_store/*")]
            )
            tracemalloc.stop()
        results[-1].wait()
        with pytest.raises(BlockOrderError):
            writer.apply_block(Block(11))
        writer.apply_block(Block(10))
    assert store.tip() == 10
    assert sum(trace.size for trace in grown.traces) < 50_000


def test_a_thousand_repaired_failures_do_not_hide_a_new_one(store, probe):
    bad = [Tally(id=1, count="many")]
    with store.writer() as writer, held(probe, writer):
        for height in range(2, 2100, 2):
            with pytest.raises(InvalidValueError):
                writer.apply_block(Block(height), bad)
            writer.apply_block(Block(height))
        with pytest.raises(InvalidValueError):
            writer.apply_block(Block(2200), bad)
        with pytest.raises(BlockOrderError, match="above block 2200"):
            writer.apply_block(Block(2201))


def test_an_unexpected_error_fails_only_the_write_that_caused_it(store, probe):
    def on_commit(commit, change):
        if any("bad" in getattr(write, "values", ()) for write in change.writes):
            raise OverflowError
        return commit(change)

    with pytest.raises(OverflowError), store.writer() as writer, held(probe, writer):
        for n, symbol in enumerate(["a", "b", "bad", "c"]):
            writer.upsert_rows([Token(address=address(n), symbol=symbol)])
        probe.on_commit = on_commit
    assert [row.symbol for row in store.scan(Token)] == ["a", "b", "c", "first"]


def test_a_child_forked_during_a_commit_is_refused_at_once(store, probe):
    with store.writer() as writer, held(probe, writer):
        if not (child := os.fork()):
            signal.alarm(30)
            refused = 0
            for call in store.migrate, lambda: store.revert_to(0):
                try:
                    call()
                except ClosedError:
                    refused += 1
            os._exit(refused)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2


def test_a_failed_commit_fails_the_blocks_behind_it_and_they_can_be_given_again(store, probe):
    with pytest.raises(BackendError, match="full"), store.writer() as writer:
        with held(probe, writer, BackendError("the disk is full")):
            results = [writer.apply_block(Block(1)), writer.write_block(Block(2))]
            record = writer.upsert_rows([Token(address=address(1), symbol="kept")])
        record.wait()
        with pytest.raises(BackendError):
            results[0].wait()
        with pytest.raises(BlockOrderError, match="full"):
            results[1].wait()
        with pytest.raises(BlockOrderError):
            writer.apply_block(Block(3))
        for height in 1, 2, 3:
            writer.apply_block(Block(height))
    assert (store.tip(), store.get_current(Token, address(1)).symbol) == (3, "kept")


def test_the_blocks_before_a_bad_one_are_committed(store, probe):
    with pytest.raises(ForkError), store.writer() as writer, held(probe, writer):
        results = [writer.apply_block(Block(n, f"0x{n % 7:02x}")) for n in range(12)]
    applied = []
    for height, result in enumerate(results):
        with suppress(ForkError, BlockOrderError):
            result.wait()
            applied.append(height)
    assert (applied, store.tip()) == (list(range(7)), 6)


def test_no_block_lands_on_a_branch_whose_revert_failed(store, probe):
    store.apply_block(Block(5))
    with pytest.raises(NoSuchBlockError), store.writer() as writer:
        with held(probe, writer):
            writer.revert_to("0xdead")
            behind = writer.apply_block(Block(6))
        with pytest.raises(BlockOrderError):
            behind.wait()
        with pytest.raises(BlockOrderError, match="revert"):
            writer.apply_block(Block(6))
    assert store.tip() == 5


def test_a_queue_that_is_never_closed_is_drained_at_exit(store, path):
    program = f"""
from state_store import Block, connect
writer = connect({str(path)!r}).writer()
for height in range(2000):
    writer.apply_block(Block(height))
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
    assert store.tip() == 1999


def test_an_async_store_has_the_same_queue(store, path):
    async def main():
        async with connect_async(path, TABLES) as twin, twin.writer() as writer:
            result = await writer.apply_block(Block(5), (Tally(id=n, count=0) for n in range(3)))
            await result.wait()
            assert (result.affected_rows, await twin.tip()) == (3, 5)
            await writer.apply_block(Block(6))

    asyncio.run(main())
    assert store.tip() == 6


def test_an_async_writer_that_was_never_entered_says_so(store, path):
    async def main():
        async with connect_async(path, TABLES) as twin:
            for call in (twin.writer().close(), twin.writer().apply_block(Block(5))):
                with pytest.raises(ClosedError, match="async with"):
                    await call

    asyncio.run(main())


def test_a_large_async_write_is_not_overtaken_by_a_small_one(store, path):
    async def main():
        async with connect_async(path, TABLES) as twin, twin.writer() as writer:
            rows = [Tally(id=n, count=0) for n in range(1500)]
            await asyncio.gather(writer.apply_block(Block(5), rows), writer.apply_block(Block(6)))

    asyncio.run(main())
    assert store.at(5).count(Tally) == 1500


def test_the_handle_waits_for_the_queue_and_shares_its_refusals(store):
    with store.writer(capacity=1) as writer:
        writer.apply_block(Block(5), [Tally(id=1, count=1)])
        store.apply_block(Block(6))
        with pytest.raises(InvalidValueError):
            writer.apply_block(Block(7), [None])
        with pytest.raises(BlockOrderError):
            store.apply_block(Block(8))
        with pytest.raises(InvalidValueError):
            writer.revert_to(None)
    with pytest.raises(BlockOrderError, match="revert"):
        store.apply_block(Block(7))
    store.revert_to(5)
    store.apply_block(Block(8))
    assert store.get_current(Tally, 1).count == 1


def test_queued_blocks_of_a_branch_that_another_handle_reverted_all_fail(store, path, probe):
    store.apply_block(Block(100))
    with connect(path) as other:
        other.revert_to(95)
    with pytest.raises(ForkError), store.writer() as writer, held(probe, writer):
        for height in 90, 96, 97:
            writer.write_block(Block(height))
    assert store.tip() == 95


def test_a_forked_child_exits_although_its_parent_has_a_queue_open(store, path):
    program = f"""
import os
from state_store import Block, connect
with connect({str(path)!r}).writer() as writer:
    writer.apply_block(Block(1))
    if os.fork():
        os.wait()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
    assert store.tip() == 1


def test_the_handles_own_records_and_cursors_come_after_queued_writes(store):
    with store.writer() as writer:
        for height in range(1, 20):
            writer.upsert_rows([Token(address=address(1), symbol="queued")])
            store.delete_rows(Token, [address(1)])
            writer.apply_block(Block(height))
            store.write_cursor(Cursor("sync", "x"))
            assert store.summary().cursors[0].height == height
            assert store.get_current(Token, address(1)) is None


@pytest.mark.parametrize("failed", ["write_block", "revert_to"])
@pytest.mark.parametrize("in_queue", [False, True])
def test_a_queue_and_its_handle_hold_back_the_same_blocks(store, failed, in_queue):
    store.apply_block(Block(5))
    bad, good = {
        "write_block": ((Block(6), [None]), (Block(6),)),
        "revert_to": ((-1,), (5,)),
    }[failed]
    with store.writer() as writer:
        failing, other = (writer, store) if in_queue else (store, writer)
        with pytest.raises(InvalidValueError):
            getattr(failing, failed)(*bad)
        for handle in failing, other:
            with pytest.raises(BlockOrderError):
                handle.apply_block(Block(7))
        getattr(other, failed)(*good)
        failing.apply_block(Block(7))
    assert store.tip() == 7
