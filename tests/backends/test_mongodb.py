"""MongoDB through a real router with two shards."""

import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import cycle, pairwise, product
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from uuid import uuid4

import pytest

pytest.importorskip("pymongo")

from bson import Binary
from pymongo.client_session import ClientSession
from pymongo.collection import Collection

from examples.erc20 import Balance
from state_store import (
    BackendError,
    BigInt,
    Block,
    CommitTooLargeError,
    ConfigurationError,
    Entity,
    Event,
    ForkError,
    Indexed,
    Key,
    NotMigratedError,
    SchemaMismatchError,
    Store,
    UInt256,
    connect,
    declare,
)
from state_store_conformance import Backend, ConformanceSuite
from state_store_mongodb.cluster import Cluster as Connected
from state_store_mongodb.documents import LEDGER, ROWS
from tests.support import network_faults, sample_store
from tests.support.hum import Hum
from tests.support.processes import apart
from tests.support.released import Release
from tests.support.servers import HOST, Server, mongodb
from tests.support.servers.mongodb import Cluster, client
from tests.support.servers.proxy import FAULTS, Fault, Proxy


class Count(Entity):
    name: Key[str]
    value: int


@pytest.fixture(scope="module")
def cluster() -> Iterator[Cluster]:
    with mongodb.cluster() as running:
        yield running


@pytest.fixture
def namespace() -> str:
    return uuid4().hex


@pytest.fixture
def store(cluster: Cluster, namespace: str) -> Iterator[Store]:
    with connect(cluster.url(), [Count], namespace=namespace) as store:
        store.migrate()
        yield store


@pytest.fixture
def proxy(cluster: Cluster) -> Iterator[Proxy]:
    with Proxy(cluster.router.port) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def second_router(cluster: Cluster) -> Iterator[Server]:
    with mongodb.mongos(cluster.config) as router:
        yield router


def through(*ports: int) -> str:
    """A URL whose requests go to any of these routers, however slowly one of them answers."""
    return f"mongodb://{','.join(f'{HOST}:{port}' for port in ports)}/test?localThresholdMS=60000"


def counts(value: int, keys: int = 20) -> list[Count]:
    return [Count(name=f"key {n}", value=value) for n in range(keys)]


def examined(cluster: Cluster, work: Callable[[], object]) -> int:
    """The index entries and documents that the shards look at for `work`."""

    def so_far() -> int:
        total = 0
        for shard in cluster.shards:
            with client(shard) as direct:
                metrics = direct.admin.command("serverStatus")["metrics"]["queryExecutor"]
                total += metrics["scanned"] + metrics["scannedObjects"]
        return total

    before = so_far()
    work()
    return so_far() - before


class TestMongoDB(ConformanceSuite):
    @pytest.fixture
    def backend(self, cluster: Cluster, namespace: str) -> Backend:
        return Backend(cluster.url(), {"namespace": namespace})


def test_hum_gives_the_issuers_sheet(cluster: Cluster, hum: Hum) -> None:
    hum.index(cluster.url("hum"))
    with connect(cluster.url("hum"), [Balance]) as store:
        hum.assert_matches_sheet(store)


def test_both_shards_hold_rows_and_a_keys_versions_stay_together(cluster: Cluster) -> None:
    with connect(cluster.url("spread"), [Count]) as store:
        store.migrate()
        store.apply_blocks((Block(height), counts(height, 200)) for height in (1, 2, 3))
    held = []
    for shard in cluster.shards:
        with client(shard) as direct:
            rows = direct["spread"][ROWS].find({"value": {"$exists": True}})
            held.append([row["name"] for row in rows])
    assert sum(map(len, held)) == 600
    assert min(map(len, held)) > 150
    assert not set(held[0]) & set(held[1])


