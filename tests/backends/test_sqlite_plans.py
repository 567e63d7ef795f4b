"""SQLite seeks on the whole key, whatever its version, the key's types and the statistics.

Planners differ between versions, so CI runs this file on each SQLite that it has. It needs only
pytest and the core dependencies, and runs with `--noconftest`.
"""

import re
from contextlib import ExitStack
from functools import partial

import pytest

from state_store import (
    Address,
    Block,
    Delete,
    Entity,
    Hex,
    Indexed,
    Int256,
    Key,
    Record,
    UInt256,
    connect,
)
from tests.support import find_work
from tests.support.sqlite_trace import Wire, raw

#: Each type that a key can have, and its nth value.
TYPES = {
    "int": (int, int),
    "str": (str, "{:06}".format),
    "bytes": (bytes, lambda n: n.to_bytes(4)),
    "UInt256": (UInt256, lambda n: 2**200 + n),
    "Int256": (Int256, lambda n: n - 2**200),
    "Address": (Address, "0x{:040x}".format),
    "Hex": (Hex, "0x{:08x}".format),
}
KEYS = [
    *TYPES,
    *("int-int", "int-str", "int-Address", "str-int", "str-Hex", "str-str"),
    *("Address-int", "bytes-str", "UInt256-Int256", "int-Address-str"),
]
ROWS = 2000
#: A statement's plan may depend on how many keys it is given.
FEW, MANY = range(7, 9), range(100, 164)
#: Walking the table takes at least three steps for each row, which is far more than these allow.
STEPS_TO_A_CALL, STEPS_TO_A_KEY = 2000, 600


class Tables:
    """An entity and a record with one key. Only its last column varies, so a prefix finds all."""

    def __init__(self, key):
        self.types = {f"k{n}": TYPES[name] for n, name in enumerate(key.split("-"))}
        fields = {name: Key[kind] for name, (kind, _) in self.types.items()}
        namespace = {"__annotations__": {**fields, "value": Indexed[int]}}
        self.entity = type(Entity)("Holding", (Entity,), dict(namespace))
        self.record = type(Record)("Note", (Record,), dict(namespace))

    def key(self, n):
        parts = tuple(self.parts(n).values())
        return parts if len(parts) > 1 else parts[0]

    def parts(self, n, prefix=0):
        numbers = [prefix] * (len(self.types) - 1) + [n]
        pairs = zip(self.types.items(), numbers, strict=True)
        return {name: nth(number) for (name, (_, nth)), number in pairs}

    def rows(self, numbers, value=0, table=None):
        return [(table or self.entity)(**self.parts(n), value=value) for n in numbers]


def analyze(path):
    with raw(path) as db:
        db.execute("ANALYZE")


def fill(path, tables, analyzed):
    """Blocks 1 and 2, with a user's ANALYZE at the given moment."""
    with connect(path, [tables.entity, tables.record]) as store:
        store.migrate()
        # The first rows are unlike the rest: no two share a prefix.
        young = range(1, 3 if analyzed == "at two rows" else 31)
        store.apply_block(Block(1), [tables.entity(**tables.parts(n, n), value=0) for n in young])
        store.upsert_rows(tables.record(**tables.parts(n, n), value=0) for n in young)
        if analyzed.startswith("at"):
            analyze(path)
        store.apply_block(Block(2), tables.rows(range(ROWS)))
        store.upsert_rows(tables.rows(range(ROWS), table=tables.record))
    if analyzed == "when full":
        analyze(path)


def calls(store, reader, tables, numbers, tip):
    """Between them these run every statement that takes a key. They add three blocks."""
    entity, record, keys = tables.entity, tables.record, [tables.key(n) for n in numbers]
    first, second, third = Block(tip + 1), Block(tip + 2), Block(tip + 3)
    return {
        "apply": lambda: store.apply_block(first, tables.rows(numbers, 1)),
        "delete": lambda: store.apply_block(second, [Delete(entity, key) for key in keys]),
        "rewrite": lambda: store.write_block(first, tables.rows(numbers, 2)),
        "revert": lambda: store.revert_to(first.number),
        "apply again": lambda: store.apply_blocks(
            (block, tables.rows(numbers, 3)) for block in (second, third)
        ),
        "get_current": lambda: [reader.get_current(entity, key) for key in keys],
        "get_as_of": lambda: [reader.get_as_of(entity, key, second.number) for key in keys],
        "get_many": lambda: reader.get_many(entity, keys, second.number),
        "get_many_as_of": lambda: reader.get_many_as_of(
            entity, [(key, second.number + n % 2) for n, key in enumerate(keys)]
        ),
        "history": lambda: list(reader.history(entity, keys[0])),
        "diff": lambda: list(reader.diff(entity, second.number, third.number)),
        "list_current": lambda: reader.list_current(entity, after=keys[0], limit=2),
        "list_as_of": lambda: reader.list_as_of(entity, second.number, after=keys[0], limit=2),
        "prune": lambda: store.prune(),
        "upsert records": lambda: store.upsert_rows(tables.rows(numbers, 1, record)),
        "get records": lambda: reader.get_many(record, keys),
        "delete records": lambda: store.delete_rows(record, keys),
    }


