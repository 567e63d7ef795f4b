"""Subscriptions to the feed, which is the log of commits and reverts as users see it."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Iterator

from state_store.bookkeeping.head import Head
from state_store.bookkeeping.log import load_entry
from state_store.bookkeeping.reader import Reader
from state_store.errors import FeedNotRetainedError, InvalidValueError, show
from state_store.results import Committed, Reverted
from state_store.schema.declarations import Row
from state_store.storage import PAGE, Scan
from state_store.storage.layout import LOG

POLL_SECONDS = 0.02


class Subscription:
    """A position in the feed. It never waits, so blocking and async callers can both drive it."""

    def __init__(
        self,
        reader: Reader,
        entities: Iterable[type[Row]] | None,
        after: int | None,
        timeout: float | None,
    ) -> None:
        if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
            raise InvalidValueError(f"timeout must be seconds from 0, not {show(timeout)}")
        self._reader = reader
        self._names = None if entities is None else set(reader.block_tables(entities))
        self._timeout = math.inf if timeout is None else timeout
        self._idle_since: float | None = None
        head = reader.fresh()
        if after is not None and not (type(after) is int and 0 <= after <= head.position):
            raise InvalidValueError(
                f"after must be a position of this feed, 0 to {head.position}, not {show(after)}"
            )
        self._position = head.position if after is None else after
        self._check_retained(head)

    def poll(self) -> list[Committed | Reverted] | None:
        """The next items; none if the feed is idle, or None once it has been for the timeout."""
        items: list[Committed | Reverted] = []
        while not items and self._reader.fresh().position > self._position:
            head, (rows,) = self._reader.read(Scan(LOG, PAGE, first=self._position + 1))
            self._check_retained(head)
            for position, text in rows:
                entry = load_entry(text)
                if entry.kind == "revert":
                    items.append(Reverted(position, entry.first - 1))
                elif self._names is None or any(name in self._names for name in entry.changed):
                    items.append(Committed(position, entry.first, entry.last, entry.changed))
            self._position = rows[-1][0] if rows else head.position
        if items:
            self._idle_since = None
            return items
        self._idle_since = self._idle_since or time.monotonic()
        return None if time.monotonic() - self._idle_since >= self._timeout else items

    def __iter__(self) -> Iterator[Committed | Reverted]:
        while (items := self.poll()) is not None:
            yield from items
            if not items:
                time.sleep(POLL_SECONDS)

    def _check_retained(self, head: Head) -> None:
        if self._position < head.pruned_position:
            raise FeedNotRetainedError(
                f"the feed after position {self._position} was pruned, and now starts after "
                f"{head.pruned_position}; read the current state and subscribe from there"
            )
