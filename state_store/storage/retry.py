"""Waiting between attempts, for the core and for backends."""

from __future__ import annotations

import random
import time
from threading import Event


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

    def wait(self, stop: Event | None = None) -> bool:
        """Sleep before the next attempt. Return False if time is too short, or `stop` gets set."""
        pause = random.uniform(self._pause / 2, self._pause)
        if 2 * pause >= self.remaining:  # the attempt needs some time too
            return False
        self._pause = min(2 * self._pause, self._longest)
        if stop:
            return not stop.wait(pause)
        time.sleep(pause)
        return True
