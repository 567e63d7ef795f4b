"""The loops that take streams, handlers and callbacks, written once for both kinds of handle.

They are coroutines. Under `BLOCKING` they never suspend, so `finish` runs one to its end with no
event loop, and also inside a running one.
"""

from __future__ import annotations

from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Generator,
    Iterable,
)
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Generic, Protocol, TypeVar

from state_store.blocks import Block, Revert
from state_store.bookkeeping.chain import follow
from state_store.bookkeeping.head import Tail
from state_store.errors import InvalidValueError, each, show
from state_store.handlers import resuming
from state_store.handlers.resuming import Process
from state_store.handlers.state import BlockState
from state_store.results import RevertReport
from state_store.schema.declarations import Row
from state_store.session import Session
from state_store.writes import encoding, ranges
from state_store.writes.encoding import Staged
from state_store.writes.revert import Rewind
from state_store.writes.stream import Run, take_turn

T = TypeVar("T")


class Pace(Protocol):
    """How a handle waits."""

    #: The most mutations to encode in the caller's own thread.
    inline_rows: float

    async def call(self, work: Callable[..., T], /, *args: Any) -> T:
        """Do work that may wait on the database."""

    def items(self, source: Any) -> AsyncIterator[Any]: ...

    async def result(self, value: Any) -> Any:
        """What a user's callback came to."""

    def state(self, state: BlockState) -> Any: ...


class _Blocking:
    inline_rows = float("inf")

    async def call(self, work: Callable[..., T], /, *args: Any) -> T:
        return work(*args)

    async def items(self, source: Any) -> AsyncIterator[Any]:
        for item in each(source, "a stream"):
            yield item

    async def result(self, value: Any) -> Any:
        return plain_result(value)

    def state(self, state: BlockState) -> BlockState:
        return state


BLOCKING: Pace = _Blocking()


def plain_result(value: Any) -> Any:
    """Refuse a callback's result if it shows that the callback's body has not run."""
    if isinstance(value, Awaitable):
        getattr(value, "close", bool)()
        raise InvalidValueError("a blocking store cannot await a callback; use connect_async")
    if isinstance(value, Generator | AsyncGenerator):
        raise InvalidValueError("a callback cannot yield; write rows with state.set")
    return value


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("a blocking call suspended")


async def _drive(pace: Pace, run: Run, feed: Callable[[], Awaitable[None]]) -> int:
    """Commit finished blocks as they come, and all of them on the way out, error or not."""
    try:
        try:
            run.enter()
            run.start_timer()
            await feed()
        finally:
            await _end(pace, run)
    except KeyboardInterrupt:
        await _end(pace, run)  # it may have landed in the first one
        raise
    return run.applied


async def _end(pace: Pace, run: Run) -> None:
    run.leave()
    if run.session.closed:
        run.close()
    else:
        await pace.call(run.close)


async def _stage(pace: Pace, session: Session, staged: Staged, mutations: Any, cursor: Any) -> None:
    """Encode a block's rows before its source is asked for more: they may be lazy, or reused."""
    if type(mutations) is list and len(mutations) <= pace.inline_rows:
        encoding.stage(session, staged, mutations, cursor)
    else:
        await pace.call(encoding.stage, session, staged, mutations, cursor)


async def write_range(
    pace: Pace,
    session: Session,
    first: int,
    last: int,
    updates: Any,
    entities: Iterable[type[Row]] | None,
) -> None:
    first, last = ranges.check_span(first, last)
    blocks, tail = list[Staged](), Tail()

    def begin() -> list[str]:
        take_turn(session).check_writable()
        session.failed.check_revert(first)
        return session.block_tables(entities)

    try:
        names = await pace.call(begin)
        async for update in pace.items(updates):
            staged, mutations, cursor = encoding.unpack(update)
            if not first <= staged.block.number <= last:
                raise InvalidValueError(
                    f"block {staged.block.number} is outside the range {first} to {last}"
                )
            tail = follow(tail, staged.block)
            await _stage(pace, session, staged, mutations, cursor)
            blocks.append(staged)
        await pace.call(
            ranges.attempt,
            session,
            lambda draft: ranges.replace(session, draft, names, first, last, blocks),
        )
    except BaseException:
        session.failed.add(max(first, session.head.tail.height + 1 if session.head else 0), last)
        raise


async def apply_blocks(pace: Pace, session: Session, updates: Any) -> int:
    run = await pace.call(Run, session)

    async def feed() -> None:
        async for update in pace.items(updates):
            try:
                staged, mutations, cursor = encoding.unpack(update)
                if not run.waiting:
                    await pace.call(run.refresh)
                run.admit(staged)
                await _stage(pace, session, staged, mutations, cursor)
                if not run.weigh(staged):
                    await pace.call(run.flush)
                run.add(staged)
            except BaseException:
                run.fail(update)
                raise

    return await _drive(pace, run, feed)


async def process_blocks(
    pace: Pace,
    session: Session,
    stream: Any,
    handler: Callable[[Any, Any], Any],
    entities: Iterable[type[Row]] | None,
) -> int:
    if not callable(handler):
        raise InvalidValueError(f"a handler is a function of (state, payload), not {show(handler)}")
    steps = await pace.call(Process, session, entities)
    run = steps.run

    async def feed() -> None:
        async for item in pace.items(stream):
            if type(item) is Revert:
                await pace.call(steps.revert, item)
                continue
            state = None
            try:
                staged, payload = resuming.unpack(item)
                state = BlockState(steps, staged)
                if steps.must_prepare(staged.block):
                    if steps.skips(staged.block):
                        continue
                    wanted = await pace.call(steps.prepare, staged.block)
                    if wanted is None:
                        break
                    if not wanted:
                        continue
                run.admit(staged)
                if (outcome := handler(pace.state(state), payload)) is not None:
                    await pace.result(outcome)
                if not run.weigh(staged):
                    await pace.call(run.flush)
                steps.finish(staged)
            except BaseException:
                run.fail(item)
                raise
            finally:
                if state:
                    state._end()

    return await _drive(pace, run, feed)


@asynccontextmanager
async def one_block(pace: Pace, session: Session, block: Block) -> AsyncIterator[Any]:
    staged, state = encoding.begin(block), None
    try:
        await pace.call(take_turn, session)
        steps = await pace.call(Process, session)
        steps.run.admit(staged)
        state = BlockState(steps, staged)
        yield pace.state(state)
        state._end()
        steps.run.weigh(staged)
        steps.run.add(staged)
        await pace.call(steps.run.flush)
    except BaseException:
        session.failed.add(block.number)
        raise
    finally:
        if state:
            state._end()


class Stepped(Generic[T]):
    """An async context manager that never suspends, as a blocking one."""

    def __init__(self, manager: AbstractAsyncContextManager[T]) -> None:
        self._manager = manager

    def __enter__(self) -> T:
        return finish(self._manager.__aenter__())

    def __exit__(self, *error: Any) -> None:
        finish(self._manager.__aexit__(*error))


async def rewind(pace: Pace, session: Session, hash_at: Callable[[int], Any]) -> RevertReport:
    if not callable(hash_at):
        raise InvalidValueError(f"rewind takes a function of a height, not {show(hash_at)}")
    search = Rewind(session)
    candidates = search.candidates()
    while block := await pace.call(next, candidates, None):
        if search.matches(block, await pace.result(hash_at(block.number))):
            break
    return await pace.call(search.finish)
