"""Release 0.1.0, taken from git history, for programs that run in a process of their own."""

import io
import json
import os
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from pathlib import Path

import pytest

COMMIT = "15170a3"


class Release:
    def __init__(self, folder):
        root = Path(__file__).parents[2]
        done = subprocess.run(["git", "archive", COMMIT], cwd=root, capture_output=True)
        if done.returncode:
            stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            stop(f"this checkout has no commit {COMMIT}")
        with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
            archive.extractall(folder, filter="data")
        # Without this, an editable install of today's `tests` package would hide the release's.
        (folder / "tests" / "__init__.py").touch()
        self._folder = folder

    @contextmanager
    def python(self):
        """Yields a function that runs statements there, and gives the value that they name `it`.

        If they raise, it gives the name of the error instead.
        """
        with subprocess.Popen(
            [sys.executable, "-c", _LOOP],
            cwd=self._folder,
            env={**os.environ, "PYTHONPATH": str(self._folder)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:

            def run(statements):
                print(json.dumps(statements), file=process.stdin, flush=True)
                return json.loads(process.stdout.readline())

            assert run("from state_store.layout import FORMAT_VERSION as it") == 1
            yield run


_LOOP = """
import json, sys
from state_store import *
from tests.sample_store import *

for line in sys.stdin:
    it = None
    try:
        exec(json.loads(line))
    except StateStoreError as error:
        it = type(error).__name__
    print(json.dumps(it), flush=True)
"""