def test_no_work_grows_with_a_keys_history(cluster: Cluster, namespace: str) -> None:
    keys, depth = [row.name for row in counts(0, 4)], 1000
    options: dict[str, Any] = {"retention": depth - 3, "finality_depth": 1}
    with connect(cluster.url(), [Count], namespace=namespace, **options) as store:
        store.migrate()
        blocks = (Block(height, f"0x{height:x}") for height in range(1, depth + 1))
        store.apply_blocks((block, counts(block.number, 4)) for block in blocks)
        middle = depth // 2

        def repeat_a_hash() -> None:
            with pytest.raises(ForkError, match=f"which block {middle} has too"):
                store.apply_block(Block(depth + 1, f"0x{middle:x}"))

        work: dict[str, Callable[[], object]] = {
            "get": lambda: store.get_as_of(Count, keys[0], middle),
            "get_many": lambda: store.get_many(Count, keys, middle),
            "page": lambda: store.list_as_of(Count, middle),
            "current page": lambda: store.list_current(Count),
            "repeated hash": repeat_a_hash,
            "block": lambda: store.apply_block(Block(depth + 1), counts(0, 4)),
            "rewrite": lambda: store.write_block(Block(middle, f"0x{middle:x}"), counts(0, 4)),
            "revert": lambda: store.revert_to(depth),
            "prune": lambda: store.prune(),
        }
        assert {
            name: n for name in work if not 0 < (n := examined(cluster, work[name])) < 250
        } == {}


def test_an_index_added_later_finds_the_rows_of_old_handles(
    cluster: Cluster, namespace: str
) -> None:
    plain: Any = declare("sale", id=["id"], fields={"id": int, "buyer": str}, kind=Event)

    class Sale(Event):
        id: Key[int]
        buyer: Indexed[str]

    with (
        connect(cluster.url(), [plain], namespace=namespace) as old,
        connect(cluster.url(), [Sale], namespace=namespace) as new,
    ):
        old.migrate()
        old.apply_block(Block(1), [plain(id=n, buyer=f"buyer {n % 3000}") for n in range(6000)])
        new.migrate()
        old.apply_block(Block(2), [plain(id=1, buyer="buyer 2999")])
        found: list[Any] = []
        work = examined(
            cluster, lambda: found.extend(new.events(Sale, where={"buyer": "buyer 2999"}))
        )
    assert [(block.number, sale.id) for block, sale in found] == [(1, 2999), (1, 5999), (2, 1)]
    assert work < 100


class Score(Entity):
    id: Key[int]
    points: Indexed[int]


def scores(first: int, last: int, table: Any = Score) -> Iterator[tuple[Block, list[Any]]]:
    """Five busy keys hold the largest values. With 2,000 others, only the index is worth using."""
    for height in range(first, last + 1):
        ids = range(2005 if height == 1 else 5)
        yield Block(height), [table(id=n, points=10_000 * height + n if n < 5 else n) for n in ids]


def top_scores(store: Store, at: int | None) -> list[int]:
    return [row.points for row in store.find(Score, order_by="-points", limit=7, at=at).rows]


def best_at(height: int) -> list[int]:
    return [*range(10_000 * height + 4, 10_000 * height - 1, -1), 2004, 2003]


def test_an_indexed_find_does_not_grow_with_history_or_the_page_number(
    cluster: Cluster, namespace: str
) -> None:
    def work(at: int | None, after: object = None) -> int:
        page = partial(store.find, Score, order_by="-points", limit=10, at=at, after=after)
        return examined(cluster, page)

    with connect(cluster.url(), [Score], namespace=namespace) as store:
        store.migrate()
        store.apply_blocks(scores(1, 100))
        short = {at: work(at) for at in (None, 3, 77)}
        store.apply_blocks(scores(101, 1000))
        for at, before in short.items():
            assert top_scores(store, at) == best_at(at or 1000)
            assert 0 < work(at) <= 1.5 * before < 1000
            late = store.find(Score, order_by="-points", limit=1900, at=at).next
            assert 0 < work(at, late) <= 1.5 * before


