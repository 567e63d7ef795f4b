"""Whether a handle may be used at this moment."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import TypeVar

from state_store.errors import BackendError, ClosedError

T = TypeVar("T")

#: How many forks lie between this process and the one that imported this module.
_forks = 0


class Lifetime:
    def __init__(self) -> None:
        self._forks = _forks
        self._closed = False
        self._committing_thread: int | None = None

    @property
    def inherited(self) -> bool:
        """Whether this is a forked child's copy, which would share its parent's connections."""
        return self._forks != _forks

    @property
    def closed(self) -> bool:
        return self._closed or self.inherited

    def end(self) -> None:
        self._closed = True

    def check_open(self) -> None:
        if self._forks != _forks:
            raise ClosedError("this handle belongs to the parent process; connect after the fork")
        if self._closed:
            raise ClosedError("this handle is closed; connect again")
        if self._committing_thread == threading.get_ident():
            raise BackendError(
                "a signal handler called the store in the middle of a commit; set a flag instead",
                retryable=True,
            )

    def committing(self, commit: Callable[[T], bool], changes: T) -> bool:
        """Make a commit, and refuse any call that a signal handler makes in the middle of it."""
        try:
            self._committing_thread = threading.get_ident()
            return commit(changes)
        finally:
            self._committing_thread = None


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_count_fork)
