"""The blocking handle. Each method hands over to the module that does its work."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from functools import partial
from os import PathLike
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from state_store.blocks import Block, BlockRef, Cursor, Mutation, Revert, Update, check_block
from state_store.bookkeeping import chain, coverage, cursors
from state_store.bookkeeping.block_records import load_block
from state_store.bookkeeping.bundles import bundles_of
from state_store.bookkeeping.reader import Reader
from state_store.connection import open_session
from state_store.finding import search
from state_store.handlers import loop
from state_store.handlers.rewind import rewind
from state_store.handlers.runner import BLOCKING, BlockingContext, finish
from state_store.handlers.state import BlockState
from state_store.maintenance import copying, migration
from state_store.maintenance.compact import compact
from state_store.maintenance.prune import prune
from state_store.maintenance.summary import summary
from state_store.maintenance.verify import verify
from state_store.options import Settings
from state_store.reads import by_key, events, history, listing, references, series
from state_store.reads.by_key import CURRENT
from state_store.reads.feed import Subscription
from state_store.reads.listing import flatten
from state_store.results import (
    Bundle,
    Capabilities,
    Change,
    Committed,
    Coverage,
    Page,
    Progress,
    PruneReport,
    Reverted,
    RevertReport,
    Summary,
    Version,
)
from state_store.schema.declarations import E, Entity, Event, R, Record, Row, S, Series, Tables, V
from state_store.session import Session
from state_store.storage import Erase, Scan
from state_store.storage.layout import BLOCKS
from state_store.view import View
from state_store.writes import operations, records
from state_store.writes.committer import Committer
from state_store.writes.queue import CAPACITY, Writer

if TYPE_CHECKING:
    import sqlalchemy as sa

    from state_store.query.tier import Clause, QueryTier

P = TypeVar("P")


class Store:
    """A handle on one store, from `connect`. Threads may share it.

    `at` is a block reference: a height, a hash or an aware time. A key is the bare value of a
    single id column, or a tuple. A wrong argument raises `InvalidValueError`.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._streams = session.pending.streams
        self._tier: QueryTier | None = None
        self._getters: dict[type[Row], Callable[[Any, Any], Any]] = {}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {self.capabilities.backend}: {', '.join(self.entities)}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def entities(self) -> Mapping[str, type[Any]]:
        """This handle's tables, by name."""
        return MappingProxyType(self._session.reader.catalog.declared)

    @property
    def capabilities(self) -> Capabilities:
        """What is in force on this handle."""
        reader = self._session.reader
        storage, options = reader.storage, reader.options
        return Capabilities(
            backend=storage.name,
            retention=options.retention,
            finality_depth=options.finality_depth,
            as_of=options.readable_depth != 0,
            durable=storage.durable,
            sql=hasattr(reader.backend, "statements"),
            read_only=options.read_only,
        )

    def migrate(self, progress: Progress | None = None) -> None:
        """Create the store, or add new tables, optional fields and indexes, all at once.

        Any other difference raises `SchemaMismatchError` and changes nothing. A store of an older
        format is upgraded first, which `progress` is told about.
        """
        migration.migrate(self._writing(), progress)

    def drop(self) -> None:
        """Remove this store, with every table and all history. Other namespaces stay."""
        migration.drop(self._writing())

    def close(self) -> None:
        """Release the connections, once queued writes and finished blocks are committed."""
        try:
            self._session.close()
        finally:
            if self._tier and not self._session.lifetime.inherited:
                self._tier.engine.dispose()

    def summary(self) -> Summary:
        """The tip, the cursors, and each stored table's floor, writes and coverage."""
        return summary(self._reading())

    def verify(self, progress: Progress | None = None) -> list[str]:
        """Read the whole store, and describe the first 100 broken invariants, if there are any."""
        return verify(self._reading(), progress)

    def copy_to(
        self,
        url: str | PathLike[str],
        *,
        start: BlockRef | None = None,
        progress: Progress | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        """Copy every table, with history, coverage and cursors, to a new store on any backend.

        This one may stay in use. With `start`, the copy's floor is that block. Raises
        `ConfigurationError` if there is a store at `url`.
        """
        with Store(open_session(url, [], settings)) as target:
            copying.copy(self._reading(), target._session.committer, start, progress)

    # Writing blocks

    def apply_block(
        self, block: Block, mutations: Iterable[Mutation] = (), *, cursor: Cursor | None = None
    ) -> None:
        """Commit a block above the tip, with its rows, deletes and cursor, atomically and durably.

        Raises `BlockOrderError`, `ForkError` or `WriterConflictError`, and then writes nothing.
        """
        self._writing().apply_block(block, mutations, cursor)

    def apply_blocks(self, updates: Iterable[Update]) -> int:
        """Apply `(block, mutations)` or `(block, mutations, cursor)`, many to a commit.

        Returns the number applied. After an error, the whole blocks before it are committed.
        """
        return finish(loop.apply_blocks(BLOCKING, self._session, updates))

    def process(
        self,
        stream: Iterable[tuple[Block, P] | Revert],
        handler: Callable[[BlockState, P], None],
        *,
        entities: Tables | None = None,
    ) -> int:
        """Run `handler(state, payload)` for each new block, and return how many there were.

        Leading blocks that are already recorded are skipped; one that differs raises `ForkError`.
        After an error, the whole blocks before it are committed. With `entities`, it backfills
        those tables from their consensus height, and ends at the tip.
        """
        return finish(loop.process(BLOCKING, self._session, stream, handler, entities))

    def block(self, block: Block) -> AbstractContextManager[BlockState, None]:
        """The state during one block, which is committed on a clean exit."""
        return BlockingContext(loop.one_block(BLOCKING, self._session, block))

    def revert_to(
        self, at: BlockRef, *, cursor: Cursor | None = None, dry_run: bool = False
    ) -> RevertReport:
        """Keep that block and undo everything above it, in every stored table; or only report it.

        Raises `BlockNotRetainedError` below a pruned floor, or `WriterConflictError`.
        """
        return self._writing().revert(operations.undo(at, cursor), dry_run=dry_run)

    def rewind(self, hash_at: Callable[[int], str | bytes | None]) -> RevertReport:
        """Revert to the newest recorded block whose hash is `hash_at(height)`.

        `hash_at` gives None for a height that the chain lacks. Raises `ForkError` if none matches.
        """
        return finish(rewind(BLOCKING, self._session, hash_at))

    def write_range(
        self, first: int, last: int, updates: Iterable[Update], *, entities: Tables | None = None
    ) -> None:
        """Atomically replace what `entities` (default: all declared) hold from `first` to `last`.

        Ranges may come in any order. Raises `ForkError` if a block contradicts the recorded chain
        or another handle has reverted below `last`, and `BlockNotRetainedError` at a floor.
        """
        finish(loop.write_range(BLOCKING, self._session, first, last, updates, entities))

    def write_block(
        self, block: Block, mutations: Iterable[Mutation] = (), *, entities: Tables | None = None
    ) -> None:
        """`write_range` for one height."""
        height = check_block(block).number
        self.write_range(height, height, [(block, mutations)], entities=entities)

    def record_blocks(self, blocks: Iterable[Block]) -> None:
        """Add or complete block records up to the tip, touching no rows. Raises `ForkError`."""
        chain.record_blocks(self._writing().transactions, blocks)

    def writer(self, capacity: int = CAPACITY) -> Writer:
        """A queue of up to `capacity` writes, for `with`. Leaving it waits for them all."""
        return Writer(self._writing(), self._session.pending, capacity)

    def prune(self, max_versions: int | None = None) -> PruneReport:
        """Raise the floors to what retention needs, and delete versions below them, in steps."""
        self._session.pending.before_read()
        return prune(self._session.transactions, max_versions)

    # Cursors

    def read_cursor(self, key: str) -> str | None:
        """A cursor's value. Raises `StaleCursorError` if a revert went below its height."""
        return cursors.read(self._reading(), key)

    def write_cursor(self, cursor: Cursor) -> None:
        """Write a cursor in a commit of its own."""
        cursors.write(self._writing().transactions, cursor)

    def clear_cursor(self, key: str) -> None:
        """Remove a cursor, if it is there."""
        cursors.clear(self._writing().transactions, key)

    # Reading

    def tip(self) -> int | None:
        """The highest height processed."""
        return self._reading().fresh().tip

    def get_current(self, entity: type[R], key: Any) -> R | None:
        """The newest stored row with this key, gaps or not."""
        if self._streams:
            self._reading(entity)
        try:
            get = self._getters[entity]
        except (KeyError, TypeError):
            get = self._getter(entity)
        row: R | None = get(key, CURRENT)
        return row

    def get_as_of(self, entity: type[R], key: Any, at: BlockRef) -> R | None:
        """The row at a block; None means that the block is known and the row was not there.

        Raises `NoSuchBlockError`, `BlockNotCoveredError` or `BlockNotRetainedError`. For a series,
        it is the newest kept sample at or before the time `at`.
        """
        if self._streams:
            self._reading(entity)
        try:
            get = self._getters[entity]
        except (KeyError, TypeError):
            get = self._getter(entity)
        row: R | None = get(key, at)
        return row

    def get_many(
        self, entity: type[R], keys: Iterable[Any], at: BlockRef | None = None
    ) -> list[R | None]:
        """`get_current` or `get_as_of` for each key, in order, from one snapshot."""
        reader = self._reading(entity)
        if at is None:
            return by_key.get_many(reader, reader.codec(entity), keys, CURRENT)
        return by_key.get_many(reader, reader.codec(entity, "entity", "event"), keys, at)

    def get_many_as_of(
        self, entity: type[R], pairs: Iterable[tuple[Any, BlockRef]]
    ) -> list[R | None]:
        """`get_as_of` for each `(key, at)`, in order and in a few requests."""
        reader = self._reading(entity)
        return by_key.get_each(reader, reader.codec(entity, "entity", "event", "series"), pairs)

    def find(
        self,
        entity: type[Row],
        where: Mapping[str, Any] | None = None,
        *,
        order_by: str | Sequence[str] = (),
        limit: int = 100,
        after: str | None = None,
        at: BlockRef | None = None,
    ) -> Page[Any]:
        """A page of the rows that match a filter, now or at a block. Events are `(block, row)`.

        `where` maps names such as "amount" or "amount__gt" to values, and "-amount" sorts
        downwards. `after` is the `next` of the page before. At a block, it raises what
        `get_as_of` raises.
        """
        return search.find(self._reading(entity), entity, where, order_by, limit, after, at)

    def explain(
        self,
        entity: type[Row],
        where: Mapping[str, Any] | None = None,
        *,
        order_by: str | Sequence[str] = (),
        at: BlockRef | None = None,
    ) -> str:
        """A line that says which index `find` would use, or that it would scan the table."""
        return search.explain(self._reading(entity), entity, where, order_by, at)

    def list_current(
        self,
        entity: type[R],
        prefix: tuple[Any, ...] = (),
        *,
        limit: int = 100,
        after: Any = None,
        reverse: bool = False,
    ) -> Page[R]:
        """A page of the rows whose id starts with `prefix`, in key order, past the key `after`."""
        reader = self._reading(entity)
        codec = reader.codec(entity, "entity", "record", "series")
        fetch = partial(listing.current, reader, codec)
        return listing.page(codec, fetch, prefix, limit, after, reverse)

    def list_as_of(
        self,
        entity: type[E],
        at: BlockRef,
        prefix: tuple[Any, ...] = (),
        *,
        limit: int = 100,
        after: Any = None,
        reverse: bool = False,
    ) -> Page[E]:
        """`list_current` at a block. Raises what `get_as_of` raises."""
        reader = self._reading()
        codec, (head, pin, _) = reader.codec(entity, "entity"), references.locate(reader, at)
        pin.check(head, codec)
        return listing.page(
            codec, partial(listing.pinned, pin, codec), prefix, limit, after, reverse
        )

    def at(self, at: BlockRef | None = None) -> View:
        """A view pinned to one block, the tip by default."""
        return View(self._reading(), at)

    def scan(self, entity: type[R], at: BlockRef | None = None) -> Iterator[R]:
        """All rows of one block's state, in bounded memory; or all records, or all samples."""
        reader = self._reading(entity)
        codec = reader.codec(entity)
        if at is None and not codec.declaration.in_blocks:
            stored = listing.whole_table(reader, codec, None)
            return flatten(map(partial(map, codec.decode), stored))
        return self.at(at).scan(entity)

    def history(
        self,
        entity: type[E],
        key: Any,
        first: BlockRef | None = None,
        last: BlockRef | None = None,
        *,
        reverse: bool = False,
    ) -> Iterator[Version[E]]:
        """A key's versions that hold anywhere from `first` to `last`, oldest first or newest.

        The default is every retained height up to the tip. Raises what `get_as_of` raises.
        """
        reader = self._reading()
        codec = reader.codec(entity, "entity")
        return flatten(history.versions(reader, codec, key, first, last, bool(reverse)))

    def diff(self, entity: type[E], a: BlockRef, b: BlockRef) -> Iterator[Change[E]]:
        """The rows that differ between two blocks, in key order."""
        reader = self._reading()
        return flatten(history.changes(reader, reader.codec(entity, "entity"), a, b))

    def events(
        self,
        entity: type[V],
        first: BlockRef | None = None,
        last: BlockRef | None = None,
        *,
        where: Mapping[str, Any] | None = None,
        reverse: bool = False,
    ) -> Iterator[tuple[Block, V]]:
        """`(block, row)` by height and id. `where` maps indexed fields to the values wanted.

        Raises `BlockNotCoveredError` unless every height from `first` to `last` is covered.
        """
        reader = self._reading()
        codec = reader.codec(entity, "event")
        return flatten(events.between(reader, codec, first, last, where, reverse))

    # Blocks and progress

    def resolve_block_number(self, at: BlockRef) -> int | None:
        """The height that a reference stands for, or None if it stands for none."""
        return references.find(self._reading(), at)[0]

    def get_block(self, at: BlockRef) -> Block | None:
        """The recorded block that a reference stands for, if there is one."""
        return references.find(self._reading(), at)[1]

    def recent_blocks(self, limit: int = 100) -> list[Block]:
        """The highest recorded blocks, newest first."""
        listing.check_limit(limit)
        return list(map(load_block, self._reading().rows(Scan(BLOCKS, limit, reverse=True))))

    def coverage(self, entity: type[Entity] | type[Event]) -> Coverage:
        """Which heights a table has processed."""
        reader = self._reading()
        name = reader.codec(entity, "entity", "event").name
        return coverage.coverage_at(reader, reader.fresh(), name)

    def bundles(self, entity: type[Entity] | type[Event]) -> Iterator[Bundle]:
        """The bundles of a thousand heights that have ever held rows of a table, in order."""
        reader = self._reading()
        return bundles_of(reader, reader.codec(entity, "entity", "event").name)

    def subscribe(
        self,
        entities: Tables | None = None,
        *,
        after: int | None = None,
        timeout: float | None = None,
    ) -> Iterator[Committed | Reverted]:
        """Commits and reverts in order, after a position (default: now), until `timeout` idles by.

        Raises `FeedNotRetainedError` if `prune` has dropped any of them.
        """
        return iter(Subscription(self._reading(), entities, after, timeout))

    # Records and series

    def upsert_rows(self, rows: Iterable[Record | Series]) -> int:
        """Add or replace records, or add samples, in one commit. Returns how many were distinct."""
        committer = self._writing()
        upsert = operations.upsert(records.encode_rows(committer.reader, rows))
        committer.commit([upsert])
        return upsert.weight.rows

    def delete_rows(self, entity: type[Record], keys: Iterable[Any]) -> None:
        """Remove the records with these keys."""
        committer = self._writing()
        codec = committer.reader.codec(entity, "record")
        if stored := sorted(set(codec.encode_keys(keys))):
            committer.transactions.write(Erase(codec.table, stored))

    def upsert_time_rows(
        self, entity: type[Series], values: Mapping[Any, Any], time_at: datetime
    ) -> int:
        """Add one sample for each id. A minute's bucket keeps its latest. Returns their number."""
        codec = self._session.reader.codec(entity, "series")
        return self.upsert_rows(records.samples_of(codec, values, time_at))

    def get_bucket(self, entity: type[S], id: Any, time: datetime) -> S | None:
        """The sample of the newest bucket that ends at or before `time` rounded up to a minute."""
        codec = self._session.reader.codec(entity, "series")
        row: S | None = series.sample_at(self._session.reader, codec, id, time, exact=False)
        return row

    def series(self, entity: type[S], id: Any, start: datetime, end: datetime) -> Iterator[S]:
        """The kept samples from `start` to `end`, both included, oldest first."""
        codec = self._session.reader.codec(entity, "series")
        return flatten(series.between(self._session.reader, codec, id, start, end))

    def compact(
        self,
        now: datetime | None = None,
        *,
        hours_after: timedelta = timedelta(days=7),
        days_after: timedelta = timedelta(days=90),
    ) -> int:
        """Keep only the latest sample of each old hour, or older day. Returns how many went."""
        return compact(self._session.transactions, now, hours_after, days_after)

    # The query tier, on SQL backends. Elsewhere it raises `ConfigurationError`.

    @property
    def engine(self) -> sa.Engine:
        """A read-only SQLAlchemy engine for statements built on `table`, and for pandas."""
        return self._queries().engine

    def columns(self, entity: type[Row]) -> Any:
        """A table's columns by field name, for the filters and orders of `query_current`."""
        return self._queries().columns(entity)

    def table(self, entity: type[Row], at: BlockRef | None = None) -> sa.Subquery:
        """The current rows, or those at a block, to select from and join on `engine`.

        Running a statement raises what a view's reads raise, and `InvalidValueError` for an
        operation that would be wrong on an encoded column.
        """
        return self._queries().table(entity, at)

    def query_current(
        self,
        entity: type[R],
        where: Clause | None = None,
        *,
        args: Mapping[str, Any] | None = None,
        order_by: Clause | Sequence[Clause] = (),
        limit: int | None = None,
        offset: int = 0,
    ) -> list[R]:
        """The current rows that match an expression on `columns`, or SQL text with `:name` args.

        Ties come in key order. Text that names an encoded column raises `InvalidValueError`.
        """
        return self._queries().rows(entity, CURRENT, where, args, order_by, limit, offset)

    def query_as_of(
        self,
        entity: type[R],
        at: BlockRef,
        where: Clause | None = None,
        *,
        args: Mapping[str, Any] | None = None,
        order_by: Clause | Sequence[Clause] = (),
        limit: int | None = None,
        offset: int = 0,
    ) -> list[R]:
        """`query_current` at a block. Raises what `get_as_of` raises."""
        return self._queries().rows(entity, at, where, args, order_by, limit, offset)

    def _queries(self) -> QueryTier:
        reader = self._reading()
        reader.lifetime.check_open()
        if self._tier is None:
            from state_store.query.tier import QueryTier  # loads SQLAlchemy

            self._tier = QueryTier(reader)
        return self._tier

    def _reading(self, entity: object = None) -> Reader:
        """The reader, once the caller's own blocks are committed. Records need not wait."""
        if self._streams and getattr(entity, "__kind__", None) not in ("record", "series"):
            self._session.pending.before_read()
        return self._session.reader

    def _writing(self) -> Committer:
        self._session.pending.before_write()
        return self._session.committer

    def _getter(self, entity: type[Row]) -> Callable[[Any, Any], Any]:
        get = self._getters[entity] = by_key.getter(self._session.reader, entity)
        return get


def session_of(store: Store) -> Session:
    """The parts behind a handle, for the packages that build on it."""
    return store._session


def reader_of(store: Store) -> Reader:
    """A handle's reader, once it can see the blocks that the caller's own streams have given."""
    return store._reading()


def connect(
    url: str | PathLike[str],
    entities: Iterable[type[Row]] | None = None,
    **settings: Unpack[Settings],
) -> Store:
    """Open a store. It creates nothing: `migrate` does.

    Without `entities` the handle takes the declarations kept in the store, and raises
    `NotMigratedError` if there is no store. A bad URL or setting raises `ConfigurationError`.
    """
    return Store(open_session(url, entities, settings))