def test_events_by_id_do_not_grow_with_the_page_number(cluster: Cluster, namespace: str) -> None:
    tick: Any = declare("tick", id=["id"], fields={"id": int}, kind=Event)
    with connect(cluster.url(), [tick], namespace=namespace) as store:
        store.migrate()
        store.apply_blocks((Block(height), [tick(id=1), tick(id=2)]) for height in range(1, 301))
        page = partial(store.find, tick, order_by=["id", "_block"], limit=4)
        late = page(limit=298).next
        found = [(row.id, block.number) for block, row in page(after=late).rows]
        assert found == [(1, 299), (1, 300), (2, 1), (2, 2)]
        assert examined(cluster, partial(page, after=late)) < 60


@pytest.fixture
def requests(monkeypatch: pytest.MonkeyPatch) -> list[int]:
    """How many documents each of the reads' requests has brought."""
    sizes, fetch = [], Connected.fetch

    def counting(*args: Any) -> list[Any]:
        sizes.append(len(found := fetch(*args)))
        return found

    monkeypatch.setattr(Connected, "fetch", counting)
    return sizes


def test_many_values_and_many_heights_take_few_requests(
    cluster: Cluster, namespace: str, requests: list[int]
) -> None:
    with connect(cluster.url(), [Score], namespace=namespace) as store:
        store.migrate()
        store.apply_blocks(scores(1, 400))
        requests.clear()
        wanted = list(range(100, 300, 2))
        page = store.find(Score, {"points__in": wanted}, order_by="points", at=150)
        assert [row.points for row in page.rows] == wanted
        assert len(requests) < 40  # there are 100 values under each of 10 anchors

        store.get_many_as_of(Score, [(n, n) for n in range(5, 105)])  # tempts a plan by hash
        pairs = [(n % 5, 300 + n) for n in range(100)] + [(n, 9) for n in range(20)]
        found: list[Any] = []
        requests.clear()
        work = examined(cluster, lambda: found.extend(store.get_many_as_of(Score, pairs)))
        assert [row.points for row in found] == [10_000 * at + n if n < 5 else n for n, at in pairs]
        assert len(requests) <= 3
        assert work < 8 * len(pairs)


_VALUES: dict[str, tuple[Any, list[Any]]] = {
    "real": (float, [float("-inf"), -2.5, -1e-300, 0.0, 5e-324, 2.0, 1e300, float("inf")]),
    "flag": (bool, [False, True]),
    "data": (bytes, [b"", b"\0", b"\0\xff\xff", b"\1", b"\xff"]),
    "signed": (BigInt, [-(2**900), -(2**255), -300, -1, 0, 5, 300, 2**255, 2**900]),
    "unsigned": (UInt256, [0, 255, 256, 2**255]),
    "text": (str, ["", "$a", "A.b", "a", "a\0b", "a\n", "ss", "\xdf", "\uffff", "\U0001f600"]),
}


@pytest.mark.parametrize("indexed", [False, True])
def test_values_compare_and_sort_as_in_python_and_not_as_in_bson(
    cluster: Cluster, namespace: str, indexed: bool
) -> None:
    fields = {"id": int} | {name: kind | None for name, (kind, _) in _VALUES.items()}
    table: Any = declare("mixed", id=["id"], fields=fields, indexes=list(_VALUES) * indexed)
    columns = {name: cycle([None, *values]) for name, (_, values) in _VALUES.items()}
    rows = [table(id=n, **{name: next(it) for name, it in columns.items()}) for n in range(11)]
    with (
        connect(cluster.url(), [table], namespace=namespace) as store,
        connect("memory://", [table]) as model,
    ):
        for each in store, model:
            each.migrate()
            each.apply_block(Block(1), rows)
        for name, (kind, values) in _VALUES.items():
            lookups = ["ne", "gt", "lte"]
            lookups += ["contains", "startswith", "endswith", "icontains"] * (
                kind is str and not indexed
            )
            for lookup, value in product(lookups, values):
                for where in (test := {f"{name}__{lookup}": value}), {"not": test}:
                    found = [it.find(table, where, order_by=name).rows for it in (store, model)]
                    assert found[0] == found[1], where


