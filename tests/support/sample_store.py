"""A synthetic store with every kind of table and value, and a way to compare two stores."""

import json
import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum

from state_store import (
    Address,
    Block,
    Cursor,
    Delete,
    Entity,
    Event,
    Hex,
    Indexed,
    Int256,
    Json,
    Key,
    Record,
    Series,
    StateStoreError,
    UInt256,
    to_dict,
)

NOON = datetime(2024, 1, 5, 12, tzinfo=UTC)


class Side(Enum):
    BUY = "buy"
    SELL = "sell"


class Position(Entity):
    owner: Key[Address]
    market: Key[str]
    size: Int256
    margin: UInt256
    side: Indexed[Side]
    price: Decimal
    leverage: float
    opened: datetime
    open: bool
    salt: bytes
    proof: Hex
    notes: Json
    label: str | None = None


class Tally(Entity, start_block=5):
    id: Key[int]
    count: int


class Fill(Event):
    index: Key[int]
    owner: Indexed[Address]
    amount: UInt256


class Token(Record):
    address: Key[Address]
    symbol: str


class Price(Series):
    id: Key[str]
    value: Decimal


TABLES = [Position, Tally, Fill, Token, Price]


def address(n):
    return f"0x{n:040x}"


def position(height, n):
    return Position(
        owner=address(n % 3),
        market=f"m\0é{n}",
        size=-(2**255) + height,
        margin=2**256 - 1 - height,
        side=Side.BUY if height % 2 else Side.SELL,
        price=Decimal(height) / 8 - 3,
        leverage=0.1 * height,
        opened=NOON + timedelta(microseconds=height),
        open=bool(n % 2),
        salt=bytes([n, 0]),
        proof=f"0x{height:08x}",
        notes={"at": [height, None, 2**70]},
        label=None if n % 2 else "\u2028",
    )


def update(height, branch=0):
    """A block whose rows follow from its hash alone."""
    rng = random.Random(f"{height} {branch}")
    rows = [
        Fill(index=n, owner=address(n), amount=10**20 + branch) for n in range(rng.randrange(3))
    ]
    for n in rng.sample(range(8), 3):
        row = position(height + branch, n)
        rows.append(Delete(Position, (row.owner, row.market)) if rng.random() < 0.25 else row)
    if height >= 5:
        rows.append(Tally(id=height % 2, count=branch))
    block = Block(height, f"0x{branch:08x}{height:08x}", int(NOON.timestamp()) + 12 * height)
    return block, rows, Cursor("sync", f"{height} {branch}")


def fill(store, tip):
    """Blocks up to `tip` with a reorganisation among them, records and samples."""
    store.migrate()
    store.apply_blocks(update(height) for height in range(1, tip + 3))
    store.write_cursor(Cursor("left behind", "x"))
    store.revert_to(tip - 2)
    store.apply_blocks(update(height, 1) for height in (tip - 1, tip))
    store.upsert_rows(Token(address=address(n), symbol=f"T{n}") for n in range(3))
    for minute in range(3):
        store.upsert_time_rows(
            Price, {"eth": Decimal(minute) / 4}, NOON + timedelta(minutes=minute)
        )


def exact_json(text):
    """Parse what an earlier release wrote down. It left large integers within `Json` as numbers."""
    return json.loads(text, parse_int=lambda digits: digits if len(digits) > 16 else int(digits))


def _outcome(read):
    try:
        return read()
    except StateStoreError as error:
        return type(error).__name__


def contents(store, first=0):
    """All that a store answers from a height on, refusals too, as plain values."""
    summary = store.summary()
    found = {
        "tip": summary.tip,
        "cursors": [list(cursor) for cursor in summary.cursors],
        "blocks": [vars(block) for block in store.recent_blocks(100_000)],
    }
    for table in summary.tables:
        cls = store.entities[table.name]
        if table.coverage is None:
            found[table.name] = list(map(to_dict, store.scan(cls)))
            continue
        found[table.name] = {
            "coverage": [list(span) for span in table.coverage.ranges],
            "bundles": [[bundle.number, bundle.rows] for bundle in store.bundles(cls)],
            "rows": [
                _outcome(lambda: list(map(to_dict, store.scan(cls, height))))  # noqa: B023
                for height in range(first, summary.tip + 1)
            ],
        }
    return found
