"""How a function becomes a case, and the variants that it runs under."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from inspect import signature
from typing import Any

from state_store_conformance.probe import StorageProbe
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


@dataclass(frozen=True)
class _Cases:
    """Registers cases, each to run under these APIs (True is async) and retention modes."""

    apis: tuple[bool, ...]
    modes: tuple[RetentionMode, ...]

    def __call__(self, *tables: type[Any], **options: Any) -> Callable[[Callable[..., None]], Case]:
        """Return the decorator of a case, whose parameters are filled by name, as fixtures are.

        `store` is a handle opened with `tables` and `options`, `probe` is a probe on that handle,
        and `stores` opens more handles.
        """

        def register(function: Callable[..., None]) -> Case:
            @wraps(function)
            def run(stores: Stores) -> None:
                wanted, probe = signature(function).parameters, StorageProbe()
                given: dict[str, object] = {"stores": stores, "probe": probe}
                if tables:
                    probed = {"wrap": probe.attach} if "probe" in wanted else {}
                    given["store"] = stores.open(*tables, **options, **probed)
                function(*(given[name] for name in wanted))

            REGISTERED.extend(Variant(run, api, mode) for api in self.apis for mode in self.modes)
            return run

        return register


case = _Cases((False, True), (KEEP_ALL, WINDOW, REVERT_ONLY))
#: For cases that need old blocks, choose their own retention, or never leave the tip.
case_keeping_all = _Cases((False, True), (KEEP_ALL,))
#: For slow cases.
heavy_case = _Cases((False,), (KEEP_ALL,))
