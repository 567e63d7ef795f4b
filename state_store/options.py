"""The settings of a handle."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from typing_extensions import TypedDict

from state_store.errors import ConfigurationError, show
from state_store.limits import MAX_HEIGHT
from state_store.storage import BatchBounds as BatchBounds
from state_store.storage import Storage

Retention: TypeAlias = int | Literal["revert-only"] | None

_NAMESPACE = re.compile(r"[a-z0-9]+(_[a-z0-9]+)*")


class Settings(TypedDict, total=False):
    """The keyword arguments of `connect`; `Options` explains them."""

    retention: Retention
    finality_depth: int | None
    start_block: int | None
    namespace: str | None
    read_only: bool
    batch: BatchBounds | None
    timeout: float
    auth_token: str | None
    client: Any
    wrap: Callable[[Storage], Storage] | None


@dataclass(frozen=True, kw_only=True)
class Options:
    #: None keeps everything, N answers for the last N heights, "revert-only" for the tip alone.
    retention: Retention = None
    #: The deepest reorganisation that the chain can have.
    finality_depth: int | None = None
    #: The first height of the tables that name none themselves.
    start_block: int | None = None
    #: Keeps this store apart from others in the same database.
    namespace: str | None = None
    read_only: bool = False
    #: The backend's own bounds if None.
    batch: BatchBounds | None = None
    #: Seconds to wait for a lock or a reply.
    timeout: float = 60.0
    #: For libSQL, in place of `?authToken=` in the URL.
    auth_token: str | None = field(default=None, repr=False)
    #: A `libsql-client` client of the caller's own, used in place of the URL's address.
    client: Any = field(default=None, repr=False)
    #: Passes the backend through a function first, to observe it or to inject faults.
    wrap: Callable[[Storage], Storage] | None = None

    def __post_init__(self) -> None:
        _check_height("finality_depth", self.finality_depth)
        _check_height("start_block", self.start_block)
        if self.retention not in (None, "revert-only"):
            _check_height('retention, unless it is "revert-only",', self.retention)
            if self.finality_depth is None or self.finality_depth > int(self.retention):
                raise ConfigurationError(
                    f"retention={self.retention} needs a finality_depth of at most "
                    f"{self.retention}, not finality_depth={self.finality_depth}: "
                    "a deeper reorganisation could not be undone"
                )
        name = self.namespace
        if name is not None and not (
            isinstance(name, str) and len(name) <= 63 and _NAMESPACE.fullmatch(name)
        ):
            raise ConfigurationError(
                f"namespace {show(name)} must be at most 63 lower-case letters and digits, "
                "with single underscores between them"
            )
        if not isinstance(self.timeout, int | float) or not 0 < self.timeout < 1e6:
            raise ConfigurationError(f"timeout must be seconds above 0, not {show(self.timeout)}")

    @property
    def readable_depth(self) -> int | None:
        """How far below the tip reads may go, or None for all the way."""
        return 0 if self.retention == "revert-only" else self.retention

    @property
    def kept_depth(self) -> int | None:
        """How far below the tip `prune` keeps versions, or None for all the way."""
        return self.finality_depth if self.retention == "revert-only" else self.retention


#: What a backend registers for its URLs' scheme.
OpenStorage: TypeAlias = Callable[[str, Options], Storage]


def _check_height(name: str, value: Any) -> None:
    if value is not None and not (type(value) is int and 0 <= value <= MAX_HEIGHT):
        raise ConfigurationError(f"{name} must be a whole number from 0, not {show(value)}")
