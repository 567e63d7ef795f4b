"""How a function becomes a case, and the variants that it runs under."""

from collections.abc import Callable
from dataclasses import dataclass

from state_store_conformance.stores import (
    KEEP_ALL,
    REVERT_ONLY,
    WINDOW,
    Backend,
    RetentionMode,
    Stores,
)

Case = Callable[[Stores], None]


@dataclass(frozen=True)
class Variant:
    """One case under one API and one retention mode."""

    case: Case
    asynchronous: bool
    mode: RetentionMode

    @property
    def topic(self) -> str:
        return self.case.__module__.rpartition(".")[2]

    @property
    def sentence(self) -> str:
        return self.case.__name__

    def __str__(self) -> str:
        api = "async" if self.asynchronous else "blocking"
        return f"{self.topic}.{self.sentence}-{api}-{self.mode.name}"

    def run(self, backend: Backend) -> None:
        """Run the case on a fresh store; raises whatever the case raises."""
        with Stores(backend, self.mode, asynchronous=self.asynchronous) as stores:
            self.case(stores)


REGISTERED: list[Variant] = []


def case(function: Case) -> Case:
    """Register a case for both APIs under all three retention modes."""
    return _register(function, (False, True), (KEEP_ALL, WINDOW, REVERT_ONLY))


def case_keeping_all(function: Case) -> Case:
    """Register a case for both APIs, without retention.

    This suits cases that need old blocks, choose their own retention, or never leave the tip.
    """
    return _register(function, (False, True), (KEEP_ALL,))


def heavy_case(function: Case) -> Case:
    """Register a slow case for the blocking API alone, without retention."""
    return _register(function, (False,), (KEEP_ALL,))


def _register(function: Case, apis: tuple[bool, ...], modes: tuple[RetentionMode, ...]) -> Case:
    REGISTERED.extend(Variant(function, api, mode) for api in apis for mode in modes)
    return function
