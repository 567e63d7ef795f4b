"""A small synthetic store with every kind of table and of value, for exports and the command."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import StrEnum

from state_store import (
    Address,
    Block,
    Cursor,
    Delete,
    Entity,
    Event,
    Hex,
    Int256,
    Json,
    Key,
    Record,
    Series,
    UInt256,
)

ALICE, BOB, CAROL = ("0x" + byte * 20 for byte in ("a1", "b0", "ca"))
NOON = datetime(2024, 1, 5, 12, tzinfo=UTC)
MOST = 2**256 - 1


class Balance(Entity):
    holder: Key[Address]
    amount: UInt256
    label: str | None = None


class Tick(Entity):
    pool: Key[str]
    index: Key[Int256]
    liquidity: int


class Transfer(Event):
    log_index: Key[int]
    value: UInt256


class Side(StrEnum):
    BUY = "buy"


class Sample(Record):
    id: Key[bytes]
    text: str | None = None
    count: int | None = None
    ratio: float | None = None
    flag: bool | None = None
    price: Decimal | None = None
    time: datetime | None = None
    big: Int256 | None = None
    data: Hex | None = None
    side: Side | None = None
    extra: Json | None = None


class Price(Series):
    id: Key[str]
    value: float


TABLES = [Balance, Tick, Transfer, Sample, Price]
TEXTS = ["", "null", "NA", "007", "-5", ' a,"b"\r\nc ', "ü漢😀\u2028", "[red]x[/red]"]
SAMPLES = [
    Sample(id=b"\x00"),
    Sample(
        id=b"\x01",
        count=-(2**63),
        ratio=0.1 + 0.2,
        flag=False,
        price=Decimal("-0.000000000000000000000000000001"),
        time=NOON + timedelta(microseconds=1),
        big=-(2**255),
        data="0x",
        side=Side.BUY,
        extra={"a": [MOST, None, "é"]},
    ),
    Sample(id=b"\x02", count=2**53 + 1, ratio=float("-inf"), flag=True, extra="text"),
    *(Sample(id=bytes([3, n]), text=text) for n, text in enumerate(TEXTS)),
]


def block(number):
    return Block(number, f"0x{number:04x}", NOON + timedelta(minutes=number))


def fill(store):
    store.migrate()
    ticks = [Tick(pool="007", index=index, liquidity=index * 2) for index in (-60, 0, 60)]
    store.apply_block(
        block(10),
        [
            Balance(holder=ALICE, amount=5),
            Balance(holder=BOB, amount=1, label=""),
            Tick(pool="7", index=0, liquidity=1),
            *ticks,
            Transfer(log_index=0, value=5),
            Transfer(log_index=1, value=1),
        ],
    )
    store.apply_block(
        block(20), [Balance(holder=ALICE, amount=MOST), Transfer(log_index=0, value=MOST)]
    )
    store.apply_block(
        block(30),
        [Delete(Balance, BOB), Balance(holder=CAROL, amount=3, label="carol")],
        cursor=Cursor("sync", "30"),
    )
    store.upsert_rows(SAMPLES)
    for minute in (1, 2, 3):
        store.upsert_time_rows(Price, {"eth": 2000.5 + minute}, NOON + timedelta(minutes=minute))
