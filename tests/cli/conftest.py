import json
import re
import sys

import pytest

from state_store.cli import app


class Shell:
    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *args, status=0):
        ended = app.run(list(map(str, args)))
        out, self.err = self._capsys.readouterr()
        assert ended == status, self.err
        return out

    def json(self, *args):
        return json.loads(self(*args, "--json"))

    def error(self, *args, status=1):
        assert self(*args, status=status) == ""
        assert re.fullmatch(r"error: (?!unexpected).+\n", self.err)
        return self.err


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return Shell(capsys)
