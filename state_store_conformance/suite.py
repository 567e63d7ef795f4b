"""The pytest entry point."""

import importlib
import pkgutil

import pytest

from state_store_conformance import cases
from state_store_conformance.stores import Backend
from state_store_conformance.variants import REGISTERED, Variant


def variants() -> list[Variant]:
    """Return every case, once for each API and retention mode that it runs under."""
    for module in pkgutil.iter_modules(cases.__path__):
        importlib.import_module(f"{cases.__name__}.{module.name}")
    return sorted(REGISTERED, key=lambda variant: variant.topic)


class ConformanceSuite:
    """Subclass this under a name that pytest collects, and define a `backend` fixture.

    The fixture returns a `Backend` that points at a store that does not exist yet.
    """

    @pytest.mark.parametrize("variant", variants(), ids=str)
    def test(self, variant: Variant, backend: Backend) -> None:
        variant.run(backend)
