"""The tables and the chain that most cases share."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from state_store import (
    Block,
    BlockState,
    Delete,
    Entity,
    Event,
    Indexed,
    Key,
    Record,
    Series,
    Store,
)

GENESIS_TIME = 1_700_000_000


class Account(Entity):
    name: Key[str]
    amount: int


class Counter(Entity):
    name: Key[str]
    amount: int


class Allowance(Entity):
    owner: Key[str]
    slot: Key[int]
    amount: int


class Holding(Entity, indexes=[("token", "amount")]):
    name: Key[str]
    token: str
    amount: int


class Transfer(Event):
    position: Key[int]
    sender: Indexed[str]
    receiver: Indexed[str]
    amount: int


class Label(Record):
    name: Key[str]
    text: str


class Price(Series):
    id: Key[str]
    value: float


def put(name: str, amount: Any) -> Account:
    return Account(name=name, amount=amount)


def remove(name: str) -> Delete:
    return Delete(Account, name)


def transfer(position: int, sender: str = "a", receiver: str = "b", amount: int = 1) -> Transfer:
    return Transfer(position=position, sender=sender, receiver=receiver, amount=amount)


def hash_of(height: int, branch: int = 0) -> str:
    return f"0xab{branch:06x}{height:056x}"


def time_of(height: int, plus: float = 0) -> datetime:
    return datetime.fromtimestamp(GENESIS_TIME + 12 * height + plus, UTC)


def block(height: int, branch: int = 0) -> Block:
    """Return a block with a hash and a timestamp, twelve seconds a height."""
    return Block(height, hash=hash_of(height, branch), timestamp=GENESIS_TIME + 12 * height)


def count_up(store: Store, heights: Iterable[int]) -> None:
    """Apply the blocks in one batch, each setting account `k` to its height."""
    store.apply_blocks([(block(height), [put("k", height)]) for height in heights])


def credit(state: BlockState, amount: int) -> None:
    """A handler that adds its payload to account `k`."""
    row = state.get(Account, "k")
    state.set(put("k", amount + (row.amount if row else 0)))
