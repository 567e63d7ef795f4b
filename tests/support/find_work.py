"""A synthetic history at any scale, and the indexed searches whose work must not depend on it."""

from functools import partial

import sqlalchemy as sa

from state_store import Block, Entity, Event, Indexed, Key, UInt256

LIMIT = 10
#: The larger history has this many times the keys and the blocks of the smaller.
SCALES = 1, 8


class Stake(Entity, indexes=[("pool", "amount"), ("pool", "due")]):
    owner: Key[str]
    slot: Key[int]
    pool: int
    amount: Indexed[UInt256]
    open: Indexed[bool]
    due: Indexed[int | None]


class Payment(Event, indexes=[("sender", "amount")]):
    index: Key[int]
    sender: Indexed[int]
    receiver: Indexed[int]
    amount: Indexed[int]
    due: Indexed[int | None]


TABLES = [Stake, Payment]
#: Each has a table, a filter and an order.
SEARCHES = {
    "largest": (Stake, {}, "-amount"),
    "smallest": (Stake, {}, "amount"),
    "equal": (Stake, {"pool": 1}, "-amount"),
    "range": (Stake, {"amount__gt": 200, "amount__lte": 800}, "amount"),
    "range, backwards": (Stake, {"pool": 1, "amount__gte": 200, "amount__lt": 900}, "-amount"),
    "in": (Stake, {"pool__in": [0, 2]}, "-amount"),
    "ties": (Stake, {}, "open"),
    "ties, backwards": (Stake, {}, "-open"),
    "one value": (Stake, {"open": True}, ()),
    "optional": (Stake, {}, "due"),
    "optional, backwards": (Stake, {}, "-due"),
    "optional, second": (Stake, {"pool": 1}, "due"),
    "optional range": (Stake, {"due__lt": 900}, "due"),
    "optional range, backwards": (Stake, {"due__gt": 100}, "-due"),
    "null": (Stake, {"due": None}, ()),
    "not null": (Stake, {"due__ne": None}, "-due"),
    "newest events": (Payment, {"sender": 1}, "-_block"),
    "oldest events": (Payment, {"sender__in": [1, 2], "_block__gte": 5}, "_block"),
    "sent or received": (Payment, {"or": [{"sender": 1}, {"receiver": 1}]}, "-_block"),
    "largest events": (Payment, {"sender": 1, "amount__lt": 900}, "-amount"),
    "optional events": (Payment, {}, "due"),
    "optional events, backwards": (Payment, {}, "-due"),
}


def _stake(n, height):
    mixed = (n * 7919 + height * 104729) % 1000
    return Stake(
        owner=f"{n // 2:05}",
        slot=n % 2,
        pool=n % 3,
        amount=1000 + height if n < 5 else mixed,  # the busy keys hold the largest values
        open=n % 5 < 2,
        due=None if n % 4 == 0 else mixed,
    )


def fill(store, scale):
    """Five keys change in every block, 400 take turns, and the rest never change."""
    keys = 600 * scale

    def rows(height):
        changed = {*range(5), *((height * 11 + n) * 37 % 400 for n in range(11))}
        yield from (_stake(n, height) for n in (changed if height else range(keys)))
        for n in range(6):
            it = _stake(5 + height * 6 + n, height)
            yield Payment(index=n, sender=n % 3, receiver=n // 2, amount=it.amount, due=it.due)

    store.migrate()
    store.apply_blocks((Block(height), list(rows(height))) for height in range(128 * scale))


def pages(store, name):
    """Calls that fetch a search's first page and two far ones, now and in the past."""
    table, where, order = SEARCHES[name]
    calls = {}
    for when, at in ("now", None), ("past", store.tip() * 2 // 3):
        find = partial(store.find, table, where, order_by=order, at=at)
        count = len(find(limit=10_000).rows)
        assert count > 5 * LIMIT
        calls[when, "first"] = partial(find, limit=LIMIT)
        for place, skipped in ("middle", count // 2), ("late", count * 7 // 8):
            calls[when, place] = partial(find, limit=LIMIT, after=find(limit=skipped).next)
    return calls


def assert_flat(stores, name, work):
    """`work` runs a call and counts what the engine did. `stores` has one for each of `SCALES`."""
    small, large = ({k: work(call) for k, call in pages(it, name).items()} for it in stores)
    for when, place in large:
        # Only the number of anchors grows, with the logarithm of the tip.
        most = 2.5 * max(count for (then, _), count in small.items() if then == when)
        assert 0 < large[when, place] < most, (when, place, small, large)


def queries(store):
    """Calls that ask the SQL query tier for a few rows by an indexed field."""
    c, at = store.columns(Stake), store.tip() * 2 // 3
    rows = store.table(Stake, at)
    top = rows.c.amount.desc()

    def run(select):
        with store.engine.connect() as connection:
            return connection.execute(select).all()

    return {
        "top now": lambda: store.query_current(Stake, order_by=c.amount.desc(), limit=3),
        "equal now": lambda: store.query_current(Stake, c.amount == 1000 + store.tip()),
        "top": lambda: store.query_as_of(Stake, at, order_by=c.amount.desc(), limit=3),
        "equal": lambda: store.query_as_of(Stake, at, c.amount == 1000 + at),
        "range": lambda: store.query_as_of(Stake, at, c.amount.between(1000 + at, 1001 + at)),
        "top of a table": lambda: run(sa.select(rows.c.owner).order_by(top).limit(3)),
        "by key": lambda: store.query_as_of(Stake, at, (c.owner == "00290") & (c.amount >= 0)),
    }


def assert_queries_flat(stores, work):
    small, large = ({name: work(call) for name, call in queries(it).items()} for it in stores)
    # A sorted query may pass over each anchor's versions, and a longer history has more anchors.
    assert [name for name in large if not 0 < large[name] < 4 * small[name]] == [], (small, large)
