"""Waiting between attempts, for the core and for backends."""

from __future__ import annotations

import random
import time


class Backoff:
    """Pauses that double from `first` to `longest` seconds, for `timeout` seconds in all.

    Each pause is cut by a random share, so that rivals which failed together do not retry together.
    """

    def __init__(self, timeout: float, first: float = 0.002, longest: float = 0.1) -> None:
        self._deadline = time.monotonic() + timeout
        self._pause, self._longest = first, longest

    @property
    def remaining(self) -> float:
        return self._deadline - time.monotonic()

    def wait(self) -> bool:
        """Sleep before the next attempt, or return False if no time would be left for one."""
        pause = random.uniform(self._pause / 2, self._pause)
        if pause >= self.remaining:
            return False
        time.sleep(pause)
        self._pause = min(2 * self._pause, self._longest)
        return True