def test_a_filter_that_no_index_serves_runs_in_the_server(
    store: Store, requests: list[int]
) -> None:
    store.apply_block(Block(1), [Count(name=f"key {n}", value=n) for n in range(500)])
    requests.clear()
    where = {"or": [{"value__gt": 498}, {"name__endswith": "y 7"}]}
    assert [row.value for row in store.find(Count, where).rows] == [499, 7]
    assert sum(requests) < 100


def _stop_in_the_second_step(pipe: Connection, url: str, namespace: str) -> None:
    commit, steps = ClientSession.commit_transaction, iter([True, False])

    def wait(session: ClientSession) -> None:
        if not next(steps):
            pipe.send("written")
            time.sleep(600)
        commit(session)

    ClientSession.commit_transaction = wait
    connect(url, [Score], namespace=namespace).migrate()


def test_an_index_whose_building_was_killed_is_built_again_over_what_changed_meanwhile(
    cluster: Cluster, namespace: str
) -> None:
    plain: Any = declare("score", id=["id"], fields={"id": int, "points": int})
    with connect(cluster.url(), [plain], namespace=namespace, timeout=30) as old:
        old.migrate()
        old.apply_blocks(scores(1, 120, plain))
        with apart(_stop_in_the_second_step, cluster.url(), namespace) as pipe:
            assert pipe.recv() == "written"
            assert "scan of the whole table" in old.explain(plain, order_by="-points")
        old.revert_to(100)
        old.apply_blocks(scores(101, 110, plain))
        with connect(cluster.url(), [Score], namespace=namespace) as new:
            new.migrate()
            old.apply_blocks(scores(111, 130, plain))
            old.revert_to(128)
            assert "index (points)" in new.explain(Score, order_by="-points")
            for at in 1, 64, 100, 110, 127, None:
                assert top_scores(new, at) == best_at(at or 128)


