"""Each engine works out a closed version's anchor as Python does, at any height."""

import random
import sqlite3
from contextlib import closing

import pytest

from state_store import Block, Entity, Indexed, Key, connect
from state_store.limits import MAX_HEIGHT
from state_store.storage.versions import anchor
from state_store_postgres.dialect import POSTGRES
from state_store_sqlite.dialect import LIBSQL, SQLITE
from tests.support.servers.turso import Front, Turso


class Score(Entity):
    id: Key[int]
    value: Indexed[int]


def spans():
    dice = random.Random(1)
    edges = sorted({2**bit + step for bit in range(63) for step in (-1, 0, 1)})
    found = [(a, b) for n, a in enumerate(edges) for b in [*edges[n + 1 : n + 5], MAX_HEIGHT]]
    found += [(0, upper) for upper in edges]
    for bits in range(62):
        lower = dice.getrandbits(dice.randrange(1, 62))
        found.append((lower, lower + 1 + dice.getrandbits(bits)))
    return [(lower, upper) for lower, upper in found if lower < upper <= 2**62]


def check(dialect, run):
    run("CREATE TEMPORARY TABLE spans (_lower BIGINT, _upper BIGINT)")
    run(f"INSERT INTO spans VALUES {', '.join(map(str, spans()))}")
    rows = run(f"SELECT _lower, _upper, {dialect.anchor} FROM spans")
    expected = [(*span, anchor(*span)) for span in spans()]
    assert [tuple(map(int, row)) for row in rows] == expected


def test_sqlite_agrees_on_anchors():
    with closing(sqlite3.connect(":memory:")) as database:
        check(SQLITE, database.execute)


def test_turso_agrees_on_anchors():
    with Turso() as turso, Front(turso) as front:
        check(LIBSQL, lambda sql: front.execute(sql.replace("TEMPORARY ", "")))


def test_postgresql_agrees_on_anchors(postgres):
    with pytest.importorskip("psycopg").connect(postgres.url) as connection:
        check(POSTGRES, connection.execute)


def test_an_index_answers_at_the_greatest_heights(database_url):
    heights = [0, 1, 2**31, 2**53 + 1, 2**61 - 1, 2**61 + 1, MAX_HEIGHT - 1, MAX_HEIGHT]
    with connect(database_url, [Score]) as store:
        store.migrate()
        store.apply_block(Block(0), [Score(id=n, value=-1) for n in range(2100)])
        for n, height in enumerate(heights[1:], 1):
            store.apply_block(Block(height), [Score(id=0, value=n)])
        for n, height in enumerate(heights[1:], 1):
            found = store.find(Score, {"value__gt": 0}, at=height).rows
            assert found == [Score(id=0, value=n)]
            if store.capabilities.sql:
                value = store.columns(Score).value
                assert store.query_as_of(Score, height, value > 0) == found
                assert store.query_as_of(Score, height, order_by=value.desc(), limit=1) == found
