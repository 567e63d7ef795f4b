"""The plumbing that the tests on real servers stand on."""

import socket
import sys
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.support.servers import HOST, Server, free_port, program


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip), ("true", pytest.fail)])
def test_a_missing_program_skips_a_test_but_fails_it_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises(outcome.Exception, match="no-such-server"):
        program("no-such-server")


def test_a_killed_server_restarts_with_its_files_and_leaves_nothing_behind():
    port = free_port()
    with Server([sys.executable, "-m", "http.server", "--bind", HOST, port], port) as server:
        (server.folder / "kept").write_bytes(b"yes")
        server.kill()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((HOST, port))
        server.start()
        with build_opener(ProxyHandler({})).open(f"http://{HOST}:{port}/kept") as reply:
            assert reply.read() == b"yes"
    assert not server.folder.exists()


def test_a_server_that_dies_on_starting_fails_the_test_with_its_output():
    server = Server([sys.executable, "-c", "raise SystemExit('no licence')"], free_port())
    with pytest.raises(pytest.fail.Exception, match="no licence"), server:
        pass