def test_large_rows_are_indexed_a_few_to_a_transaction(
    cluster: Cluster, namespace: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    fields = {"id": int, "rank": int, "data": bytes}
    plain: Any = declare("big", id=["id"], fields=fields)
    ranked: Any = declare("big", id=["id"], fields=fields, indexes=["rank"])
    with connect(cluster.url(), [plain], namespace=namespace) as old:
        old.migrate()
        old.apply_blocks((Block(n), [plain(id=n, rank=-n, data=bytes(2**20))]) for n in range(10))
    counted, update = [], Collection.update_many

    def counting(*args: Any, **keywords: Any) -> None:
        counted.append(update(*args, **keywords).modified_count)

    monkeypatch.setattr(Collection, "update_many", counting)
    with connect(cluster.url(), [ranked], namespace=namespace) as new:
        new.migrate()
        assert [row.id for row in new.find(ranked, order_by="rank").rows] == list(range(10))[::-1]
        new.drop()
    assert max(counted) == 4


_RELEASED_STORE = """
class Score(Entity):
    id: Key[int]
    points: Indexed[int]
class Sale(Event):
    id: Key[int]
    buyer: Indexed[str]
with connect({url!r}, [Score, Sale]) as store:
    store.migrate()
    for height in range(1, 41):
        ids = range(2005 if height == 1 else 5)
        rows = [Score(id=n, points=10_000 * height + n if n < 5 else n) for n in ids]
        rows += [Sale(id=n, buyer=f"buyer {{(height + n) % 50}}") for n in range(10)]
        store.apply_block(Block(height), rows)
"""


def test_a_store_of_the_first_release_is_read_as_it_is_and_then_gets_its_indexes(
    cluster: Cluster, tmp_path: Path
) -> None:
    class Sale(Event):
        id: Key[int]
        buyer: Indexed[str]

    def check() -> None:
        found: list[Any] = []
        work = examined(
            cluster, lambda: found.extend(store.events(Sale, where={"buyer": "buyer 3"}))
        )
        assert [(block.number, sale.id) for block, sale in found] == [(1, 2), (2, 1), (3, 0)]
        assert work < 50
        assert [top_scores(store, at) for at in (1, 17, None)] == list(map(best_at, (1, 17, 40)))

    url = cluster.url("released")
    with Release(tmp_path).python() as run:
        assert run(_RELEASED_STORE.format(url=url)) is None
    with connect(url, [Score, Sale], read_only=True) as store:
        check()
    with connect(url, [Score, Sale]) as store:
        store.migrate()
        check()
        assert examined(cluster, lambda: top_scores(store, 17)) < 250
        store.apply_blocks(scores(41, 45))
        assert (top_scores(store, 40), store.verify()) == (best_at(40), [])


def test_a_build_of_the_servers_index_may_outlast_the_timeout() -> None:
    options = ["--setParameter", "enableTestCommands=1"]
    with mongodb.replica_set("slow", *options) as server, client(server) as direct:
        url = f"mongodb://{HOST}:{server.port}/test"
        with connect(url, [Count]) as store:
            store.migrate()
            store.apply_block(Block(1), counts(1))
        # This is how the first release left a database.
        direct["test"][ROWS].drop_index("_places")
        direct["test"][LEDGER].replace_one({"_id": "ready"}, {})
        hang = partial(direct.admin.command, "configureFailPoint", "hangAfterStartingIndexBuild")
        hang(mode="alwaysOn")
        asked = {"command.createIndexes": ROWS}
        with connect(url, [Score], timeout=0.5) as store, ThreadPoolExecutor(1) as pool:
            migration = pool.submit(store.migrate)
            while not migration.done():
                if len(direct.admin.command({"currentOp": 1} | asked)["inprog"]) > 4:
                    break
                time.sleep(0.05)
            hang(mode="off")
            migration.result()
        assert "_places" in direct["test"][ROWS].index_information()


def test_a_busy_writer_does_not_starve_a_backfill(cluster: Cluster, namespace: str) -> None:
    late: Any = declare("late", id=["id"], fields={"id": int})
    done = threading.Event()

    def follow() -> None:
        while not done.is_set():
            follower.apply_block(Block((follower.tip() or 0) + 1), counts(1))

    with (
        connect(cluster.url(), [Count], namespace=namespace) as follower,
        connect(cluster.url(), [late], namespace=namespace, timeout=20) as backfill,
        ThreadPoolExecutor(1) as pool,
    ):
        follower.migrate()
        follower.apply_block(Block(100))
        following = pool.submit(follow)
        try:
            backfill.migrate()
            for height in range(5, 0, -1):
                backfill.write_block(Block(height), [late(id=n) for n in range(500)])
        finally:
            done.set()
        following.result()
        assert backfill.coverage(late).ranges == [(1, 5)]
        assert (follower.tip() or 0) > 100


def _stop_before_the_commit(pipe: Connection, url: str, namespace: str) -> None:
    def wait(session: ClientSession) -> None:
        pipe.send("written")
        time.sleep(600)

    ClientSession.commit_transaction = wait
    connect(url, [Count], namespace=namespace).apply_block(Block(1), counts(-1))


def test_a_killed_writers_transaction_does_not_hold_up_the_next(
    cluster: Cluster, second_router: Server, namespace: str, store: Store
) -> None:
    with apart(_stop_before_the_commit, cluster.url(), namespace) as pipe:
        assert pipe.recv() == "written"
        assert store.tip() is None
    # The server itself would end that transaction only after a minute.
    with connect(
        through(second_router.port), [Count], namespace=namespace, timeout=30
    ) as successor:
        successor.apply_block(Block(1), counts(1))
    assert {row.value for row in store.scan(Count)} == {1}


def test_the_next_writer_gets_in_where_the_server_refuses_to_kill_sessions() -> None:
    options = ["--setParameter", "enableTestCommands=1"]
    options += ["--setParameter", "transactionLifetimeLimitSeconds=6"]
    with mongodb.replica_set("shared", *options) as server, client(server) as direct:
        refusal = {"failCommands": ["killSessions"], "errorCode": 8000}  # Atlas's own code
        direct.admin.command("configureFailPoint", "failCommand", mode="alwaysOn", data=refusal)
        url = f"mongodb://{HOST}:{server.port}"
        with connect(url, [Count], namespace="shared") as successor:
            successor.migrate()
            with apart(_stop_before_the_commit, url, "shared") as pipe:
                assert pipe.recv() == "written"
            successor.apply_block(Block(1), counts(1))
            assert {row.value for row in successor.scan(Count)} == {1}
        refused = direct.admin.command("configureFailPoint", "failCommand", mode="off")["count"]
        assert refused == 1


def test_a_page_over_16_mb_is_read_through_two_routers(
    cluster: Cluster, second_router: Server, namespace: str
) -> None:
    big: Any = declare("big", id=["id"], fields={"id": int, "data": bytes})
    rows = [big(id=n, data=bytes([n]) * 3 * 2**20) for n in range(6)]
    url = through(cluster.router.port, second_router.port)
    with connect(url, [big], namespace=namespace) as store:
        store.migrate()
        store.apply_blocks((Block(row.id), [row]) for row in rows)
        for _ in range(5):  # each request picks a router at random
            assert store.list_current(big).rows == rows
            assert store.get_many(big, range(6), 5) == rows
        store.drop()


def test_each_router_shows_at_once_what_was_committed_through_the_other(
    second_router: Server, namespace: str, store: Store
) -> None:
    with connect(through(second_router.port), [Count], namespace=namespace) as other:
        for height in range(1, 21):
            store.apply_block(Block(height), counts(height))
            assert other.get_many(Count, [row.name for row in counts(0)]) == counts(height)


def test_a_commit_that_each_of_two_routers_cuts_off_is_applied_once(
    second_router: Server, proxy: Proxy, namespace: str, store: Store
) -> None:
    with (
        Proxy(second_router.port) as other,
        connect(through(proxy.port, other.port), [Count], namespace=namespace) as writer,
    ):
        for height, request in enumerate([b"key 7", b"commitTransaction"], 1):
            for way in proxy, other:
                way.heal()
                way.inject("drop_reply", request)
            writer.apply_block(Block(height), counts(height))
    assert proxy.struck.total() + other.struck.total() >= 2
    assert [(it.lower, it.upper) for it in store.history(Count, "key 7")] == [(1, 2), (2, None)]


@pytest.mark.parametrize(
    "options",
    [
        "uuidRepresentation=standard",
        "uuidRepresentation=pythonLegacy&tz_aware=true",
        "uuidRepresentation=javaLegacy&datetime_conversion=DATETIME_MS",
        "uuidRepresentation=csharpLegacy&unicode_decode_error_handler=ignore",
        "readPreference=secondary&readPreferenceTags=dc:east&maxStalenessSeconds=120",
        "readConcernLevel=snapshot&w=0&retryWrites=true",
        "readConcernLevel=linearizable&maxPoolSize=1",
        "timeoutMS=1",
    ],
)
def test_a_url_made_for_another_application_works(
    cluster: Cluster, namespace: str, options: str
) -> None:
    with connect(f"{cluster.url()}?{options}", [Count], namespace=namespace, timeout=10) as store:
        store.migrate()
        with client(cluster.router) as router:
            dead = {"id": Binary.from_uuid(uuid4()), "seen": datetime(2020, 1, 1)}
            router["test"][LEDGER].update_one(
                {"_id": f"turns:{namespace}"}, {"$push": {"writers": dead}}
            )
        store.apply_blocks((Block(height), counts(height, 3)) for height in (1, 2))
        store.revert_to(1)
        assert list(store.scan(Count)) == counts(1, 3)
        store.drop()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_commit_survives_a_fault(
    cluster: Cluster, proxy: Proxy, namespace: str, store: Store, fault: Fault
) -> None:
    url = cluster.url(port=proxy.port)
    with connect(url, [Count], namespace=namespace, timeout=1) as writer:
        for height, request in enumerate([b"key 7", b"commitTransaction"], 1):
            proxy.inject(fault, request)
            while writer.tip() != height:
                # A stall uses up the timeout, so it may be reported.
                with suppress(*[BackendError] * fault.startswith("stall")):
                    writer.apply_block(Block(height), counts(height))
    assert proxy.struck[fault] == 2
    assert [item.last for item in store.subscribe(after=0, timeout=0.01)] == [1, 2]
    assert [(it.lower, it.upper) for it in store.history(Count, "key 7")] == [(1, 2), (2, None)]


def test_no_block_is_lost_or_doubled_on_a_bad_network(
    cluster: Cluster, proxy: Proxy, namespace: str, store: Store
) -> None:
    url = cluster.url(port=proxy.port)
    network_faults.survive_a_bad_network(
        url, proxy, rate=0.04, blocks=20, namespace=namespace, timeout=0.5
    )


def test_no_block_is_lost_or_doubled_when_each_shard_is_killed() -> None:
    with mongodb.cluster() as own:
        shards = iter(own.shards)

        def crash() -> None:
            shard = next(shards)
            shard.kill()
            shard.start()

        network_faults.survive_crashes(own.url(), crash, crashes=2, timeout=5)


def test_a_silent_server_is_an_error_without_the_password(proxy: Proxy) -> None:
    proxy.inject("stall_reply", times=100)
    with pytest.raises(BackendError) as caught:
        connect(f"mongodb://me:hunter2@{HOST}:{proxy.port}/test", [Count], timeout=0.2)
    assert caught.value.retryable
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("password", ["hunter2", "hunter2/x", "hunter2@x", "x:hunter2%"])
def test_a_wrong_or_unescaped_password_is_not_repeated(cluster: Cluster, password: str) -> None:
    with pytest.raises((BackendError, ConfigurationError)) as caught:
        connect(f"mongodb://me:{password}@{HOST}:{cluster.router.port}/test", [Count], timeout=5)
    assert "hunter2" not in repr((caught.value, caught.value.__context__))
    assert not getattr(caught.value, "retryable", False)


def test_a_standalone_server_is_refused_with_the_reason() -> None:
    with mongodb.mongod() as server, pytest.raises(ConfigurationError, match="no transactions"):
        connect(f"mongodb://{HOST}:{server.port}/test", [Count])


def test_a_replica_set_needs_no_router() -> None:
    with (
        mongodb.replica_set("alone") as server,
        connect(f"mongodb://{HOST}:{server.port}", [Count]) as store,
    ):
        store.migrate()
        store.apply_blocks((Block(height), counts(height)) for height in (1, 2, 3))
        store.revert_to(2)
        assert {row.value for row in store.scan(Count)} == {2}
        assert {row.value for row in store.scan(Count, 1)} == {1}


def test_only_migrate_creates_anything_and_it_refuses_anothers_collection(cluster: Cluster) -> None:
    with client(cluster.router) as router, connect(cluster.url("host"), [Count]) as store:
        with pytest.raises(NotMigratedError):
            store.apply_block(Block(1))
        assert router["host"].list_collection_names() == []
        router["host"][ROWS].insert_one({"_id": "theirs"})
        with pytest.raises(SchemaMismatchError, match=ROWS):
            store.migrate()
        assert router["host"].list_collection_names() == [ROWS]
        assert list(router["host"][ROWS].find()) == [{"_id": "theirs"}]


def _fail(*args: object, **keywords: object) -> None:
    raise KeyboardInterrupt


def test_rivals_finish_a_first_migration_that_was_cut_off(
    cluster: Cluster, monkeypatch: pytest.MonkeyPatch
) -> None:
    def migrate(_: int) -> list[str]:
        with connect(cluster.url("raced"), [Count]) as store:
            store.migrate()
            return list(store.entities)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Collection, "create_indexes", _fail)
        migrate(0)
    with pytest.raises(NotMigratedError):
        connect(cluster.url("raced"))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(migrate, range(3))) == [["count"]] * 3


