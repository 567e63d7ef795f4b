"""Creating, extending and dropping a store."""

from __future__ import annotations

import time
from collections.abc import Sequence

import msgspec

from state_store.bookkeeping.draft import Draft
from state_store.bookkeeping.head import Head
from state_store.bookkeeping.transactions import Transactions
from state_store.errors import ConfigurationError, NotMigratedError
from state_store.maintenance.index_limits import check_values_fit
from state_store.maintenance.upgrade import upgrade
from state_store.results import Progress
from state_store.schema.codec import Codec, codec_of
from state_store.schema.declarations import revive
from state_store.storage import Create, Upsert
from state_store.storage.layout import BOOKKEEPING, CATALOG, FORMAT_VERSION
from state_store.writes.committer import Committer


def migrate(committer: Committer, progress: Progress | None) -> None:
    transactions, reader = committer.transactions, committer.reader
    reader.lifetime.check_open()  # in a forked child, the lock may never be released
    with transactions.lock:
        try:
            trial = transactions.draft()
        except NotMigratedError:
            transactions.check_writable()
            reader.forget()
            committer.guard.start_afresh()
            if _create(transactions):
                return
            trial = transactions.draft()
        # Most calls find nothing to do, and those need neither the lock nor the right to write.
        _extend(trial)
        if not (trial.before.upgraded or reader.options.read_only):
            upgrade(transactions, progress)
        if trial.writes:
            check_values_fit(reader)
            transactions.run(_extend)


def create_unfinished(transactions: Transactions, codecs: Sequence[Codec]) -> None:
    """Create a store that only this handle may use yet."""
    transactions.check_writable()
    transactions.reader.forget({codec.name: codec.cls for codec in codecs})
    if not _create(transactions, unfinished=transactions.reader.handle_id):
        raise ConfigurationError("there is a store at the destination already; drop it first")


def _create(transactions: Transactions, unfinished: str | None = None) -> bool:
    """False if there is a store already."""
    now = time.time_ns() // 1000
    draft = Draft(transactions.reader, Head(FORMAT_VERSION, now, now, now, unfinished))
    draft.writes += map(Create, BOOKKEEPING)
    _extend(draft)
    return transactions.commit(draft)


def _extend(draft: Draft) -> None:
    catalog = draft.reader.catalog
    for name, cls in catalog.declared.items():
        merged = catalog.merge(cls.__declaration__)
        if merged != catalog.stored.get(name):
            existing = catalog.whole(name).table if name in catalog.stored else None
            draft.head.catalog_revision = draft.head.revision
            draft.writes += [
                Create(codec_of(revive(merged)).table, existing),
                Upsert(CATALOG, [name, msgspec.json.encode(merged).decode()]),
            ]


def drop(committer: Committer) -> None:
    transactions, reader = committer.transactions, committer.reader
    transactions.check_writable()
    with transactions.lock:
        try:
            reader.fresh()
        except NotMigratedError:
            return
        catalog = reader.catalog
        reader.storage.drop([*(catalog.whole(name).table for name in catalog.stored), *BOOKKEEPING])
        reader.forget(dropped=True)
        committer.guard.start_afresh()
