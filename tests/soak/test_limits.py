"""Each stated limit is reached, and one past it is refused before the database is asked."""

import dataclasses
from decimal import Decimal
from pathlib import Path

import pytest

from state_store import (
    Block,
    Cursor,
    DeclarationError,
    Entity,
    Indexed,
    InvalidValueError,
    Json,
    Key,
    connect,
    declare,
    limits,
)
from state_store_conformance.probe import StorageProbe


class Sample(Entity):
    id: Key[str]
    tag: Indexed[str] = ""
    text: str = ""
    blob: bytes = b""
    price: Decimal = Decimal(0)
    notes: Json = None


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def sample(**fields):
    return Sample(**{"id": "a"} | fields)


ROWS = {
    "key": (limits.MAX_KEY_BYTES, lambda n: sample(id="k" * n)),
    "indexed value": (limits.MAX_KEY_BYTES, lambda n: sample(tag="é" * (n // 2) + "t" * (n % 2))),
    "text": (limits.MAX_VALUE_BYTES, lambda n: sample(text="t" * n)),
    "bytes": (limits.MAX_VALUE_BYTES, lambda n: sample(blob=bytes(n))),
    "JSON size": (limits.MAX_VALUE_BYTES, lambda n: sample(notes="t" * (n - 2))),
    "JSON depth": (limits.MAX_JSON_DEPTH, lambda n: sample(notes=nested(n))),
    "digits": (limits.MAX_DECIMAL_DIGITS, lambda n: sample(price=Decimal("0." + "7" * n))),
    "exponent": (limits.MAX_DECIMAL_DIGITS, lambda n: sample(price=Decimal(f"1E-{n}"))),
}
CALLS = {
    "page": (limits.MAX_PAGE, lambda store, n: store.list_current(Sample, limit=n)),
    "height": (limits.MAX_HEIGHT, lambda store, n: store.apply_block(Block(n))),
    "hash": (limits.MAX_HASH_BYTES, lambda store, n: store.apply_block(Block(1, "h" * n))),
    "cursor key": (limits.MAX_KEY_BYTES, lambda store, n: store.write_cursor(Cursor("k" * n, ""))),
    "cursor": (limits.MAX_VALUE_BYTES, lambda store, n: store.write_cursor(Cursor("k", "v" * n))),
}


def wide(fields, keys=1, name="wide"):
    names = [f"f{n}" for n in range(fields)]
    return declare(name, id=names[:keys], fields=dict.fromkeys(names, int))


DECLARATIONS = {
    "fields": (limits.MAX_FIELDS, wide),
    "keys": (limits.MAX_KEY_COLUMNS, lambda n: wide(n, n)),
    "name": (limits.MAX_NAME, lambda n: wide(1, name="n" * n)),
}


@pytest.fixture
def probe():
    return StorageProbe()


@pytest.fixture
def store(path, probe):
    with connect(path, [Sample], wrap=probe.attach) as store:
        store.migrate()
        yield store


def assert_refused_unasked(probe, call):
    def refused():
        with pytest.raises(InvalidValueError) as refusal:
            call()
        assert len(str(refusal.value)) < 400

    assert probe.work(refused) == (0, 0)


@pytest.mark.parametrize("what", ROWS)
def test_a_value_at_its_limit_comes_back_and_a_larger_one_is_refused(store, probe, what):
    limit, make = ROWS[what]
    for size in (limit + 1, max(4 * limit, 100_000)):
        row = make(size)
        assert_refused_unasked(probe, lambda row=row: store.apply_block(Block(1), [row]))
    store.apply_block(Block(1), [make(limit)])
    assert list(store.scan(Sample)) == [make(limit)]


@pytest.mark.parametrize("what", CALLS)
def test_an_argument_at_its_limit_works_and_a_larger_one_is_refused(store, probe, what):
    limit, call = CALLS[what]
    assert_refused_unasked(probe, lambda: call(store, limit + 1))
    call(store, limit)
    assert store.verify() == []


@pytest.mark.parametrize("what", DECLARATIONS)
def test_a_table_at_its_limit_works_and_a_larger_one_is_refused(path, what):
    limit, make = DECLARATIONS[what]
    with pytest.raises(DeclarationError, match=str(limit)):
        make(limit + 1)
    cls = make(limit)
    rows = [cls(**{it.name: n for it in dataclasses.fields(cls)}) for n in range(300)]
    with connect(path, [cls]) as store:
        store.migrate()
        store.apply_block(Block(1), rows)
        assert list(store.scan(cls)) == rows


def test_the_page_of_limits_states_each_one():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text(encoding="utf-8")
    spelled = {2**62: "2\\*\\*62", 4 * 2**20: "4 MiB"}
    for name, limit in vars(limits).items():
        if name.startswith("MAX_"):
            rows = [line for line in page.splitlines() if f"`{name}`" in line]
            assert rows and all(spelled.get(limit, f"{limit:,}") in row for row in rows), name
