"""libSQL behind a bad network, and with a server that dies."""

from contextlib import ExitStack

import pytest

from tests.support import network_faults
from tests.support.servers import HOST
from tests.support.servers.proxy import FAULTS, Proxy
from tests.support.servers.turso import Front, Turso

TIMEOUT = 0.5


@pytest.fixture(params=["http", "ws"])
def route(request):
    """A URL, and the proxy that it leads through."""
    with Turso() as turso, Front(turso) as server, ExitStack() as exits:
        if request.param == "ws":
            pytest.importorskip("libsql_client")
            from tests.support.servers.hrana import Hrana

            server = exits.enter_context(Hrana(server))
        with Proxy(server.port) as proxy:
            yield f"libsql+{request.param}://{HOST}:{proxy.port}", proxy


# A WebSocket masks its bytes, so the proxy cannot pick a commit out of them.
@pytest.mark.parametrize("route", ["http"], indirect=True)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_commit_survives(route, fault):
    network_faults.survive_one_fault(*route, fault, timeout=TIMEOUT)


def test_a_bad_network_loses_no_block_and_repeats_none(route):
    network_faults.survive_a_bad_network(*route, timeout=TIMEOUT)


def test_nor_does_a_server_that_is_killed_and_restarted():
    with Turso() as turso:
        network_faults.survive_crashes(turso.url, lambda: (turso.kill(), turso.start()), timeout=5)
