"""A handle's tables as SQLAlchemy sees them, and engines that check each statement."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, TypeAlias

import sqlalchemy as sa
from sqlalchemy.sql.visitors import replacement_traverse

from state_store.bookkeeping.reader import Reader
from state_store.errors import (
    BackendError,
    ConfigurationError,
    InvalidValueError,
    NotMigratedError,
    StateStoreError,
    show,
)
from state_store.fields.encodings import unboxed
from state_store.query import conditions, exactness, past
from state_store.query.types import ENCODED, column_type
from state_store.reads.by_key import CURRENT
from state_store.reads.references import Pin, locate
from state_store.schema.codec import Codec
from state_store.schema.declarations import Row
from state_store.sql import versions
from state_store.sql.dialect import stored_name
from state_store.sql.storage import SqlStorage

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

Clause: TypeAlias = sa.ColumnElement[Any] | sa.TextClause | str

#: The execution option by which an engine says that its `sum` is exact on big numbers.
EXACT_SUMS = "state_store_exact_sums"


class _Pinned(int):
    """A height in a statement. Its block must still be readable once the statement has run."""

    pin: Pin
    codec: Codec


class _StoredTable(sa.TableClause):
    """A table that knows the handle that described it."""

    inherit_cache = True
    tier: QueryTier


class _Rows(sa.Subquery, sa.Executable):
    """A subquery that can also be run as it is, as in `read_sql(store.table(E), store.engine)`."""

    inherit_cache = True

    def __init__(self, select: sa.Select[Any]) -> None:
        vars(self).update(vars(select.subquery()))  # `Subquery` has no constructor of its own


def _unwrap(connection: sa.Connection, statement: Any, many: Any, args: Any, options: Any) -> Any:
    """Run a table's SELECT when the table itself is executed."""
    return statement.element if isinstance(statement, _Rows) else statement, many, args