def test_the_next_migration_clears_up_after_a_drop_that_was_cut_off(
    cluster: Cluster, namespace: str, store: Store, monkeypatch: pytest.MonkeyPatch
) -> None:
    store.apply_block(Block(1), [Count(name=namespace, value=1)])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Collection, "delete_many", _fail)
        store.drop()
    with (
        client(cluster.router) as router,
        connect(cluster.url(), [Count], namespace=namespace) as new,
    ):
        ledger = router["test"][LEDGER]
        old = {"_id": {"$regex": "^" + ledger.find_one(f"head:{namespace}")["store"]}}
        assert router["test"][ROWS].count_documents(old) > 0
        new.migrate()
        assert new.get_current(Count, namespace) is None
        assert router["test"][ROWS].count_documents(old) == ledger.count_documents(old) == 0


def test_a_row_over_16_mb_is_refused(cluster: Cluster, namespace: str) -> None:
    wide: Any = declare("wide", id=["id"], fields={"id": int} | dict.fromkeys("abcde", bytes))
    with connect(cluster.url(), [wide], namespace=namespace) as store:
        store.migrate()
        with pytest.warns(), pytest.raises(CommitTooLargeError, match="16 MB"):
            store.apply_block(Block(1), [wide(id=1, **dict.fromkeys("abcde", bytes(4 * 10**6)))])
        assert store.tip() is None


