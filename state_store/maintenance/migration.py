"""Creating, extending and dropping a store."""

from __future__ import annotations

import time
from collections.abc import Sequence

import msgspec

from state_store.bookkeeping.head import Draft, Head
from state_store.errors import ConfigurationError, NotMigratedError
from state_store.maintenance.upgrade import upgrade
from state_store.results import Progress
from state_store.schema.catalog import Schema
from state_store.schema.codec import Codec, codec_of
from state_store.schema.declarations import revive
from state_store.session import Session
from state_store.storage import Create, Table, Upsert
from state_store.storage.layout import BOOKKEEPING, CATALOG, FORMAT_VERSION


def migrate(session: Session, progress: Progress | None) -> None:
    with session.lock:
        try:
            head = session.fresh()
        except NotMigratedError:
            session.check_writable()
            session.forget()
            draft = _new_store(session)
            _extend(session.schema, draft)
            if session.commit(draft):
                return
            head = session.fresh()
        # Most calls find nothing to do, and those need neither the lock nor the right to write.
        trial = Draft(head, session.token)
        _extend(session.schema, trial)
        if not (head.upgraded or session.options.read_only):
            upgrade(session, progress)
        if trial.writes:
            session.transact(lambda draft: _extend(session.schema, draft))


def create_unfinished(session: Session, codecs: Sequence[Codec]) -> list[Table]:
    """Create a store that only this handle may use yet, and return its tables."""
    session.check_writable()
    session.schema = Schema(0, (), {codec.name: codec.cls for codec in codecs}, None)
    draft = _new_store(session)
    draft.head.unfinished = session.token
    _extend(session.schema, draft)
    if not session.commit(draft):
        raise ConfigurationError("there is a store at the destination already; drop it first")
    return [write.table for write in draft.writes if isinstance(write, Create)]


def _new_store(session: Session) -> Draft:
    now = time.time_ns() // 1000
    draft = Draft(Head(FORMAT_VERSION, now, now, now), session.token)
    draft.writes += map(Create, BOOKKEEPING)
    return draft


def _extend(schema: Schema, draft: Draft) -> None:
    for name, cls in schema.declared.items():
        merged = schema.merge(cls.__declaration__)
        if merged != schema.stored.get(name):
            existing = schema.whole(name).table if name in schema.stored else None
            draft.head.schema = draft.head.revision
            draft.writes += [
                Create(codec_of(revive(merged)).table, existing),
                Upsert(CATALOG, [name, msgspec.json.encode(merged).decode()]),
            ]


def drop(session: Session) -> None:
    session.check_writable()
    with session.lock:
        try:
            session.fresh()
        except NotMigratedError:
            return
        schema = session.schema
        session.drop([*(schema.whole(name).table for name in schema.stored), *BOOKKEEPING])
