"""The cases that every state-store backend passes.

A backend subclasses `ConformanceSuite` in a test module and says where a fresh store lives::

    class TestMyBackend(ConformanceSuite):
        @pytest.fixture
        def backend(self, tmp_path):
            return Backend(f"mine:///{tmp_path}/store")

Each case becomes one pytest item per API (blocking, async) and retention mode.
"""

import pytest

# Before the imports: pytest explains a failed `assert` only in modules that it rewrote.
pytest.register_assert_rewrite(
    "state_store_conformance.cases",
    "state_store_conformance.checks",
    "state_store_conformance.state_machines",
)

from state_store_conformance.stores import Backend  # noqa: E402
from state_store_conformance.suite import ConformanceSuite, variants  # noqa: E402
from state_store_conformance.variants import Variant  # noqa: E402

__all__ = ["Backend", "ConformanceSuite", "Variant", "variants"]
