"""Idle connections, and a server whose database goes away."""

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from state_store_server.proto import blockdb_pb2 as pb
from state_store_server.proto import blockdb_pb2_grpc as stubs
from tests.support.server_requests import block, eventually, migrated, points, refusal, scores
from tests.support.servers import HOST
from tests.support.servers.grpc import Served
from tests.support.servers.postgres import Postgres
from tests.support.servers.proxy import Proxy


def healthy(server):
    """Whether the server as a whole is serving, and whether its writes are."""
    check = health_pb2_grpc.HealthStub(server.channel).Check
    names = "", "blockdb.v1.WriteService"
    answers = [check(health_pb2.HealthCheckRequest(service=name)) for name in names]
    return [answer.status == answer.SERVING for answer in answers]


def test_an_idle_subscriber_that_sends_keepalive_pings_stays(path):
    options = [
        ("grpc.keepalive_time_ms", 1000),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.enable_http_proxy", 0),
    ]
    with (
        Served(migrated(path)) as server,
        Proxy(server.port) as proxy,
        grpc.insecure_channel(f"{HOST}:{proxy.port}", options) as channel,
    ):
        events = stubs.SubscribeServiceStub(channel).Subscribe(pb.SubscribeRequest())
        events.initial_metadata()
        before = proxy.requests  # by default, gRPC hangs up at the fourth ping
        eventually(lambda: proxy.requests > before + 6 or events.done())
        server.writes.ApplyBlock(block(1))
        assert next(events).committed.last == 1


def test_health_follows_the_database_and_a_stop_does_not_wait_for_it():
    with Postgres() as database, Served(migrated(database.url)) as server:
        assert healthy(server) == [True, True]
        database.stop()
        eventually(lambda: healthy(server) == [False, False])
        database.start()
        eventually(lambda: healthy(server) == [True, True])
        server.writes.ApplyBlock(block(1, scores(ann=1)))
        assert points(server, "ann") == 1
        logged = [line.partition("WARNING ")[2] for line in server.log.read_text().splitlines()[1:]]
        assert logged == ["the database does not answer", "the database answers again"]

        events = server.feed.Subscribe(pb.SubscribeRequest())
        events.initial_metadata()
        database.stop()
        server.terminate()
        assert server.status() == 0
        assert "Stopped without the database" in server.log.read_text()
        assert refusal(lambda: events).code() is grpc.StatusCode.UNAVAILABLE


def test_a_stop_that_leaves_writes_to_a_silent_database_says_so(postgres):
    with Proxy(postgres.port) as proxy:
        migrated(postgres.url, namespace="silent")
        with Served(postgres.url_at(proxy.port), "--namespace", "silent") as server:
            proxy.at_random(1, seed=0, faults=["stall_request"])
            server.writes.ApplyBlock(block(1, wait=False))
            server.terminate()
            assert server.status() == 1
            assert "queued writes may be lost" in server.log.read_text()
