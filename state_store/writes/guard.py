"""The writes that did not happen, and that later blocks must not pass over.

A block above a failed one would record it as empty, and a block after a failed revert would build
on a dead branch. A write is held against these when it is given, whenever it is committed.
"""

from __future__ import annotations

import threading

from state_store.bookkeeping import spans
from state_store.bookkeeping.head import Tail
from state_store.errors import BlockOrderError
from state_store.limits import MAX_HEIGHT

#: A caller that ignores this many refusals in a row is not going to give each block again.
_REMEMBERED = 1000


class Failures:
    def __init__(self) -> None:
        self._heights: spans.Spans = ()
        self._lock = threading.RLock()
        self.revert_failed = False

    def __bool__(self) -> bool:
        return self.revert_failed or bool(self._heights)

    def clear(self) -> None:
        with self._lock:
            self._heights, self.revert_failed = (), False

    def add(self, first: int, last: int | None = None) -> None:
        with self._lock:
            added = spans.add(self._heights, first, first if last is None else last)
            self._heights = added[:_REMEMBERED]

    def forget_up_to(self, tip: int) -> None:
        if self._heights:
            with self._lock:
                self._heights = spans.within(self._heights, tip + 1, MAX_HEIGHT)

    def check_revert(self, height: int) -> None:
        if self.revert_failed:
            raise BlockOrderError(
                f"block {height} follows a revert that did not happen; revert again, to the tip "
                "if nothing needs undoing"
            )

    def check(self, tail: Tail, height: int) -> None:
        """Refuse a block if one between the tip and it has failed."""
        if self:
            self.check_revert(height)
            if skipped := spans.within(self._heights, tail.height + 1, height - 1):
                first, last = skipped[0]
                which = f"block {first}" if first == last else f"blocks {first} to {last}"
                raise BlockOrderError(
                    f"block {height} is above {which}, which this handle failed to apply; give "
                    "that write again first, or revert"
                )