class QueryTier:
    def __init__(self, reader: Reader) -> None:
        backend = reader.backend
        if not isinstance(backend, SqlStorage):
            raise ConfigurationError(
                f"the {backend.name} backend has no SQL; use find, scan or at(...).to_arrow"
            )
        self._reader = reader
        self._backend = backend
        self._statements = backend.statements
        self._typed = cache(self._describe)
        self._current = cache(lambda codec: self._rows_at(codec, CURRENT))
        self.engine: sa.Engine = backend.driver.engine()
        self._sums = bool(self.engine.get_execution_options().get(EXACT_SUMS, True))
        self._add_checks(self.engine)

    @cached_property
    def async_engine(self) -> AsyncEngine:
        engine = self._backend.driver.async_engine()
        self._add_checks(engine.sync_engine)
        return engine

    def _add_checks(self, engine: sa.Engine) -> None:
        sa.event.listen(engine, "before_execute", _unwrap, retval=True)
        sa.event.listen(engine, "before_execute", self._check_statement)
        sa.event.listen(engine, "before_cursor_execute", self._check_raw_text, retval=True)
        sa.event.listen(engine, "after_execute", self._check_stores)
        sa.event.listen(engine, "handle_error", self._translate)

    def columns(self, entity: type[Row]) -> Any:
        return self._current(self._reader.codec(entity)).c

    def table(self, entity: type[Row], at: object) -> sa.Subquery:
        at = CURRENT if at is None else at
        return self._rows_at(self._reader.codec(entity), at)

    def rows(
        self,
        entity: type[Row],
        at: object,
        where: Clause | None,
        args: Mapping[str, Any] | None,
        order_by: Clause | Sequence[Clause],
        limit: int | None,
        offset: int,
    ) -> list[Any]:
        codec = self._reader.codec(entity)
        for name, count in ("limit", 0 if limit is None else limit), ("offset", offset):
            if not (type(count) is int and 0 <= count < 2**63):
                raise InvalidValueError(f"{name} must be a count, not {show(count)}")
        ordering = order_by if isinstance(order_by, list | tuple) else [order_by]
        current = self._current(codec)
        rows = current if at is CURRENT else self._rows_at(codec, at)
        ties = {"event": ("_lower", *codec.table.id), "series": (*codec.table.id, "time_at")}

        def at_block(element: Any, **kw: Any) -> Any:
            if isinstance(element, sa.ColumnClause) and element.table is current:
                return rows.c[element.name]
            return rows if element is current else element if isinstance(element, _Rows) else None

        def bound(clause: object) -> Any:
            """`columns` stand for the rows at this query's block, in its subqueries too."""
            return replacement_traverse(_clause(clause), {}, at_block)

        try:
            select = sa.select(*(rows.c[name] for name in codec.fields))
            if where is not None:
                select = select.where(bound(where))
            if ordering and limit is not None:
                # New SQLite would rather sort every row than each run of ties. A test that every
                # row passes tips it towards the index.
                first = getattr(ordering[0], "element", ordering[0])
                for name, field in codec.fields.items():
                    if first is current.c[name] and not field.optional:
                        select = select.where(rows.c[name].is_not(None))
            last = (rows.c[name] for name in ties.get(codec.kind, codec.table.id))
            select = select.order_by(*map(bound, ordering), *last)
            if select.get_final_froms() != [rows]:
                raise InvalidValueError(
                    f"the filter names columns outside store.columns({entity.__name__}); "
                    "join through store.table(...)"
                )
            with self.engine.connect() as connection:
                found = connection.execute(select.limit(limit).offset(offset or None), args).all()
        except sa.exc.SQLAlchemyError as error:
            raise InvalidValueError(f"the query is not valid: {error.args[0]}") from None
        return [codec.build(dict(zip(codec.fields, row, strict=True))) for row in found]

    def _describe(self, codec: Codec) -> sa.TableClause:
        dialect = self._statements.dialect
        columns = [
            sa.column(
                sa.quoted_name(column.name, quote=True),
                column_type(column.type, f"{codec.name}.{column.name}", dialect),
            )
            for column in codec.table.columns
        ]
        table = _StoredTable(stored_name(self._statements.namespace, codec.name), *columns)
        table.tier = self
        return table

    def _rows_at(self, codec: Codec, at: object) -> sa.Subquery:
        return _Rows(self._select(codec, at))

    def _select(self, codec: Codec, at: object) -> sa.Select[Any]:
        table = self._typed(codec)
        columns = table.c
        select = sa.select(*(columns[name] for name in codec.fields))
        if codec.kind == "event":
            select = select.add_columns(columns["_lower"])
        if at is CURRENT:
            return select.where(versions.is_live(table)) if codec.kind == "entity" else select
        self._reader.codec(codec.cls, "entity", "event")
        head, pin, _ = locate(self._reader, at)
        pin.check(head, codec)
        pinned = _Pinned(pin.height)
        pinned.pin, pinned.codec = pin, codec
        if codec.kind == "event":
            return select.where(columns["_lower"] <= sa.literal(pinned, past.Height()))
        stored = self._reader.catalog.whole(codec.name).table.indexes if head.format > 1 else ()
        indexes = tuple(it.fields for it in stored if it.only == "closed")
        anchor = self._statements.dialect.anchor
        kind = past.Height(codec.table.id, indexes, head.height.bit_length(), anchor)
        height = sa.literal(pinned, kind)
        if indexes:
            select = past.PastRows(*select.selected_columns)
        return select.where(columns["_lower"] <= height, versions.holds(table, height))

    def _encoded_columns(self, named: set[str]) -> list[str]:
        """The encoded columns of the stored tables that have these names in the database."""
        return [
            field.name
            for name, stored in self._reader.catalog.stored.items()
            if stored_name(self._statements.namespace, name).lower() in named
            for field in stored.id + stored.fields
            if field.type in ENCODED
        ]

    def _check_statement(self, connection: sa.Connection, statement: Any, *_: object) -> None:
        self._reader.lifetime.check_open()
        nodes = list(exactness.walk(statement))
        level = connection.get_execution_options().get("isolation_level", "")
        if level.upper().replace("_", " ") in ("REPEATABLE READ", "SERIALIZABLE") and _pins_of(
            nodes
        ):
            raise InvalidValueError(
                f"under {level} a statement may read a snapshot from before its table's block was "
                "written; leave the isolation level alone, since a table at a block stays the same"
            )
        others = _tiers_of(nodes) - {self}
        for other in others:
            _off_loop(connection, partial(self._check_same_database, other))

        def encoded_columns(named: set[str]) -> list[str]:
            return [name for tier in (self, *others) for name in tier._encoded_columns(named)]

        named = {node.name.lower() for node in nodes if isinstance(node, sa.TableClause)}
        for node in nodes:
            if isinstance(node, sa.TextClause):
                named |= exactness.names_in(node.text)
            elif isinstance(node, sa.TableClause):
                # A table that was reflected or described by hand has none of our types.
                untyped = [c.name for c in node.c if not hasattr(c.type, "family")]
                exactness.check_text(" ".join(untyped), encoded_columns({node.name.lower()}))
        encoded = encoded_columns(named) + exactness.encoded_labels(nodes)
        exactness.check_sorting(nodes)
        for node in nodes:
            exactness.check(node, encoded, self._sums)
            conditions.check(node)

    def _check_same_database(self, other: QueryTier) -> None:
        """Refuse another handle's tables, unless this handle's database holds that very store.

        One database has many URLs. So this reads that store's head here, between two reads of it
        through its own handle: it must be one of those, or from a commit in between.
        """
        if other._reader.lifetime.closed:
            raise InvalidValueError(
                "the statement has a table of a handle that is closed; take it from an open one"
            )
        if other._backend.name == self._backend.name:
            before = other._backend.read(None, ())
            with suppress(NotMigratedError):
                here = SqlStorage(self._backend.driver, other._statements).read(None, ())
                after = other._backend.read(None, ())
                if here in (before, after) or before.revision < here.revision < after.revision:
                    return
        raise InvalidValueError(
            "the statement has a table of a store in another database; run it on that store's "
            "engine, or keep both stores as namespaces of one database"
        )

    def _check_raw_text(
        self, connection: object, cursor: object, text: str, args: Any, context: Any, many: bool
    ) -> tuple[str, Any]:
        self._reader.lifetime.check_open()
        if context is not None and context.compiled is None and not text.startswith("PRAGMA"):
            exactness.check_text(text, self._encoded_columns(exactness.names_in(text)))
        if isinstance(args, Mapping):
            return text, {name: _plain(value) for name, value in args.items()}
        return text, args if many else tuple(map(_plain, args))

    def _check_stores(self, connection: sa.Connection, statement: Any, *_: object) -> None:
        """Check that a statement's stores and blocks still exist, and so did when it ran."""
        if isinstance(statement, sa.ClauseElement):
            nodes = list(exactness.walk(statement))
            heads = {
                tier._reader: _off_loop(connection, tier._reader.fresh) for tier in _tiers_of(nodes)
            }
            for height in _pins_of(nodes):
                height.pin.check(heads[height.pin.reader], height.codec)

    def _translate(self, context: sa.engine.ExceptionContext) -> BaseException | None:
        error = context.original_exception
        if context.is_pre_ping:
            return None  # the pool replaces the connection
        if isinstance(error, StateStoreError) or not isinstance(error, Exception):
            return error
        # An async engine that has no connection cannot wait for a thread.
        if not context.is_disconnect and (context.connection or not context.dialect.is_async):
            try:
                # The cause may be that the store was closed, dropped or replaced.
                _off_loop(context.connection, self._reader.fresh)
            except BackendError:
                pass
            except StateStoreError as cause:
                return cause
        return BackendError(f"the query failed: {error}", retryable=context.is_disconnect)


def _off_loop(connection: sa.Connection | None, read: Callable[[], Any]) -> Any:
    """Do a blocking read for a check. Under an async engine it runs on a thread."""
    if connection is None or not connection.dialect.is_async:
        return read()
    adapted: Any = connection.connection.dbapi_connection
    return adapted.run_async(lambda _: asyncio.to_thread(read))


def _tiers_of(nodes: Iterable[Any]) -> set[QueryTier]:
    return {node.tier for node in nodes if isinstance(node, _StoredTable)}


def _pins_of(nodes: Iterable[Any]) -> list[_Pinned]:
    values = (node.value for node in nodes if isinstance(node, sa.BindParameter))
    return [value for value in values if isinstance(value, _Pinned)]


def _clause(clause: object) -> Any:
    if isinstance(clause, str):
        return sa.text(clause)
    if not isinstance(clause, sa.ClauseElement):
        raise InvalidValueError(f"expected a SQLAlchemy expression or SQL text, not {show(clause)}")
    return clause


def _plain(value: Any) -> Any:
    """Drivers would bind a NumPy number as its bytes, and an enum's member by its name."""
    return value.value if isinstance(value, Enum) else unboxed(value)