@pytest.mark.parametrize("analyzed", ["never", "when full", "at two rows", "at thirty rows"])
@pytest.mark.parametrize("key", KEYS)
def test_every_statement_seeks_on_the_whole_key(monkeypatch, tmp_path, key, analyzed):
    path, tables = tmp_path / "state.db", Tables(key)
    fill(path, tables, analyzed)
    wire = Wire(monkeypatch)
    equalities = " AND ".join(rf"{name}=\?" for name in tables.types)
    whole_key = re.compile(rf"SEARCH .*\((rowid=\?|{equalities})")
    declared = [tables.entity, tables.record]
    with (
        connect(path, declared, retention=1, finality_depth=1) as store,
        connect(path, declared, read_only=True) as reader,
    ):
        store.apply_blocks([(Block(3), []), (Block(4), [])])
        store.prune()  # or the first one below would have the whole table to look at
        for numbers in FEW, MANY:
            for name, call in calls(store, reader, tables, numbers, store.tip()).items():
                with wire.listen(), wire.count() as steps:
                    call()
                assert 0 < len(steps) < STEPS_TO_A_CALL + STEPS_TO_A_KEY * len(numbers), name
                for step, sql in wire.plan:
                    # A page starts after a key, so only the count of steps speaks for it.
                    if re.search(r"\b(state__(holding|note)|near|held)\b", step):
                        assert whole_key.match(step) or name.startswith("list"), (name, step, sql)
            found = store.get_many(tables.entity, map(tables.key, numbers))
            assert found == tables.rows(numbers, 3)


def test_a_users_statistics_stay_in_the_file_for_their_own_queries(tmp_path):
    path, tables = tmp_path / "state.db", Tables("int-Address")
    fill(path, tables, "when full")
    with raw(path) as db, connect(path, [tables.entity]) as store:
        statistics = db.execute("SELECT * FROM sqlite_stat1").fetchall()
        store.apply_block(Block(3), tables.rows(FEW))
        assert db.execute("SELECT * FROM sqlite_stat1").fetchall() == statistics != []


@pytest.fixture(scope="module", params=["never analyzed", "analyzed"])
def histories(request, tmp_path_factory):
    """A store at each scale, and the wire that watches both."""
    with pytest.MonkeyPatch.context() as monkeypatch, ExitStack() as stack:
        paths = [tmp_path_factory.mktemp("history") / "state.db" for _ in find_work.SCALES]
        for path, scale in zip(paths, find_work.SCALES, strict=True):
            with connect(path, find_work.TABLES) as store:
                find_work.fill(store, scale)
            if request.param == "analyzed":
                analyze(path)
        wire = Wire(monkeypatch)
        yield [stack.enter_context(connect(path, find_work.TABLES)) for path in paths], wire


def steps_of(wire, call):
    with wire.listen():  # this also opens its connection
        assert call()
    with wire.count() as steps:
        call()
    return len(steps)


@pytest.mark.parametrize("name", find_work.SEARCHES)
def test_an_indexed_find_grows_with_neither_history_nor_the_page_number(histories, name):
    stores, wire = histories

    def work(call):
        steps = steps_of(wire, call)
        for step, sql in wire.plan:
            assert "TEMP B-TREE" not in step, sql
            if re.match(r"(SEARCH|SCAN) state__(stake|payment)", step):
                assert step.count("(?,") == len(re.findall(r"[<>] \(\?,", sql)), (step, sql)
                assert ("<expr>=?" in step) == (".closed" in step), (step, sql)
        return steps

    find_work.assert_flat(stores, name, work)


def test_a_query_by_an_indexed_field_does_not_grow_with_history(histories):
    stores, wire = histories
    find_work.assert_queries_flat(stores, partial(steps_of, wire))
