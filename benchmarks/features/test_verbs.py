"""Times every verb, blocking and async, in memory and on SQLite, on synthetic balances.

Run with `pytest benchmarks`. A quick verb is timed over `CALLS` calls, so that entering the event
loop does not dominate its async figure; `extra_info["calls"]` has the count.
"""

import asyncio
import random
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from itertools import count, cycle
from pathlib import Path
from typing import Any

import pytest

from benchmarks.compare.contenders.ours import Balance, Schema, credit_balances, header
from benchmarks.workloads import BALANCE, address, block_at, zipf_blocks
from state_store import Cursor, connect, connect_async

CALLS = 100
ROUNDS = 5
BLOCKS = list(zipf_blocks(10_000))
UPDATES = [Schema([BALANCE]).update(block) for block in BLOCKS]
CREDITS = [(header(b), [(key[0], 1) for _, key, _ in b.writes]) for b in BLOCKS]
TIP, PAST = BLOCKS[-1].number, BLOCKS[len(BLOCKS) // 2]
PAST_TIME = datetime.fromtimestamp(PAST.timestamp, UTC)
HOLDERS = random.Random(1).sample(sorted({w[1][0] for b in BLOCKS for w in b.writes}), CALLS)
HOTTEST = address(0)
HASHES = {block.number: block.hash for block in BLOCKS}

Verb = Callable[[Any], Any]
"""Calls a method of a store or a view, and returns what it gave: maybe a coroutine or iterator."""


class Blocking:
    """Opens empty stores and runs verbs on the newest, or on `target`."""

    def __init__(self, urls: Iterator[str]) -> None:
        self._urls = urls
        self.store: Any = None

    def open(self, **options: Any) -> None:
        self.close()
        self.store = connect(next(self._urls), [Balance], **options)

    def close(self) -> None:
        if self.store is not None:
            self.store.close()

    def run(self, verb: Verb, calls: int = 1, target: Any = None) -> Any:
        result, target = None, self.store if target is None else target
        for _ in range(calls):
            result = verb(target)
            if isinstance(result, Iterator):
                result = list(result)
        return result

    def process(self) -> None:
        self.store.process(CREDITS, credit_balances)

    def block(self, block: Any, changes: list[tuple[str, int]]) -> None:
        with self.store.block(block) as state:
            credit_balances(state, changes)

    def rewind(self, hash_at: Callable[[int], str]) -> None:
        self.store.rewind(hash_at)


async def credit_balances_async(state: Any, changes: list[tuple[str, int]]) -> None:
    for holder, change in changes:
        row = await state.get(Balance, holder)
        await state.set(Balance(holder=holder, amount=(row.amount if row else 0) + change))


class Async:
    """The same as `Blocking`, on an async store."""

    def __init__(self, urls: Iterator[str], runner: asyncio.Runner) -> None:
        self._urls = urls
        self._wait = runner.get_loop().run_until_complete
        self._opened = AsyncExitStack()
        self.store: Any = None

    def open(self, **options: Any) -> None:
        self.close()
        handle = connect_async(next(self._urls), [Balance], **options)
        self.store = self._wait(self._opened.enter_async_context(handle))

    def close(self) -> None:
        self._wait(self._opened.aclose())

    def run(self, verb: Verb, calls: int = 1, target: Any = None) -> Any:
        async def repeat(target: Any) -> Any:
            result = None
            for _ in range(calls):
                call = verb(target)
                iterated = isinstance(call, AsyncIterator)
                result = [item async for item in call] if iterated else await call
            return result

        return self._wait(repeat(self.store if target is None else target))

    def process(self) -> None:
        self._wait(self.store.process(CREDITS, credit_balances_async))

    def block(self, block: Any, changes: list[tuple[str, int]]) -> None:
        async def credit() -> None:
            async with self.store.block(block) as state:
                await credit_balances_async(state, changes)

        self._wait(credit())

    def rewind(self, hash_at: Callable[[int], str]) -> None:
        async def ask(height: int) -> str:
            return hash_at(height)

        self._wait(self.store.rewind(ask))


Api = Blocking | Async


@pytest.fixture(params=["memory-blocking", "memory-async", "sqlite-blocking", "sqlite-async"])
def api(request: pytest.FixtureRequest, tmp_path: Path, benchmark: Any) -> Iterator[Api]:
    backend, style = request.param.split("-")
    verb = request.node.callspec.params.get("name", "")
    benchmark.group = f"{request.function.__name__.removeprefix('test_')} {verb}".strip()
    urls = (f"sqlite:///{tmp_path}/{n}.db" if backend == "sqlite" else "memory://" for n in count())
    with asyncio.Runner() as runner:
        opened = Async(urls, runner) if style == "async" else Blocking(urls)
        yield opened
        opened.close()


def empty(api: Api, **options: Any) -> None:
    api.open(**options)
    api.run(lambda store: store.migrate())


def fill(api: Api, **options: Any) -> None:
    empty(api, **options)
    api.run(lambda store: store.apply_blocks(UPDATES))
    api.run(lambda store: store.write_cursor(Cursor("sync", str(TIP))))


def tip(api: Api) -> int:
    return api.run(lambda store: store.tip())


holder = cycle(HOLDERS).__next__

READS: dict[str, tuple[int, Verb]] = {
    "tip": (CALLS, lambda s: s.tip()),
    "get_current": (CALLS, lambda s: s.get_current(Balance, holder())),
    "get_as_of height": (CALLS, lambda s: s.get_as_of(Balance, holder(), PAST.number)),
    "get_as_of hash": (CALLS, lambda s: s.get_as_of(Balance, holder(), PAST.hash)),
    "get_as_of time": (CALLS, lambda s: s.get_as_of(Balance, holder(), PAST_TIME)),
    "get_many": (1, lambda s: s.get_many(Balance, HOLDERS)),
    "get_many as-of": (1, lambda s: s.get_many(Balance, HOLDERS, at=PAST.number)),
    "list_current": (1, lambda s: s.list_current(Balance)),
    "list_current reverse": (1, lambda s: s.list_current(Balance, reverse=True)),
    "list_as_of": (1, lambda s: s.list_as_of(Balance, PAST.number)),
    "scan": (1, lambda s: s.scan(Balance)),
    "scan as-of": (1, lambda s: s.scan(Balance, PAST.number)),
    "history": (1, lambda s: s.history(Balance, HOTTEST)),
    "diff": (1, lambda s: s.diff(Balance, PAST.number, PAST.number + 10)),
    "at": (CALLS, lambda s: s.at(PAST.number)),
    "resolve_block_number": (CALLS, lambda s: s.resolve_block_number(PAST.hash)),
    "get_block": (CALLS, lambda s: s.get_block(PAST.number)),
    "recent_blocks": (1, lambda s: s.recent_blocks(100)),
    "read_cursor": (CALLS, lambda s: s.read_cursor("sync")),
}
VIEW_READS: dict[str, tuple[int, Verb]] = {
    "get": (CALLS, lambda view: view.get(Balance, holder())),
    "get_many": (1, lambda view: view.get_many(Balance, HOLDERS)),
    "list": (1, lambda view: view.list(Balance)),
    "scan": (1, lambda view: view.scan(Balance)),
    "count": (1, lambda view: view.count(Balance)),
    "sum": (1, lambda view: view.sum(Balance, "amount")),
    "to_arrow": (1, lambda view: view.to_arrow(Balance)),
}


@pytest.mark.benchmark(max_time=0.1)
@pytest.mark.parametrize("name", READS)
def test_read(benchmark: Any, api: Api, name: str) -> None:
    calls, verb = READS[name]
    fill(api)
    benchmark.extra_info["calls"] = calls
    benchmark(api.run, verb, calls)


@pytest.mark.benchmark(max_time=0.1)
@pytest.mark.parametrize("name", VIEW_READS)
def test_view(benchmark: Any, api: Api, name: str) -> None:
    if name == "to_arrow":
        pytest.importorskip("pyarrow")
    calls, verb = VIEW_READS[name]
    fill(api)
    view = api.run(lambda store: store.at(PAST.number))
    benchmark.extra_info["calls"] = calls
    benchmark(api.run, verb, calls, view)


def test_connect_and_close(benchmark: Any, api: Api) -> None:
    benchmark.pedantic(api.open, rounds=ROUNDS, warmup_rounds=1)


def test_migrate(benchmark: Any, api: Api) -> None:
    benchmark.pedantic(lambda: api.run(lambda s: s.migrate()), setup=api.open, rounds=ROUNDS)


def test_drop(benchmark: Any, api: Api) -> None:
    benchmark.pedantic(lambda: api.run(lambda s: s.drop()), setup=lambda: fill(api), rounds=3)


def test_apply_block_of_7(benchmark: Any, api: Api) -> None:
    fill(api)
    heights = count(TIP + 1)

    def next_block() -> tuple[tuple[Verb], dict[str, Any]]:
        block = header(block_at(next(heights), []))
        rows = [Balance(holder=holder(), amount=block.number) for _ in range(7)]
        cursor = Cursor("sync", str(block.number))
        return (lambda store: store.apply_block(block, rows, cursor=cursor),), {}

    benchmark.pedantic(api.run, setup=next_block, rounds=50)
    assert tip(api) > TIP


def test_block_of_7(benchmark: Any, api: Api) -> None:
    fill(api)
    heights = count(TIP + 1)

    def next_block() -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (header(block_at(next(heights), [])), [(holder(), 1) for _ in range(7)]), {}

    benchmark.pedantic(api.block, setup=next_block, rounds=50)
    assert tip(api) > TIP


def test_apply_blocks(benchmark: Any, api: Api) -> None:
    def backfill() -> None:
        api.run(lambda store: store.apply_blocks(UPDATES))

    benchmark.pedantic(backfill, setup=lambda: empty(api), rounds=ROUNDS)
    assert tip(api) == TIP


def test_process(benchmark: Any, api: Api) -> None:
    benchmark.pedantic(api.process, setup=lambda: empty(api), rounds=ROUNDS)
    assert tip(api) == TIP


def catch_up(api: Api) -> None:
    missing = UPDATES[tip(api) :]
    api.run(lambda store: store.apply_blocks(missing))


def test_revert_64_blocks(benchmark: Any, api: Api) -> None:
    def revert() -> None:
        api.run(lambda store: store.revert_to(TIP - 64))

    fill(api)
    benchmark.pedantic(revert, setup=lambda: catch_up(api), rounds=ROUNDS)
    assert tip(api) == TIP - 64


def test_rewind_8_blocks(benchmark: Any, api: Api) -> None:
    def hash_at(height: int) -> str:
        return HASHES[height] if height <= TIP - 8 else "0xdead"

    fill(api)
    benchmark.pedantic(lambda: api.rewind(hash_at), setup=lambda: catch_up(api), rounds=ROUNDS)
    assert tip(api) == TIP - 8


def test_prune(benchmark: Any, api: Api) -> None:
    def setup() -> None:
        fill(api, retention=64, finality_depth=64)

    report = benchmark.pedantic(lambda: api.run(lambda s: s.prune()), setup=setup, rounds=3)
    assert report.versions_deleted > 0


def test_write_cursor(benchmark: Any, api: Api) -> None:
    values = map(str, count())
    fill(api)
    benchmark.pedantic(api.run, (lambda s: s.write_cursor(Cursor("k", next(values))),), rounds=50)


def test_clear_cursor(benchmark: Any, api: Api) -> None:
    def write() -> None:
        api.run(lambda store: store.write_cursor(Cursor("k", "1")))

    fill(api)
    benchmark.pedantic(lambda: api.run(lambda s: s.clear_cursor("k")), setup=write, rounds=50)
