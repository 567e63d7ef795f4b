"""Indexes, references and lists as users declare them, with postponed annotations."""

from __future__ import annotations

from datetime import datetime
from enum import Enum, IntEnum
from typing import Annotated

import pytest

from state_store import (
    Address,
    BigInt,
    Block,
    DeclarationError,
    Entity,
    Event,
    Hex,
    Indexed,
    InvalidValueError,
    Json,
    Key,
    Record,
    Ref,
    connect,
    declare,
)


class Side(Enum):
    BUY = "buy"
    SELL = "sell"


class Token(Record):
    address: Key[Address]


class Pair(Entity):
    a: Key[Address]
    b: Key[Address]


class Swap(Event, indexes=[("sender", "_block"), ("token", "amount")]):
    pool: Key[Annotated[Address, Ref("pool")]]
    side: Key[Side]
    token: Annotated[Address, Ref(Token)]
    sender: Address
    amount: BigInt
    fee_token: Annotated[Address, Ref(Token)] | None = None
    tip_token: Annotated[Hex | None, Ref("token")] = None
    route: Annotated[list[Address], Ref(Token)] | None = None
    hops: list[Annotated[Address, Ref(Token)] | None] | None = None
    sides: list[Side | None] | None = None
    times: list[datetime] | None = None


def indexes(table):
    return {"+".join(it) for it in table.__declaration__.all_indexes}


def test_a_reference_names_its_table_and_is_indexed_unless_it_is_a_list():
    declaration = Swap.__declaration__
    refs = {it.name: it.ref for it in declaration.id + declaration.fields if it.ref}
    to_tokens = ["token", "fee_token", "tip_token", "route", "hops"]
    assert refs == {"pool": "pool", **dict.fromkeys(to_tokens, "token")}
    assert indexes(Swap) == {"pool", "token", "fee_token", "tip_token", "sender", "token+amount"}


def test_a_handle_without_declarations_gets_the_same_ones_back(path):
    with connect(path, [Token, Swap]) as store:
        store.migrate()
    with connect(path) as store:
        revived, declared = store.entities["swap"].__declaration__, Swap.__declaration__
    assert (revived.id, revived.fields) == (declared.id, declared.fields)
    assert revived.indexes == declared.indexes


def test_indexes_come_from_every_parent_but_not_from_a_field_that_is_declared_again():
    class Owned(Entity, indexes=[("owner", "_block")]):
        id: Key[int]
        owner: str
        note: Indexed[str]

    class Priced(Entity, indexes=["price"]):
        id: Key[int]
        price: BigInt

    class Item(Owned, Priced, indexes=(it for it in [("owner", "price")])):
        note: Json

    class Rare(Item):
        pass

    assert indexes(Item) == indexes(Rare) == {"owner+_block", "price", "owner+price"}
    assert indexes(Owned) == {"note", "owner+_block"}


def test_a_table_refers_to_itself_by_name():
    class Node(Entity):
        id: Key[int]
        parent: Annotated[int, Ref("node")] | None = None

    assert indexes(Node) == {"parent"}
    with pytest.raises(DeclarationError, match=r"'Tree' is not defined.*give Ref a table's name"):

        class Tree(Entity):
            id: Key[int]
            parent: Annotated[int, Ref(Tree)]


@pytest.mark.parametrize(
    ("hint", "cause"),
    [
        (list, "cannot be"),
        (list[Json], "but Json"),
        (list[list[int]], "cannot be"),
        (list[int | str], "cannot be"),
        (list[IntEnum("Level", ["LOW"])], "string enum"),
        (set[int], "cannot be"),
        (Key[list[int]], "cannot be a key"),
        (Indexed[list[int]], "no order"),
        (Annotated[float, Ref("token")], "no key is of type float"),
        (Annotated[int, Ref(Token)], r"key of token, which is \(Address\)"),
        (Annotated[list[str], Ref(Token)], "key of token"),
        (Annotated[Address, Ref(Pair)], "one key field"),
        (Annotated[Address, Ref], r"Ref\(Token\)"),
        (Annotated[Address, Ref(Entity)], r"Ref\(Token\)"),
        (Annotated[Address, Ref("a b")], "cannot name"),
        (Annotated[Address, Ref("a"), Ref("b")], "keep one"),
    ],
)
def test_a_bad_field_is_refused_with_its_name_and_the_cause(hint, cause):
    with pytest.raises(DeclarationError, match=cause) as caught:
        declare("t", id=["id"], fields={"id": int, "v": hint})
    assert "t.v" in str(caught.value)


@pytest.mark.parametrize(
    "wrong",
    [
        *({"indexes": it} for it in ("a", 5, {"a": "b"}, [()], ["-a"], [("a", "a")], [{"a", "b"}])),
        *({"indexes": it} for it in ([("a", ["b"])], [tuple("abcdefghi")], ["_time"])),
        {"indexes": [("a", "_block")], "kind": Record},
        *({"id": it} for it in (None, [["a"]], ["a", "a"])),
        {"fields": ["a"]},
        {"fields": {"a": "list["}},
    ],
    ids=str,
)
def test_a_bad_argument_of_declare_is_refused(wrong):
    with pytest.raises(DeclarationError, match="thing"):
        declare("thing", **{"id": ["a"], "fields": dict.fromkeys("abcdefghi", int), **wrong})


@pytest.mark.parametrize(
    ("hint", "cause"),
    [
        (Annotated[int, Ref("token")], "cannot hold a key of token"),
        (Annotated[Address, Ref("Token")], r'use Ref\("token"\)'),
    ],
)
def test_a_reference_by_name_is_checked_once_its_table_is_known(hint, cause):
    table = declare("t", id=["id"], fields={"id": hint})
    with pytest.raises(DeclarationError, match=cause):
        connect("memory://", [Token, table])


@pytest.mark.parametrize(
    ("hint", "value", "cause"),
    [
        (BigInt, -(2**1000), r"from -\(2\*\*1000-1\) to 2\*\*1000-1"),
        (list[Address], ["0x" + "00" * 20, "0x12"], "item 2 is '0x12': expected an address"),
    ],
    ids=["BigInt", "list"],
)
def test_a_refusal_gives_the_range_or_the_item(hint, value, cause):
    table = declare("t", id=["id"], fields={"id": int, "v": hint})
    with connect("memory://", [table]) as store:
        store.migrate()
        with pytest.raises(InvalidValueError, match=cause):
            store.apply_block(Block(1), [table(id=1, v=value)])
