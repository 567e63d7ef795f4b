"""Lists, `BigInt`, and keys of flags and times in the query tier."""

from datetime import UTC, datetime
from uuid import uuid4

import pytest
import sqlalchemy as sa

from state_store import BigInt, Block, Entity, InvalidValueError, Key, connect


class Path(Entity):
    open: Key[bool]
    due: Key[datetime]
    amount: BigInt
    hops: list[int] | None = None
    names: list[str | None] | None = None


DUE = datetime(2024, 1, 5, tzinfo=UTC)
ROWS = [
    Path(open=False, due=DUE, amount=2**1000 - 1, hops=[2], names=["a", None]),
    Path(open=True, due=DUE, amount=2**999),
]


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, path):
    url = path if request.param == "sqlite" else request.getfixturevalue("postgres").url
    with connect(url, [Path], namespace=f"t{uuid4().hex[:12]}") as store:
        store.migrate()
        store.apply_block(Block(1), ROWS)
        yield store


def test_lists_come_back_as_lists_and_big_integers_compare_and_sum(store):
    c = store.columns(Path)
    assert store.query_current(Path, c.due == DUE, order_by=c.amount) == ROWS[::-1]
    assert store.query_current(Path, c.hops.is_(None) & c.open) == ROWS[1:]
    assert store.query_current(Path, c.amount > 2**999) == ROWS[:1]
    with store.engine.connect() as connection:
        assert connection.scalar(sa.select(sa.func.sum(c.amount))) == 2**1000 - 1 + 2**999
        assert connection.scalars(sa.select(c.hops).order_by(c.open)).all() == [[2], None]


def test_nothing_compares_sorts_or_computes_on_a_list(store):
    c, select = store.columns(Path), sa.select
    named = c.hops.label("named")
    statements = [
        *(select(c.open).where(it) for it in (c.hops == [2], c.hops > [1], c.hops.contains(2))),
        *(select(c.open).where(it) for it in (c.hops, c.hops.in_([[2]]), sa.text("hops = 'a'"))),
        *(select(it(c.hops)) for it in (sa.func.max, sa.func.length, sa.func.sum)),
        *(select(c.hops).order_by(it) for it in (c.hops, c.hops.desc().nulls_last(), "hops")),
        *(select(named).order_by(it) for it in (named, sa.desc("named"))),
        select(c.open).order_by(select(c.hops).limit(1).scalar_subquery()),
        select(c.open).order_by(sa.func.coalesce(c.hops, c.hops)),
        select(sa.func.rank().over(order_by=c.hops)),
        select(c.hops + c.hops),
        select(c.hops).union(select(c.hops)).order_by("hops"),
        select(c.hops).union(select(c.names)),
    ]
    with store.engine.connect() as connection:
        for statement in statements:
            with pytest.raises(InvalidValueError, match=r"hops|named"):
                connection.execute(statement)
    with pytest.raises(InvalidValueError, match="sorting would be wrong"):
        store.query_current(Path, order_by=c.hops)
