"""The backend that docs/backends.md prints works, and the names that the page gives exist."""

import os
import re
import subprocess
import sys
from pathlib import Path

import state_store_postgres.statements as postgres
import state_store_sqlite.libsql.statements as libsql
from state_store.sql.statements import Statements

PAGE = (Path(__file__).parents[2] / "docs/backends.md").read_text(encoding="utf-8")
SUITE = """
import pytest
from state_store_conformance import Backend, ConformanceSuite

class TestMine(ConformanceSuite):
    @pytest.fixture
    def backend(self, tmp_path):
        return Backend(f"mine://{tmp_path}/state.db", examples=1)
"""
#: A sample, because all the cases would take minutes.
CASES = "blocking and window and (reverts or retention or ranges or records)"


def test_the_printed_backend_passes_conformance_cases(tmp_path):
    (tmp_path / "my_backend.py").write_text(re.search(r"```python\n(.*?)```", PAGE, re.S)[1])
    (tmp_path / "test_mine.py").write_text(SUITE)
    installed = tmp_path / "mine-1.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(
        "[state_store.backends]\nmine = my_backend:open_storage\n"
    )
    paths = os.pathsep.join([str(tmp_path), *sys.path])
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-k", CASES],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_page_names_all_that_our_own_backends_override():
    classes = postgres.PostgresStatements, libsql.LibsqlStatements, libsql.RowidStatements
    overridden = {name for cls in classes for name in vars(cls).keys() & vars(Statements).keys()}
    named = set(re.findall(r"`(\w+)[`(]", PAGE))
    assert {name for name in overridden if not name.startswith("__")} <= named
    assert {name for name in named if name.startswith("build_")} <= vars(Statements).keys()
