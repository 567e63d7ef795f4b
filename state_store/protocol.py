"""The small contract that processors are typed against. `Store` documents each method."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Protocol, runtime_checkable

from state_store.blocks import Block, BlockRef, Cursor, Mutation
from state_store.results import Capabilities, Page, PruneReport, RevertReport
from state_store.schema.declarations import E, R


@runtime_checkable
class StateStore(Protocol):
    """Versioned state on any backend."""

    @property
    def capabilities(self) -> Capabilities: ...

    def migrate(self) -> None: ...

    def apply_block(
        self, block: Block, mutations: Iterable[Mutation] = (), *, cursor: Cursor | None = None
    ) -> None: ...

    def get_current(self, entity: type[R], key: Any) -> R | None: ...

    def get_as_of(self, entity: type[R], key: Any, at: BlockRef) -> R | None: ...

    def list_current(
        self,
        entity: type[R],
        prefix: tuple[Any, ...] = (),
        *,
        limit: int = 100,
        after: Any = None,
        reverse: bool = False,
    ) -> Page[R]: ...

    def list_as_of(
        self,
        entity: type[E],
        at: BlockRef,
        prefix: tuple[Any, ...] = (),
        *,
        limit: int = 100,
        after: Any = None,
        reverse: bool = False,
    ) -> Page[E]: ...

    def revert_to(self, at: BlockRef, *, cursor: Cursor | None = None) -> RevertReport: ...

    def prune(self, max_versions: int | None = None) -> PruneReport: ...

    def tip(self) -> int | None: ...

    def read_cursor(self, key: str) -> str | None: ...

    def write_cursor(self, cursor: Cursor) -> None: ...

    def clear_cursor(self, key: str) -> None: ...


@runtime_checkable
class AsyncStateStore(Protocol):
    """`StateStore`, awaited."""

    @property
    def capabilities(self) -> Capabilities: ...

    async def migrate(self) -> None: ...

    async def apply_block(
        self, block: Block, mutations: Iterable[Mutation] = (), *, cursor: Cursor | None = None
    ) -> None: ...

    async def get_current(self, entity: type[R], key: Any) -> R | None: ...

    async def get_as_of(self, entity: type[R], key: Any, at: BlockRef) -> R | None: ...

    async def list_current(
        self,
        entity: type[R],
        prefix: tuple[Any, ...] = (),
        *,
        limit: int = 100,
        after: Any = None,
        reverse: bool = False,
    ) -> Page[R]: ...

    async def list_as_of(
        self,
        entity: type[E],
        at: BlockRef,
        prefix: tuple[Any, ...] = (),
        *,
        limit: int = 100,
        after: Any = None,
        reverse: bool = False,
    ) -> Page[E]: ...

    async def revert_to(self, at: BlockRef, *, cursor: Cursor | None = None) -> RevertReport: ...

    async def prune(self, max_versions: int | None = None) -> PruneReport: ...

    async def tip(self) -> int | None: ...

    async def read_cursor(self, key: str) -> str | None: ...

    async def write_cursor(self, cursor: Cursor) -> None: ...

    async def clear_cursor(self, key: str) -> None: ...