def test_a_transaction_that_outlives_the_servers_limit_is_too_large(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    monkeypatch.setattr("state_store_mongodb.storage._LIFETIME_SECONDS", 1)
    with (
        mongodb.replica_set("brief") as server,
        client(server) as direct,
        connect(f"mongodb://{HOST}:{server.port}", [Count]) as store,
    ):
        store.migrate()
        direct.admin.command("setParameter", transactionLifetimeLimitSeconds=1)
        write = Collection.bulk_write

        def write_late(*args: Any, **keywords: Any) -> None:
            while direct.admin.command("serverStatus")["transactions"]["currentOpen"]:
                time.sleep(0.05)
            write(*args, **keywords)

        monkeypatch.setattr(Collection, "bulk_write", write_late)
        with pytest.raises(CommitTooLargeError, match="transactionLifetimeLimitSeconds"):
            store.apply_block(Block(1), counts(1))
        assert store.tip() is None


def test_a_forgotten_close_does_not_hang_the_exit(
    cluster: Cluster, namespace: str, store: Store
) -> None:
    script = (
        "from state_store import Block, connect\n"
        f"store = connect({cluster.url()!r}, namespace={namespace!r})\n"
        "store.apply_block(Block(1))"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
    assert store.tip() == 1


def test_a_missing_driver_gives_the_install_command(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delitem(sys.modules, "state_store_mongodb.cluster", raising=False)
    monkeypatch.setitem(sys.modules, "pymongo", None)
    with pytest.raises(ConfigurationError, match=r"pip install 'state-store\[mongodb\]'"):
        connect("mongodb://", [Count])


@pytest.mark.parametrize("start", [None, 30])
def test_a_store_copied_through_every_server_and_back_is_equal_at_every_height(
    cluster, postgres, namespace, tmp_path, start
):
    stops = [tmp_path / "first.db", postgres.url, cluster.url(), tmp_path / "last.db"]
    with connect(stops[0], sample_store.TABLES, namespace=namespace) as first:
        sample_store.fill(first, 100)
        expected = sample_store.contents(first, start or 0)
    for origin, destination in pairwise(stops):
        with connect(origin, namespace=namespace, read_only=True) as source:
            source.copy_to(destination, start=start, namespace=namespace)
        with connect(destination, namespace=namespace) as copy:
            assert (sample_store.contents(copy, start or 0), copy.verify()) == (expected, [])
