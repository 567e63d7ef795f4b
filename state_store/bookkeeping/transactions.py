"""Planning a commit from the head, and planning it again if another commit gets in first."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from state_store.bookkeeping import hash_index
from state_store.bookkeeping.block_records import load_block
from state_store.bookkeeping.draft import Draft
from state_store.bookkeeping.reader import Reader
from state_store.errors import (
    BackendError,
    CommitUnknownError,
    NotMigratedError,
    ReadOnlyError,
    StateStoreError,
)
from state_store.storage import DuplicateError, Insert, Upsert, Write
from state_store.storage.layout import BLOCKS
from state_store.storage.retry import Backoff

T = TypeVar("T")

#: How often a commit whose reply was lost is sent.
_ATTEMPTS = 4
#: A rival's commit takes about this long, so a longer wait would only let it in again.
_PAUSE_SECONDS = 0.004


class Transactions:
    """A handle's commits. `upgrade` is called before the first one to a store of an old format."""

    def __init__(self, reader: Reader, upgrade: Callable[[Transactions], None]) -> None:
        self.reader = reader
        #: One commit at a time, so a lost reply can only be about the last.
        self.lock = threading.RLock()
        self._upgrade = upgrade

    def check_writable(self) -> None:
        self.reader.lifetime.check_open()
        if self.reader.options.read_only:
            raise ReadOnlyError("this handle was opened with read_only=True")

    def draft(self) -> Draft:
        """A draft on the head as it is now. One that is never committed shows what a plan does."""
        return Draft(self.reader, self.reader.fresh())

    def run(
        self, plan: Callable[[Draft], T], *, optimistic: bool = False, upgrading: bool = False
    ) -> T:
        """Commit the draft that `plan` fills in, and return what the plan returned.

        An `optimistic` plan reads little but the head, so it is first tried on the last head seen.
        """
        reader = self.reader
        self.check_writable()
        with self.lock:
            reader.catalog.check_finished()
            if not ((reader.head or reader.fresh()).upgraded or upgrading):
                self._upgrade(self)
            if optimistic and reader.head:
                draft = Draft(reader, reader.head)
                try:
                    result = plan(draft)
                except StateStoreError:
                    pass  # only a fresh head may refuse
                else:
                    if draft.changes and self.commit(draft):
                        return result
            backoff = Backoff(reader.options.timeout, _PAUSE_SECONDS, _PAUSE_SECONDS)
            while True:
                exclusive = reader.storage.exclusive()
                try:
                    with exclusive:
                        if outcome := self._attempt(plan):
                            return outcome[0]
                except KeyboardInterrupt as interrupt:
                    # It may have landed as the `with` began or ended, with the lock still held.
                    with suppress(RuntimeError):
                        exclusive.__exit__(KeyboardInterrupt, interrupt, interrupt.__traceback__)
                    raise
                if not backoff.wait():
                    break
        raise BackendError("other writers kept getting in first; try again", retryable=True)

    def write(self, *writes: Write) -> None:
        """Commit writes that depend on nothing stored."""
        self.run(lambda draft: draft.writes.extend(writes), optimistic=True)

    def commit(self, draft: Draft) -> bool:
        """False if another commit came first. A lost reply is looked up before any retry."""
        reader, commit = self.reader, draft.to_commit()
        lost: CommitUnknownError | None = None
        for _ in range(_ATTEMPTS):
            try:
                if reader.lifetime.committing(reader.storage.commit, commit):
                    reader.take_in(draft.head)
                    return True
                if lost is None:
                    return False
            except DuplicateError as error:
                return self._explain_duplicate(draft, error.table)
            except CommitUnknownError as error:
                lost = error
            except BackendError:
                if lost is None:
                    raise
            # While the revision is unchanged, the lost commit may still arrive. Sending it again
            # is safe, because only one of the two can replace that revision.
            with suppress(BackendError, NotMigratedError):
                head = reader.fresh()
                if head.revision != draft.before.revision:
                    if (outcome := draft.took_effect(head)) is None:
                        break
                    return outcome
        raise CommitUnknownError(
            f"a commit may or may not have taken effect ({lost}); check tip() before going on"
        )

    def _attempt(self, plan: Callable[[Draft], T]) -> tuple[T] | None:
        """What a plan returned on a fresh head, or None if another commit came first."""
        draft = self.draft()
        try:
            result = plan(draft)
        except StateStoreError as error:
            # Without a real lock, the plan may have read across two snapshots.
            if isinstance(error, BackendError) or self._is_current(draft):
                raise
            return None
        done = self.commit(draft) if draft.changes else self._is_current(draft)
        return (result,) if done else None

    def _explain_duplicate(self, draft: Draft, table: str) -> bool:
        """Raise the cause of a broken unique index, or return False if it has gone meanwhile."""
        if table == BLOCKS.name:
            records = (it for it in draft.writes if isinstance(it, Insert | Upsert))
            rows = (row for it in records if it.table is BLOCKS for row in BLOCKS.rows(it.values))
            hash_index.check_unique(self.reader, map(load_block, rows))
            if not self._is_current(draft):
                return False
        raise BackendError(f"rows of {table} clash; the store is damaged") from None

    def _is_current(self, draft: Draft) -> bool:
        return self.reader.fresh().revision == draft.before.revision
