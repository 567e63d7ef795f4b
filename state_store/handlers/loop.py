"""The calls that take a caller's blocks one at a time, for blocking and async handles alike."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from state_store.blocks import Block, Revert, check_block, check_span
from state_store.bookkeeping.chain import follow
from state_store.bookkeeping.head import ChainEnd
from state_store.errors import InvalidValueError, show
from state_store.handlers.cache import Cache
from state_store.handlers.resuming import Next, Resumption
from state_store.handlers.runner import Runner
from state_store.handlers.state import BlockState
from state_store.schema.declarations import Tables
from state_store.session import Session
from state_store.writes import operations
from state_store.writes.encoding import EncodedBlock, encode, unpack_update
from state_store.writes.stream import Stream


class _Loop:
    """Takes blocks one at a time: admits each, has it filled, and adds it to a stream."""

    def __init__(
        self, runner: Runner, session: Session, entities: Tables | None, resumes: bool
    ) -> None:
        session.pending.before_write()
        self._runner, self._session = runner, session
        tables = None if entities is None else session.reader.block_tables(entities)
        self.stream = Stream(session.committer, tables)
        self.cache = Cache(session.reader, self.stream)
        self._resumption = Resumption(session.committer, self.stream, self.cache, resumes)

    async def run(
        self,
        source: Any,
        unpack: Callable[[Any], tuple[Block, Any] | Revert],
        fill: Callable[[EncodedBlock, Any], Awaitable[object]],
    ) -> int:
        """Commit finished blocks as they come, and all of them on the way out, error or not."""
        try:
            try:
                self._session.pending.enter_stream(self.stream)
                self.stream.start_timer()
                return await self._feed(source, unpack, fill)
            finally:
                await self._close()
        except KeyboardInterrupt:
            await self._close()  # the interrupt may have landed in the first attempt
            raise

    async def _feed(
        self,
        source: Any,
        unpack: Callable[[Any], tuple[Block, Any] | Revert],
        fill: Callable[[EncodedBlock, Any], Awaitable[object]],
    ) -> int:
        call, stream, resumption, applied = self._runner.call, self.stream, self._resumption, 0
        async for item in self._runner.items(source):
            try:
                if isinstance(unpacked := unpack(item), Revert):
                    await call(resumption.revert, unpacked)
                    continue
                block, payload = unpacked
                step = resumption.decide_at_once(block) or await call(resumption.decide, block)
                if step is Next.APPLY:
                    chain, encoded = stream.admit(block), EncodedBlock(block, {})
                    await fill(encoded, payload)
                    while not stream.add(encoded, chain):
                        await call(stream.flush)
                    self.cache.take_in(encoded)
                    applied += 1
                elif step is Next.STOP:
                    break
            except BaseException:
                # Even a malformed item may name a block, which must not then pass for empty.
                named = item[0] if isinstance(item, (tuple, list)) and item else item
                if isinstance(named, Block) and not self.stream.backfill:
                    self._session.committer.guard.note_failed_heights(named.number)
                raise
        return applied

    async def _close(self) -> None:
        try:
            if self._session.lifetime.closed:  # and so are its threads
                self.stream.close()
            else:
                await self._runner.call(self.stream.close)
        finally:
            self._session.pending.remove(self.stream)


async def apply_blocks(runner: Runner, session: Session, updates: Any) -> int:
    loop = await runner.call(_Loop, runner, session, None, False)
    return await loop.run(updates, unpack_update, partial(_encode, runner, session))


async def process(
    runner: Runner,
    session: Session,
    source: Any,
    handler: Callable[[Any, Any], Any],
    entities: Tables | None,
) -> int:
    if not callable(handler):
        raise InvalidValueError(f"a handler is a function of (state, payload), not {show(handler)}")

    async def fill(encoded: EncodedBlock, payload: Any) -> None:
        state = BlockState(session.reader, loop.cache, encoded)
        try:
            if (outcome := handler(runner.state(state), payload)) is not None:
                await runner.result(outcome)
        finally:
            state._end()

    loop = await runner.call(_Loop, runner, session, entities, True)
    return await loop.run(source, _unpack_item, fill)


@asynccontextmanager
async def one_block(runner: Runner, session: Session, block: Block) -> AsyncIterator[Any]:
    encoded = EncodedBlock(check_block(block), {})
    try:
        loop = await runner.call(_Loop, runner, session, None, False)
        chain, state = loop.stream.admit(block), BlockState(session.reader, loop.cache, encoded)
        try:
            yield runner.state(state)
        finally:
            state._end()
        loop.stream.add(encoded, chain)
        await runner.call(loop.stream.flush)
    except BaseException:
        session.committer.guard.note_failed_heights(block.number)
        raise


async def write_range(
    runner: Runner, session: Session, first: int, last: int, updates: Any, entities: Tables | None
) -> None:
    first, last = check_span(first, last)
    reader, guard = session.reader, session.committer.guard

    def begin() -> tuple[list[str], operations.Fetched]:
        session.pending.before_write()
        session.transactions.check_writable()
        guard.check_range(first)
        return reader.block_tables(entities), guard.fetched(
            reader.head.position if reader.head else 0
        )

    try:
        tables, fetched = await runner.call(begin)
        blocks, chain = list[EncodedBlock](), ChainEnd()
        async for update in runner.items(updates):
            block, contents = unpack_update(update)
            if not first <= block.number <= last:
                raise InvalidValueError(
                    f"block {block.number} is outside the range {first} to {last}"
                )
            chain = follow(chain, block)
            blocks.append(await _encode(runner, session, EncodedBlock(block, {}), contents))
        replace = operations.Replace(operations.Weight(), first, last, blocks, tables, fetched)
        await runner.call(session.committer.commit, [replace])
    except BaseException:
        guard.note_failed_heights(first, last)
        raise


async def _encode(
    runner: Runner, session: Session, encoded: EncodedBlock, contents: tuple[Any, Any]
) -> EncodedBlock:
    """Encode a block's rows before its source is asked for more: they may be lazy, or reused."""
    mutations, cursor = contents
    if type(mutations) is list and len(mutations) <= runner.inline_rows:
        return encode(session.reader, encoded, mutations, cursor)
    return await runner.call(encode, session.reader, encoded, mutations, cursor)


def _unpack_item(item: Any) -> tuple[Block, Any] | Revert:
    if isinstance(item, (tuple, list)) and len(item) == 2:
        return check_block(item[0]), item[1]
    if not isinstance(item, Revert):
        raise InvalidValueError(f"a stream yields (Block, payload) or Revert, not {show(item)}")
    return item
