"""The streams and queues that hold writes which a handle has taken and not yet committed."""

from __future__ import annotations

from contextlib import ExitStack, suppress
from contextvars import ContextVar
from typing import Protocol

from state_store.lifetime import Lifetime


class Buffer(Protocol):
    def flush(self) -> None:
        """Return once the writes that it has taken so far are done."""

    def close(self) -> None: ...


#: The streams whose source or handler is running in this thread or task.
_enclosing: ContextVar[tuple[Buffer, ...]] = ContextVar("enclosing streams", default=())


class Pending:
    def __init__(self, lifetime: Lifetime) -> None:
        self._lifetime = lifetime
        self.streams: list[Buffer] = []
        self._queues: list[Buffer] = []

    def enter_stream(self, stream: Buffer) -> None:
        """Note a stream, and that the calling thread or task runs within it."""
        _enclosing.set((*_enclosing.get(), stream))
        self.streams.append(stream)

    def add_queue(self, queue: Buffer) -> None:
        self._queues.append(queue)

    def remove(self, buffer: Buffer) -> None:
        _enclosing.set(tuple(it for it in _enclosing.get() if it is not buffer))
        for buffers in self.streams, self._queues:
            with suppress(ValueError):
                buffers.remove(buffer)

    def before_read(self) -> None:
        """Commit the finished blocks of the caller's own streams, so that it sees what it gave."""
        for stream in _enclosing.get():
            if stream in self.streams and not self._lifetime.inherited:
                stream.flush()

    def before_write(self) -> None:
        """Let the writes that were given earlier go first."""
        if self.streams:
            self.before_read()
        if self._queues and not self._lifetime.inherited:
            for queue in tuple(self._queues):
                queue.flush()

    def close(self) -> None:
        with ExitStack() as closing:
            for buffer in self.streams + self._queues:
                closing.callback(buffer.close)
