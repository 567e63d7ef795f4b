"""The guard: what a handle remembers in order to refuse a block that would leave a wrong chain.

- **Failed writes.** A block above a failed one would record it as empty, and a block after a
  failed revert would build on a dead branch. These are checked when a write is given.
- **The fence.** Only the handle that last moved the tip, or one that has connected since, may move
  it. This is checked in each commit.
- **Dead branches.** Blocks that were fetched before a revert may not be on the chain any more. This
  too is checked in each commit.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable

from state_store.bookkeeping import log, spans
from state_store.bookkeeping.head import ChainEnd, Head
from state_store.bookkeeping.reader import Reader
from state_store.errors import BlockOrderError, ForkError, WriterConflictError
from state_store.limits import MAX_HEIGHT
from state_store.writes.operations import Append, Fetched, Operation, Replace, Undo

#: A caller that ignores this many separate refusals is not going to give each block again.
_REMEMBERED = 1000


class Guard:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._lock = threading.RLock()
        self.start_afresh()

    def start_afresh(self) -> None:
        """Accept the store as the handle now sees it, as a new handle does."""
        head = self._reader.head
        with self._lock:
            self._failed: spans.Spans = ()
            self._revert_failed = False
            self._accepted_tip_writer = head.tip_writer if head else ("", 0)
            #: The log position up to which the caller has had the chance to hear of reverts.
            self._position = head.position if head else 0

    def note_failed(self, operations: Iterable[Operation]) -> None:
        for operation in operations:
            if isinstance(operation, Append):
                self.note_failed_heights(operation.block.block.number)
            elif isinstance(operation, Replace):
                self.note_failed_heights(operation.first, operation.last)
            elif isinstance(operation, Undo):
                self.note_failed_revert()

    def note_failed_heights(self, first: int, last: int | None = None) -> None:
        with self._lock:
            failed = spans.add(self._failed, first, first if last is None else last)
            self._failed = failed[:_REMEMBERED]

    def note_failed_revert(self) -> None:
        with self._lock:
            self._revert_failed = True

    def note_revert(self) -> None:
        """A revert starts a new branch, on which nothing has failed."""
        with self._lock:
            self._failed, self._revert_failed = (), False

    def check_range(self, first: int) -> None:
        """A range may pass over failed blocks, since coverage shows the gap that it leaves."""
        if self._revert_failed:
            raise BlockOrderError(
                f"block {first} follows a revert that did not happen; revert again, to the tip "
                "if nothing needs undoing"
            )

    def admit_block(self, chain: ChainEnd, height: int) -> None:
        """Refuse a block above one that has failed, and forget failures that the tip has passed."""
        if self._revert_failed:
            self.check_range(height)
        if not self._failed:
            return
        with self._lock:
            self._failed = failed = spans.within(self._failed, chain.height + 1, MAX_HEIGHT)
        if skipped := spans.within(failed, chain.height + 1, height - 1):
            first, last = skipped[0]
            which = f"block {first}" if first == last else f"blocks {first} to {last}"
            raise BlockOrderError(
                f"block {height} is above {which}, which this handle failed to apply; give that "
                "write again first, or revert"
            )

    def check_fence(self, head: Head) -> None:
        writer = head.tip_writer
        if writer[0] != self._reader.handle_id and writer != self._accepted_tip_writer:
            raise WriterConflictError(
                f"another handle has moved the tip, now {head.tip}, since this one connected or "
                "last moved it; stop that writer, or connect again to take over"
            )

    def fetched(self, own: int = MAX_HEIGHT) -> Fetched:
        """Where in the log the reverts begin that the caller of a new range cannot know about.

        `own` is that position for this handle's reverts. By default the caller knows them all.
        """
        return Fetched(self._position, own)

    def note_range_tried(self, head: Head) -> None:
        """The caller of a range hears of each revert once, and is trusted to fetch again."""
        with self._lock:
            self._position = max(self._position, head.position)

    def check_branch(self, fetched: Fetched, head: Head, last: int) -> None:
        """Refuse blocks up to `last` if the store was reverted below it after they were fetched."""
        for own, position in enumerate(fetched):
            for entry in log.undoing(self._reader, position, head):
                counts = (entry.writer == self._reader.handle_id) == own
                if counts and entry.kind == "revert" and entry.first <= last:
                    raise ForkError(
                        f"the store was reverted below block {last}, so the blocks up to it may "
                        "be from a dead branch; fetch them again and retry"
                    )

    def check_unchanged(
        self, base: Head, head: Head, read: Iterable[str], first: int, *, at_tip: bool
    ) -> None:
        """Refuse a stream's blocks from `first` on if what they were built on has changed."""
        for name in read:
            if head.rewritten.get(name) != base.rewritten.get(name):
                raise WriterConflictError(
                    f"{name} was rewritten after a handler read it; process from block {first} "
                    "again"
                )
        if at_tip and head.tip_writer != base.tip_writer:
            raise WriterConflictError(
                f"the tip moved to {head.tip} while the blocks from {first} were being prepared; "
                "process from the tip again"
            )
