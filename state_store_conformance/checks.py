"""Assertions that cases share. Those about the past allow for the handle's retention."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import pytest

from state_store import (
    BlockNotRetainedError,
    Committed,
    FeedNotRetainedError,
    Reverted,
    StaleCursorError,
    StateStoreError,
    Store,
)
from state_store_conformance.tables import Account, Counter

E = TypeVar("E", bound=StateStoreError)


def retains(store: Store, height: int) -> bool:
    """Say whether the declared capabilities promise an answer at `height`."""
    tip, capabilities = store.tip(), store.capabilities
    assert tip is not None
    if not capabilities.as_of:
        return height >= tip
    return not isinstance(capabilities.retention, int) or height >= tip - capabilities.retention


def amount_of(row: Account | Counter | None) -> int | None:
    return None if row is None else row.amount


def current(store: Store, name: str = "k") -> int | None:
    return amount_of(store.get_current(Account, name))


def amounts(rows: Iterable[Account | Counter]) -> list[tuple[str, int]]:
    return [(row.name, row.amount) for row in rows]


def versions(store: Store, name: str = "k", *bounds: int) -> list[tuple[int, int, int | None]]:
    """Return an account's history as (amount, lower, upper)."""
    return [(v.row.amount, v.lower, v.upper) for v in store.history(Account, name, *bounds)]


def heights(store: Store) -> list[int]:
    """Return the recorded heights, oldest first."""
    return [block.number for block in store.recent_blocks(1000)][::-1]


def feed(store: Store, after: int = 0) -> list[Committed | Reverted]:
    return list(store.subscribe(after=after, timeout=0))


def assert_timeline(store: Store, expected: Mapping[int, int | None], name: str = "k") -> None:
    """Check the account's amount at each height, and the refusal of any outside the window."""
    for height, amount in expected.items():
        if retains(store, height):
            assert amount_of(store.get_as_of(Account, name, height)) == amount, f"at {height}"
        else:
            with pytest.raises(BlockNotRetainedError):
                store.get_as_of(Account, name, height)


def assert_reads_refused(store: Store, at: Any, error: type[StateStoreError]) -> None:
    """Check that every kind of read of accounts at `at` raises `error`."""
    reads: dict[str, Any] = {
        "get_as_of": lambda: store.get_as_of(Account, "k", at),
        "get_as_of an absent key": lambda: store.get_as_of(Account, "never written", at),
        "get_many": lambda: store.get_many(Account, ["k"], at),
        "get_many_as_of": lambda: store.get_many_as_of(Account, [("k", at)]),
        "find": lambda: store.find(Account, at=at),
        "find nothing": lambda: store.find(Account, {"name__in": []}, at=at),
        "view.find": lambda: store.at(at).find(Account, {"name": "k"}),
        "list_as_of": lambda: store.list_as_of(Account, at),
        "scan": lambda: list(store.scan(Account, at)),
        "diff": lambda: list(store.diff(Account, at, at)),
        "view.get": lambda: store.at(at).get(Account, "k"),
        "view.count": lambda: store.at(at).count(Account),
        "view.sum": lambda: store.at(at).sum(Account, "amount"),
    }
    for name, read in reads.items():
        try:
            answer = read()
        except error:
            continue
        pytest.fail(f"{name} at {at!r} answered {answer!r} instead of raising {error.__name__}")


def observe(store: Store) -> dict[str, object]:
    """Return what a reader can see of the accounts, the `sync` cursor, the chain and the feed."""
    seen: dict[str, object] = {
        "tip": store.tip(),
        "rows": store.list_current(Account, limit=1000).rows,
        "blocks": store.recent_blocks(1000),
        "coverage": store.coverage(Account),
    }
    try:
        seen["cursor"] = store.read_cursor("sync")
    except StaleCursorError as stale:
        seen["stale cursor"] = stale.value
    try:
        seen["feed"] = feed(store)
    except FeedNotRetainedError:
        seen["feed"] = "pruned"
    return seen


@contextmanager
def refused(store: Store, error: type[E]) -> Iterator[pytest.ExceptionInfo[E]]:
    """Check that the body raises `error` and changes nothing."""
    before = observe(store)
    with pytest.raises(error) as caught:
        yield caught
    assert observe(store) == before


def covered(store: Store, table: Any = Account) -> tuple[object, object, int | None]:
    """Return a table's coverage as (ranges, gaps, consensus height)."""
    coverage = store.coverage(table)
    return coverage.ranges, coverage.gaps, coverage.consensus_height
