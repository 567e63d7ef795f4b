"""Scenarios for any backend on a server: no block is lost or applied twice, and no call hangs.

Each takes the URL of a store that does not exist yet, and settings for `connect`. Give a short
`timeout`, because every stall lasts that long.
"""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from state_store import (
    BackendError,
    Block,
    BlockOrderError,
    CommitUnknownError,
    Cursor,
    Entity,
    Key,
    Store,
    UInt256,
    connect,
)
from tests.support.servers.proxy import FAULTS, Fault, Proxy

T = TypeVar("T")

#: Every block's commit holds these bytes, as a cursor's value, and no other request does.
IN_A_COMMIT = b"fault-marker"
_HUNG_SECONDS = 90
_KEYS = 5


class Tally(Entity):
    name: Key[str]
    total: UInt256


def survive_one_fault(url: str, proxy: Proxy, fault: Fault, **settings: Any) -> None:
    """One commit suffers `fault`, and the same call still succeeds. `url` leads through `proxy`."""
    with _migrated(url, settings) as store:
        _apply(store, 1)
        proxy.inject(fault, IN_A_COMMIT)
        _in_background(partial(_apply, store, 2)).result(_HUNG_SECONDS)
        assert proxy.struck[fault] == 1
        _apply(store, 3)
        _assert_each_block_once(store, 3)


def survive_a_bad_network(
    url: str, proxy: Proxy, *, seed: int = 0, rate: float = 0.08, blocks: int = 30, **settings: Any
) -> None:
    """Requests of any kind suffer at random, until every fault has struck."""
    with _migrated(url, settings) as store:
        proxy.at_random(rate, seed=seed)
        height = 0
        while height < blocks or not all(proxy.struck[fault] for fault in FAULTS):
            height += 1
            _in_background(partial(_apply_surely, store, height)).result(_HUNG_SECONDS)
        proxy.heal()
        _patiently(partial(_assert_each_block_once, store, height))


def survive_crashes(
    url: str, crash: Callable[[], object], *, crashes: int = 2, **settings: Any
) -> None:
    """`crash` kills the server and starts it again, while one handle commits without a pause."""
    applied, done = threading.Semaphore(0), threading.Event()

    def write(store: Store) -> int:
        height = 0
        while not done.is_set():
            height += 1
            _apply_surely(store, height)
            applied.release()
        return height

    def await_new_blocks(writer: Future[int]) -> None:
        while applied.acquire(blocking=False):
            pass
        deadline = time.monotonic() + _HUNG_SECONDS
        for _ in range(5):
            while not applied.acquire(timeout=0.1):
                assert not writer.done(), writer.result()
                assert time.monotonic() < deadline, "the writer hangs"

    with _migrated(url, settings) as store:
        writer = _in_background(partial(write, store))
        try:
            for _ in range(crashes):
                await_new_blocks(writer)
                crash()
            await_new_blocks(writer)
        finally:
            done.set()
        height = writer.result(_HUNG_SECONDS)
        _patiently(partial(_assert_each_block_once, store, height))


@contextmanager
def _migrated(url: str, settings: dict[str, Any]) -> Iterator[Store]:
    with connect(url, [Tally], **settings) as store:
        _patiently(store.migrate)
        yield store


def _apply(store: Store, height: int) -> None:
    rows = [Tally(name=f"key {n}", total=2**200 + height) for n in range(_KEYS)]
    cursor = Cursor("sync", f"{IN_A_COMMIT.decode()} {height}")
    store.apply_block(Block(height, hash=f"0x{height:08x}"), rows, cursor=cursor)


def _apply_surely(store: Store, height: int) -> None:
    """Do as an indexer would: after a failure, ask for the tip and go on from there."""
    unknown = False
    while True:
        try:
            return _apply(store, height)
        except (BackendError, BlockOrderError) as error:
            unknown |= isinstance(error, CommitUnknownError)
            assert unknown or isinstance(error, BackendError), error
            tip = _patiently(store.tip) or 0
            assert tip in (height - 1, height), f"block {tip + 1} was acknowledged and lost"
            if tip == height:
                assert unknown, f"the commit took effect, and yet raised: {error}"
                return None


def _assert_each_block_once(store: Store, tip: int) -> None:
    heights = list(range(1, tip + 1))
    assert store.tip() == tip
    assert store.read_cursor("sync") == f"{IN_A_COMMIT.decode()} {tip}"
    assert [block.number for block in store.recent_blocks(tip + 1)] == heights[::-1]
    assert [item.last for item in store.subscribe(after=0, timeout=0.01)] == heights
    assert sum(bundle.rows for bundle in store.bundles(Tally)) == tip * _KEYS
    expected = [(2**200 + h, h, h + 1 if h < tip else None) for h in heights]
    for n in range(_KEYS):
        versions = store.history(Tally, f"key {n}")
        assert [(it.row.total, it.lower, it.upper) for it in versions] == expected


def _patiently(call: Callable[[], T]) -> T:
    deadline = time.monotonic() + _HUNG_SECONDS
    while True:
        try:
            return call()
        except BackendError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _in_background(call: Callable[[], T]) -> Future[T]:
    """Run it on a daemon thread, so that a call which hangs fails its test and no more."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
