"""No statement walks a key's history, whatever the planner believes. The server logs each plan."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any
from uuid import uuid4

import pytest

from state_store import Block, Delete, Entity, Event, Indexed, Key, Record, UInt256, connect
from tests.support import find_work
from tests.support.servers.pgbouncer import PgBouncer
from tests.support.servers.postgres import Postgres

TIP = 5000
_EXPLAIN = {
    "session_preload_libraries": "auto_explain",
    "auto_explain.log_min_duration": "0",
    "auto_explain.log_analyze": "on",
    "auto_explain.log_buffers": "on",
    "auto_explain.log_timing": "off",
    "auto_explain.log_format": "json",
}


class Holding(Entity):
    owner: Key[str]
    token: Key[UInt256]
    amount: Indexed[int]


class Sale(Event):
    id: Key[int]
    buyer: Indexed[str]
    price: int = 0  # so that no index holds the whole row


class Label(Record):
    id: Key[int]
    text: Indexed[str]


@pytest.fixture(scope="module")
def postgres() -> Iterator[Postgres]:
    with Postgres() as server:
        for name, value in _EXPLAIN.items():
            server.run(f"ALTER ROLE postgres SET {name} = '{value}'")
        server.run("ALTER SYSTEM SET autovacuum = off")
        server.run("SELECT pg_reload_conf()")
        yield server


def update(height: int) -> tuple[Block, list[Any]]:
    rows: list[Any] = [Holding(owner="hot", token=1, amount=height), Sale(id=height, buyer="usual")]
    if height == 1:
        rows += [Holding(owner=owner, token=1, amount=0) for owner in ("cold", "gone", "last")]
        rows.append(Sale(id=0, buyer="rare"))
    if height == 2:
        rows.append(Delete(Holding, ("gone", 1)))
    return Block(height, hash=f"0x{height:08x}", timestamp=height), rows


def plans_of(postgres: Postgres, call: Callable[[], object]) -> list[dict[str, Any]]:
    start = postgres.log.stat().st_size
    call()
    entries = postgres.log.read_bytes()[start:].decode().split("plan:\n")[1:]
    return [json.JSONDecoder().raw_decode(entry.lstrip())[0] for entry in entries]


def nodes(plan: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield plan
    for child in plan.get("Plans", ()):
        yield from nodes(child)


def assert_short_walks(plans: list[dict[str, Any]], name: str) -> None:
    assert plans, name
    for plan in plans:
        said = f"{name}: {json.dumps(plan)}"
        assert "JIT" not in plan, said
        for node in nodes(plan["Plan"]):
            assert node["Node Type"] not in ("Seq Scan", "Bitmap Heap Scan", "Sort"), said
            if "Index Name" in node:
                rows = node["Actual Rows"] + node.get("Rows Removed by Filter", 0)
                pages = node["Shared Hit Blocks"] + node["Shared Read Blocks"]
                assert rows <= 20, said
                assert pages <= 12 * node["Actual Loops"], said


@pytest.fixture
def url(request: pytest.FixtureRequest, postgres: Postgres) -> Iterator[str]:
    if request.param == "direct":
        yield postgres.url
    else:
        with PgBouncer(postgres) as pooler:
            yield pooler.url


@pytest.mark.parametrize(
    ("url", "analysed_at"),
    [("direct", None), ("direct", 0), ("direct", 1), ("direct", TIP), ("pooled", 1)],
    indirect=["url"],
)
def test_every_statement_is_a_short_walk_along_an_index(
    postgres: Postgres, url: str, analysed_at: int | None
) -> None:
    with connect(
        url,
        [Holding, Sale, Label],
        namespace=f"t{uuid4().hex[:12]}",
        retention=TIP - 5,
        finality_depth=5,
    ) as store:
        store.migrate()
        if analysed_at == 0:
            postgres.run("VACUUM ANALYZE")
        store.apply_block(*update(1))
        if analysed_at == 1:
            postgres.run("VACUUM ANALYZE")
        store.apply_blocks(map(update, range(2, TIP + 1)))
        store.upsert_rows([Label(id=n, text="same") for n in range(TIP)])
        if analysed_at == TIP:
            postgres.run("ANALYZE")
        middle, hot = TIP // 2, ("hot", 1)
        calls: dict[str, Callable[[], object]] = {
            "current": lambda: store.get_current(Holding, hot),
            "by height": lambda: store.get_as_of(Holding, hot, middle),
            "by hash": lambda: store.get_as_of(Holding, hot, f"0x{middle:08x}"),
            "many": lambda: store.get_many(Holding, [hot, ("last", 1), ("none", 1)], middle),
            "pairs": lambda: store.get_many_as_of(Holding, [(hot, 9), (hot, middle)]),
            "page": lambda: store.list_current(Holding),
            "prefix": lambda: store.list_current(Holding, ("hot",), reverse=True),
            "past page": lambda: store.list_as_of(Holding, middle, after=("cold", 1)),
            "history": lambda: list(store.history(Holding, hot, middle, middle + 3)),
            "diff": lambda: list(store.diff(Holding, middle, middle + 3)),
            "event": lambda: store.get_current(Sale, 0),
            "events": lambda: list(store.events(Sale, where={"buyer": "rare"})),
            "record": lambda: (store.get_current(Label, 7), store.delete_rows(Label, [7])),
            "prune": store.prune,
            "block": lambda: store.apply_block(*update(TIP + 1)),
            "rewrite": lambda: store.write_block(*update(middle)),
            "revert": lambda: store.revert_to(TIP - 2),
        }
        for name, call in calls.items():
            assert_short_walks(plans_of(postgres, call), name)


def test_statistics_that_favour_the_primary_key_do_not_displace_an_index(
    postgres: Postgres,
) -> None:
    with connect(postgres.url, [Sale], namespace="misled") as store:
        store.migrate()
        # With one buyer so far, its wide index seems to narrow nothing down.
        for height in range(20):
            store.apply_block(Block(height), [Sale(id=n, buyer="usual" * 40) for n in range(1000)])
        postgres.run("VACUUM ANALYZE")
        events = plans_of(postgres, lambda: list(store.events(Sale, where={"buyer": "rare"})))
        assert_short_walks(events, "events")


@pytest.fixture(scope="module", params=["never analysed", "analysed"])
def histories(request: pytest.FixtureRequest, postgres: Postgres) -> Iterator[list[Any]]:
    with ExitStack() as stack:
        stores = []
        for scale in find_work.SCALES:
            store = connect(postgres.url, find_work.TABLES, namespace=f"t{uuid4().hex[:12]}")
            stores.append(stack.enter_context(store))
            find_work.fill(store, scale)
        if request.param == "analysed":
            postgres.run("ANALYZE")
        yield stores


def rows_read(plans: list[dict[str, Any]]) -> float:
    """The rows that scans fetched. Those that an index passes over show in its pages."""
    return sum(
        (node["Actual Rows"] + node.get("Rows Removed by Filter", 0)) * node["Actual Loops"]
        + node["Shared Hit Blocks"]
        + node["Shared Read Blocks"]
        for plan in plans
        for node in nodes(plan["Plan"])
        if "Relation Name" in node
    )


@pytest.mark.parametrize("name", find_work.SEARCHES)
def test_an_indexed_find_grows_with_neither_history_nor_the_page_number(
    postgres: Postgres, histories: list[Any], name: str
) -> None:
    def work(call: Callable[[], object]) -> float:
        plans = plans_of(postgres, call)
        for node in (node for plan in plans for node in nodes(plan["Plan"])):
            assert not re.search("Sort|Seq Scan|Bitmap", node["Node Type"]), node
            # A bound that is only a filter would have the scan start at the index's end.
            assert "ROW(" not in node.get("Filter", ""), node
        return rows_read(plans)

    find_work.assert_flat(histories, name, work)


@pytest.mark.parametrize("histories", ["analysed"], indirect=True)
def test_a_query_by_an_indexed_field_does_not_grow_with_history(
    postgres: Postgres, histories: list[Any]
) -> None:
    find_work.assert_queries_flat(histories, lambda call: rows_read(plans_of(postgres, call)))
