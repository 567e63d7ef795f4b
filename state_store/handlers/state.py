"""What a handler reads and writes through."""

from __future__ import annotations

import builtins
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from state_store.blocks import Block, Cursor, Delete
from state_store.bookkeeping.reader import Reader
from state_store.errors import ClosedError, InvalidValueError, show
from state_store.finding.criteria import parse
from state_store.handlers.cache import Cache, Cached
from state_store.reads import by_key, listing, series
from state_store.results import Page
from state_store.schema.codec import Codec
from state_store.schema.declarations import E, Entity, Event, R, Row, S
from state_store.schema.stored import Kind
from state_store.storage.versions import is_delete
from state_store.writes.encoding import EncodedBlock, RowsByKey, encode

_MISSING: Any = object()
_NO_WRITES: RowsByKey = {}


class BlockState:
    """The state during one block: everything before it, and the block's own writes so far."""

    __slots__ = ("_cache", "_encoded", "_reader", "_reading", "_searched", "_writing", "block")

    def __init__(self, reader: Reader, cache: Cache, encoded: EncodedBlock) -> None:
        self.block: Block = encoded.block
        self._reader, self._cache = reader, cache
        self._searched = cache.searches.tables
        self._encoded: EncodedBlock | None = encoded
        # The tables already checked for this block, so that later calls go straight to the rows.
        self._reading: dict[type[Any], tuple[Codec, Cached, dict[Codec, RowsByKey]]] = {}
        self._writing: dict[type[Any], tuple[Codec, RowsByKey]] = {}

    def get(self, entity: type[R], key: Any) -> R | None:
        """The entity or the record with this key. Raises `BlockNotCoveredError` after a gap."""
        if (opened := self._reading.get(entity)) is None:
            if _is_record(entity):
                return self.get_many(entity, [key])[0]
            opened = self._open(entity)
        codec, cached, written = opened
        key = codec.encode_key(key)
        row = written.get(codec, _NO_WRITES).get(key) or cached.get(key, _MISSING)
        if row is _MISSING:
            self._cache.fetch(codec, cached, [key], self.block.number)
            row = cached.get(key)
        found: R | None = _decode(codec, row)
        return found

    def get_many(self, entity: type[R], keys: Iterable[Any]) -> builtins.list[R | None]:
        """The rows with these keys, in the same order, fetched in one request."""
        if _is_record(entity):
            self._current()
            return by_key.get_many(self._reader, self._reader.codec(entity), keys, by_key.CURRENT)
        codec, cached, written = self._open(entity)
        stored, writes = codec.encode_keys(keys), written.get(codec, _NO_WRITES)
        if missing := {key for key in stored if key not in cached and key not in writes}:
            self._cache.fetch(codec, cached, sorted(missing), self.block.number)
        return [_decode(codec, writes.get(key) or cached.get(key)) for key in stored]

    def get_as_of(self, entity: type[S], key: Any, time: datetime) -> S | None:
        """A series' newest kept sample at or before a time."""
        self._current()
        codec = self._reader.codec(entity, "series")
        sample: S | None = series.sample_at(self._reader, codec, key, time, exact=True)
        return sample

    def find(
        self,
        entity: type[Row],
        where: Mapping[str, Any] | None = None,
        *,
        order_by: str | Sequence[str] = (),
        limit: int = 100,
        after: str | None = None,
    ) -> Page[Any]:
        """`Store.find`. Raises `InvalidValueError` unless an index or the key serves it."""
        block, codec = self._current(), self._codec(entity)
        listing.check_limit(limit)
        criteria = parse(codec, where, order_by)
        if codec.kind == "entity":
            self._open(entity)
        elif codec.kind == "event":
            self._cache.open_events(codec, self.block.number)
        return self._cache.searches.find(block, criteria, criteria.position(after), limit)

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
        fetch = partial(self._cache.searches.slice, self._current(), codec)
        return listing.page(codec, fetch, prefix, limit, after, reverse)

    def set(self, row: Entity | Event) -> None:
        """Write a whole row, or add an event. Raises `InvalidValueError` for a bad value."""
        if known := self._writing.get(type(row)):
            codec, writes = known
            key, writes[key] = codec.encode(row, self.block.number)
            if self._searched:
                self._cache.searches.note_write(codec, self._current(), key)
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
        encode(self._reader, self._current(), (), cursor)

    def _at_hand(self, entity: type[Row], keys: Iterable[Any]) -> bool:
        """Whether these keys can be read without waiting."""
        if self._reader.storage.local:
            return True
        if entity not in self._reading and _is_record(entity):
            return False
        codec, cached, written = self._reading.get(entity) or self._open(entity)
        writes = written.get(codec, _NO_WRITES)
        return self._cache.is_whole(codec) or all(
            key in cached or key in writes for key in codec.encode_keys(keys)
        )

    def _end(self) -> None:
        self._encoded = None
        self._reading.clear()
        self._writing.clear()

    def _current(self) -> EncodedBlock:
        if self._encoded is None:
            raise ClosedError(f"block {self.block.number} has ended, and its state with it")
        return self._encoded

    def _codec(self, cls: type[Any], *kinds: Kind) -> Codec:
        """A handler's rows are kept by class, so it must use the one that the handle declares."""
        codec = self._reader.codec(cls, *kinds)
        if self._reader.catalog.declared[codec.name] is not cls:
            raise InvalidValueError(
                f"this {cls.__name__} is not the class that the handle has for {codec.name}; "
                "connect with it, or use store.entities"
            )
        return codec

    def _open(self, entity: type[Row]) -> tuple[Codec, Cached, dict[Codec, RowsByKey]]:
        written, codec = self._current().tables, self._codec(entity, "entity")
        opened = self._reading[entity] = (
            codec,
            self._cache.rows_of(codec, self.block.number),
            written,
        )
        return opened

    def _write(self, cls: type[Any], mutation: object) -> None:
        encoded, codec, backfill = self._current(), self._codec(cls), self._cache.backfill
        if backfill and codec.name not in backfill:
            raise InvalidValueError(
                f"this backfill is for {', '.join(backfill)}; it cannot write {codec.name}"
            )
        encode(self._reader, encoded, (mutation,))
        if self._searched:
            key = codec.encode_key(mutation.key) if type(mutation) is Delete else None
            key = codec.encode(mutation, 0)[0] if key is None else key
            self._cache.searches.note_write(codec, encoded, key)
        if codec.kind == "entity":
            self._writing[cls] = codec, encoded.tables[codec]


def _is_record(entity: object) -> bool:
    return getattr(entity, "__kind__", None) == "record"


def _decode(codec: Codec, row: Any) -> Any:
    table = codec.table
    # Most rows are live, and for those the second test saves a call.
    gone = row is None or (row[table.upper] is not None and is_delete(table, row))
    return None if gone else codec.decode(row)
