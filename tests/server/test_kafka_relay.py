"""The Kafka relay of a real server, against librdkafka's test broker."""

import json
import shutil
from pathlib import Path

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from state_store import Block, Cursor, connect
from state_store_server.proto import blockdb_pb2 as pb
from tests.support.server_requests import (
    TABLES,
    Score,
    block,
    eventually,
    migrated,
    outcome,
    points,
    scores,
)
from tests.support.servers.grpc import Served
from tests.support.servers.kafka import Broker

CURSOR = "kafka:state-store"


@pytest.fixture
def broker():
    with Broker("state-store") as broker:
        yield broker


def saved(server):
    return server.reads.GetCursor(pb.GetCursorRequest(key=CURSOR)).value


def relaying(server):
    request = health_pb2.HealthCheckRequest(service="kafka")
    answer = health_pb2_grpc.HealthStub(server.channel).Check(request)
    return answer.status == answer.SERVING


def positions(messages):
    return [int(json.loads(message.value())["position"]) for message in messages]


def test_the_feed_is_relayed_in_order_through_a_revert_an_outage_and_a_crash(broker, path):
    with Served(migrated(path), "--kafka", broker.address) as server:
        for n in range(3):
            server.writes.ApplyBlock(block(n, scores(ann=n)))
        eventually(lambda: saved(server) == "3")
        with broker.frozen():
            server.writes.RevertTo(pb.RevertToRequest(at={"height": 0}))
            for n in range(1, 5):
                server.writes.ApplyBlock(block(n, scores(ann=n)))
            eventually(lambda: not relaying(server))
            assert (points(server, "ann"), saved(server)) == (4, "3")
            server.kill()
        server.start()
        server.writes.ApplyBlock(block(5))
        messages = broker.messages(until=9)
        server.terminate()
        assert server.status() == 0
    # What was on its way at the crash may come twice; what had been saved does not.
    sent = positions(messages)
    assert list(dict.fromkeys(sent)) == list(range(1, 10))
    assert min(sent[3:]) == 4
    assert [json.loads(messages[n].value()) for n in (0, 3)] == [
        {"position": "1", "committed": {"first": "0", "last": "0", "tableIds": ["score"]}},
        {"position": "4", "reverted": {"to": "0"}},
    ]
    with connect(path) as store:
        assert store.read_cursor(CURSOR) == "9"


def test_the_relay_catches_up_after_an_outage_and_sigterm_does_not_wait_for_one(broker, path):
    with Served(migrated(path), "--kafka", broker.address) as server:
        with broker.frozen():
            for n in range(3):
                server.writes.ApplyBlock(block(n))
            eventually(lambda: not relaying(server))
        assert positions(broker.messages(until=3)) == [1, 2, 3]
        eventually(lambda: saved(server) == "3" and relaying(server))
        with broker.frozen():
            server.writes.ApplyBlock(block(3))
            server.terminate()
            assert server.status() == 0
    with connect(path) as store:
        assert store.read_cursor(CURSOR) == "3"


def test_a_relay_that_prune_has_overtaken_skips_nothing_until_its_cursor_is_cleared(broker, path):
    with connect(migrated(path), TABLES, retention=1, finality_depth=1) as store:
        for n in range(10):
            store.apply_block(Block(n), [Score(player="ann", points=n)])
        store.write_cursor(Cursor(CURSOR, "1", height=0))
        store.prune()
        with Served(path, "--kafka", broker.address) as server:
            eventually(lambda: not relaying(server))
            assert f"clear the cursor {CURSOR}" in server.log.read_text()
            pruned = outcome(server.feed.Subscribe, pb.SubscribeRequest(after=1))
            assert pruned == ("OUT_OF_RANGE", "FeedNotRetainedError")
            store.clear_cursor(CURSOR)
            sent = positions(broker.messages(until=10))
            assert sent[0] > 2 and sent == list(range(sent[0], 11))


def test_a_setting_that_librdkafka_does_not_know_stops_the_start(broker, path, tmp_path):
    (settings := tmp_path / "kafka.conf").write_text("# a comment\nlinger.ms = 1\nlingre.ms=1\n")
    options = "--kafka", broker.address, "--kafka-config", settings
    refused = pytest.raises(pytest.fail.Exception, match=r'Kafka refuses a setting: .*"lingre\.ms"')
    with refused, Served(migrated(path), *options):
        pass


def test_a_store_of_format_1_is_served_and_relayed_as_it_is_until_someone_upgrades_it(broker, path):
    shutil.copyfile(Path(__file__).parents[1] / "formats" / "1.db", path)
    with connect(path) as store, Served(path, "--kafka", broker.address) as server:
        newest = server.reads.GetStore(pb.GetStoreRequest()).position
        assert positions(broker.messages(until=newest))[-1] == newest
        server.terminate()
        assert (server.status(), store.summary().format) == (0, 1)
        server.start()
        store.migrate()
        eventually(lambda: saved(server) == str(newest))
