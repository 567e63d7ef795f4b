"""What an async handler reads and writes through."""

from __future__ import annotations

import builtins
from collections.abc import Generator, Iterable
from typing import Any

from state_store.aio.twin import Twin, reading
from state_store.blocks import Block, Cursor
from state_store.handlers.state import BlockState
from state_store.schema.declarations import E, Entity, Event, R


class Done:
    """The result of a write that has already taken effect. Awaiting it is optional."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


_DONE = Done()


class AsyncBlockState(Twin[BlockState]):
    """`BlockState`, awaited. A write counts at once, so a forgotten `await` loses nothing."""

    get_as_of = reading(BlockState.get_as_of)
    find = reading(BlockState.find)
    list = reading(BlockState.list)

    @property
    def block(self) -> Block:
        return self._blocking.block

    async def get(self, entity: type[R], key: Any) -> R | None:
        """The row with this key."""
        state = self._blocking
        if state._at_hand(entity, [key]):
            return state.get(entity, key)
        return await self._workers.read(state.get, entity, key)

    async def get_many(self, entity: type[R], keys: Iterable[Any]) -> builtins.list[R | None]:
        """The rows with these keys, in the same order."""
        state = self._blocking
        if type(keys) is builtins.list and len(keys) <= 100 and state._at_hand(entity, keys):
            return state.get_many(entity, keys)
        return await self._workers.read(state.get_many, entity, keys)

    async def update(self, entity: type[E], key: Any, /, **fields: Any) -> E:
        """Change some fields of a row and return it. It reads, so it must be awaited."""
        await self.get(entity, key)
        return self._blocking.update(entity, key, **fields)

    def set(self, row: Entity | Event) -> Done:
        """Write a whole row, or add an event."""
        self._blocking.set(row)
        return _DONE

    def delete(self, entity: type[Entity], key: Any) -> Done:
        """Remove the row with this key, if there is one."""
        self._blocking.delete(entity, key)
        return _DONE

    def set_cursor(self, cursor: Cursor) -> Done:
        """Write a cursor in the same commit as this block."""
        self._blocking.set_cursor(cursor)
        return _DONE
