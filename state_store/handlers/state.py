"""What a handler reads and writes through."""

from __future__ import annotations

import builtins
import dataclasses
from collections.abc import Iterable
from functools import partial
from typing import Any

from state_store.blocks import Block, Cursor, Delete
from state_store.errors import ClosedError, InvalidValueError, show
from state_store.handlers.cache import Cached
from state_store.handlers.resuming import Process
from state_store.reads import listing
from state_store.results import Page
from state_store.schema.codec import Codec
from state_store.schema.declarations import E, Entity, Event
from state_store.writes.encoding import Staged, Writes, stage

_MISSING: Any = object()
_NO_WRITES: Writes = {}


class BlockState:
    """The state during one block: everything before it, and the block's own writes so far."""

    __slots__ = ("_process", "_reading", "_staged", "_writing", "block")

    def __init__(self, process: Process, staged: Staged) -> None:
        self.block: Block = staged.block
        self._process = process
        self._staged: Staged | None = staged
        # The tables already checked for this block, so that later calls go straight to the rows.
        self._reading: dict[type[Any], tuple[Codec, Cached, dict[Codec, Writes]]] = {}
        self._writing: dict[type[Any], tuple[Codec, Writes]] = {}

    def get(self, entity: type[E], key: Any) -> E | None:
        """The row with this key. Raises `BlockNotCoveredError` if the table has a gap below."""
        codec, cached, written = self._reading.get(entity) or self._open(entity)
        key = codec.encode_key(key)
        whole = cached.whole  # first, since another task may be filling the cache
        row = written.get(codec, _NO_WRITES).get(key) or cached.get(key, _MISSING)
        if row is _MISSING:
            if whole:
                return None
            self._process.rows.load(codec, cached, [key], self.block.number)
            row = cached[key]
        found: E | None = _decode(codec, row)
        return found

    def get_many(self, entity: type[E], keys: Iterable[Any]) -> builtins.list[E | None]:
        """The rows with these keys, in the same order, fetched in one request."""
        codec, cached, written = self._open(entity)
        stored, writes = codec.encode_keys(keys), written.get(codec, _NO_WRITES)
        if missing := {key for key in stored if key not in cached and key not in writes}:
            self._process.rows.load(codec, cached, sorted(missing), self.block.number)
        return [_decode(codec, writes.get(key) or cached[key]) for key in stored]

    def list(
        self,
        entity: type[E],
        prefix: tuple[Any, ...] = (),
        *,
        limit: int = 100,
        after: Any = None,
        reverse: bool = False,
    ) -> Page[E]:
        """A page of rows in key order, as `Store.list_current` gives."""
        codec = self._open(entity)[0]
        fetch = partial(self._process.rows.slice, codec, self._current())
        return listing.page(codec, fetch, prefix, limit, after, reverse)

    def set(self, row: Entity | Event) -> None:
        """Write a whole row, or add an event. Raises `InvalidValueError` for a bad value."""
        if known := self._writing.get(type(row)):
            codec, writes = known
            key, writes[key] = codec.encode(row, self.block.number)
        else:
            self._write(type(row), row)

    def update(self, entity: type[E], key: Any, /, **fields: Any) -> E:
        """Change some fields of a row and return it. Raises `InvalidValueError` if it is absent."""
        row, declaration = self.get(entity, key), entity.__declaration__
        changeable = [field.name for field in declaration.fields]
        if wrong := [name for name in fields if name not in changeable]:
            raise InvalidValueError(
                f"cannot update {declaration.name}.{wrong[0]}; its fields besides the key are "
                + ", ".join(changeable)
            )
        if row is None:
            raise InvalidValueError(
                f"cannot update {declaration.name} {show(key)}: there is no such row; use set"
            )
        self.set(dataclasses.replace(row, **fields))
        updated = self.get(entity, key)
        assert updated is not None
        return updated

    def delete(self, entity: type[Entity], key: Any) -> None:
        """Remove the row with this key, if there is one."""
        self._write(entity, Delete(entity, key))

    def set_cursor(self, cursor: Cursor) -> None:
        """Write a cursor in the same commit as this block."""
        stage(self._process.session, self._current(), (), cursor)

    def _at_hand(self, entity: type[Entity], keys: Iterable[Any]) -> bool:
        """Whether these keys can be read without waiting."""
        if self._process.session.storage.local:
            return True
        codec, cached, written = self._reading.get(entity) or self._open(entity)
        writes = written.get(codec, _NO_WRITES)
        return cached.whole or all(
            key in cached or key in writes for key in codec.encode_keys(keys)
        )

    def _end(self) -> None:
        self._staged = None
        self._reading.clear()
        self._writing.clear()

    def _current(self) -> Staged:
        if self._staged is None:
            raise ClosedError(f"block {self.block.number} has ended, and its state with it")
        return self._staged

    def _open(self, entity: type[Entity]) -> tuple[Codec, Cached, dict[Codec, Writes]]:
        process, written = self._process, self._current().writes
        codec = process.codec(entity, "entity")
        self._reading[entity] = codec, process.rows.open(codec, self.block.number), written
        return self._reading[entity]

    def _write(self, cls: type[Any], mutation: object) -> None:
        process, staged = self._process, self._current()
        codec, backfill = process.codec(cls), process.run.backfill
        if backfill and codec.name not in backfill:
            raise InvalidValueError(
                f"this backfill is for {', '.join(backfill)}; it cannot write {codec.name}"
            )
        stage(process.session, staged, (mutation,))
        if codec.kind == "entity":
            self._writing[cls] = codec, staged.writes[codec]


def _decode(codec: Codec, row: Any) -> Any:
    # A cached version's `_upper` says nothing here, unless it marks the record of a delete.
    width = codec.table.width
    return None if row is None or row[width] == row[width + 1] else codec.decode(row)
