"""Synthetic tables with lists, big integers, refs, indexes and the less usual kinds of key."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import StrEnum
from typing import Annotated

from state_store import (
    Address,
    BigInt,
    Block,
    Entity,
    Event,
    Json,
    Key,
    Record,
    Ref,
    Series,
    connect,
)

NOON = datetime(2024, 1, 5, 12, tzinfo=UTC)
A, B = "0x" + "a1" * 20, "0x" + "b0" * 20
HUGE = 2**1000 - 1
FINE = Decimal("0.100000000000000000000000000001")
HOSTILE = "[bold]\x1b[2J\u202e\n=1,2"


class Side(StrEnum):
    BUY = "buy"
    SELL = "sell"


class Pool(Entity, indexes=["amount", ("side", "amount")]):
    id: Key[int]
    amount: BigInt
    side: Side = Side.BUY
    label: str | None = None
    price: Decimal | None = None
    ratio: float | None = None
    code: bytes | None = None
    owner: Address | None = None
    route: list[Address] | None = None
    extra: Json | None = None


class Swap(Event):
    index: Key[int]
    pool: Annotated[int, Ref(Pool)]


class Slot(Entity):
    open: Key[bool]
    side: Key[Side]
    start: Key[datetime]
    size: Key[BigInt]
    sizes: list[BigInt | None]


class Lists(Record):
    id: Key[bool]
    texts: list[str]
    flags: list[bool]
    times: list[datetime]
    prices: list[Decimal]
    sides: list[Side]
    codes: list[bytes]
    counts: list[int]
    ratios: list[float]


class Depth(Series):
    id: Key[bool]
    value: list[BigInt]


TABLES = [Pool, Swap, Slot, Lists, Depth]
POOLS = [
    Pool(id=1, amount=-HUGE, label="null", price=Decimal("0.1"), route=[], extra={"a": [0.5]}),
    Pool(id=2, amount=HUGE - 1, side=Side.SELL, label=HOSTILE, price=FINE, route=[A, B], owner=A),
    Pool(id=3, amount=HUGE, label="007", ratio=0.1, code=b"\0\xff", route=[B], extra="007"),
    Pool(id=4, amount=0),
]


def block(number):
    return Block(number, f"0x{number:04x}", NOON + timedelta(minutes=number))


def filled(path):
    with connect(path, TABLES, start_block=1) as store:
        store.migrate()
        store.apply_block(block(1), [Pool(id=4, amount=9), Swap(index=0, pool=4)])
        store.apply_block(block(2), [*POOLS, Swap(index=0, pool=2), Swap(index=1, pool=4)])
    return path
