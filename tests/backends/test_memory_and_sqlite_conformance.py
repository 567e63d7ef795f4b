"""The conformance suite on the backends that need no server."""

from pathlib import Path
from uuid import uuid4

import pytest

from state_store_conformance import Backend, ConformanceSuite

pytestmark = pytest.mark.every_variant


class TestMemory(ConformanceSuite):
    @pytest.fixture
    def backend(self) -> Backend:
        return Backend(f"memory://{uuid4().hex}")


class TestSQLite(ConformanceSuite):
    @pytest.fixture
    def backend(self, tmp_path: Path) -> Backend:
        return Backend(f"sqlite:///{tmp_path}/state.db")
