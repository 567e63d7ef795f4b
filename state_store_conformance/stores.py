"""The argument of every case, which opens handles on one fresh store."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Self

from state_store import Store, connect
from state_store_conformance.async_adapter import Loop, connect_adapted


@dataclass(frozen=True)
class Backend:
    """Where a fresh store lives.

    Connecting twice with `url` and `options` must reach the same store. On a shared server,
    give each test its own `namespace` option. `examples` is the number of random histories that
    the state machine tries per API and retention mode.
    """

    url: str
    options: Mapping[str, Any] = field(default_factory=dict)
    examples: int = 6

    @property
    def portable_options(self) -> dict[str, Any]:
        """The options that can be sent to another process."""
        return {name: value for name, value in self.options.items() if name != "wrap"}


@dataclass(frozen=True)
class RetentionMode:
    """A retention mode, as options to `connect`."""

    name: str
    retention: int | str | None
    finality_depth: int | None


KEEP_ALL = RetentionMode("keep_all", None, None)
WINDOW = RetentionMode("window", 8, 4)
REVERT_ONLY = RetentionMode("revert_only", "revert-only", 4)


class Stores:
    """Opens handles for one case and closes them when it ends.

    Under the async API the handles are `AsyncStore`s behind a blocking adapter.
    """

    def __init__(self, backend: Backend, mode: RetentionMode, *, asynchronous: bool) -> None:
        self.backend = backend
        self.mode = mode
        self.asynchronous = asynchronous
        self._exits = ExitStack()
        self._loop = self._exits.enter_context(Loop()) if asynchronous else None
        self._handles: dict[int, ExitStack] = {}
        self._neighbours = count(1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._exits.close()

    def connect(self, tables: Sequence[type[Any]] | None = None, **options: Any) -> Store:
        """Return a new handle without migrating. `options` override the mode's."""
        settings: dict[str, Any] = {
            **self.backend.options,
            "retention": self.mode.retention,
            "finality_depth": self.mode.finality_depth,
            **options,
        }
        inner, outer = self.backend.options.get("wrap"), options.get("wrap")
        if inner and outer:
            settings["wrap"] = lambda storage: outer(inner(storage))
        handle = self._exits.enter_context(ExitStack())
        store: Store = handle.enter_context(
            connect(self.backend.url, tables, **settings)
            if self._loop is None
            else connect_adapted(self._loop, self.backend.url, tables, settings)
        )
        self._handles[id(store)] = handle
        return store

    def open(self, *tables: type[Any], **options: Any) -> Store:
        """Return a new handle on the store, migrated to hold `tables`."""
        store = self.connect(tables, **options)
        store.migrate()
        return store

    def close(self, store: Store) -> None:
        """Close a handle before the case ends."""
        self._handles.pop(id(store)).close()

    def reopen(self, store: Store, *tables: type[Any], **options: Any) -> Store:
        """Close `store` and return a new handle, as a restart would."""
        self.close(store)
        return self.open(*tables, **options)

    def neighbour(self) -> "Stores":
        """Return the same for another fresh store in this database, which is dropped at the end."""
        prefix = self.backend.options.get("namespace") or "conformance"
        options = {**self.backend.options, "namespace": f"{prefix}_{next(self._neighbours)}"}
        backend = replace(self.backend, options=options)
        other = self._exits.enter_context(
            Stores(backend, self.mode, asynchronous=self.asynchronous)
        )
        other._exits.callback(_drop, backend)
        return other


def _drop(backend: Backend) -> None:
    with connect(backend.url, **backend.options) as store:
        store.drop()
