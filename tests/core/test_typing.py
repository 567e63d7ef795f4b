"""What mypy and pyright make of a user's program."""

import json
import os
import re
import subprocess
import sys

import pytest

PROGRAM = """
from collections.abc import AsyncIterator
from dataclasses import field
from typing import Annotated, assert_type

from state_store import (
    Address, AsyncStateStore, AsyncStore, BigInt, Block, BlockState, Entity, Event, Key, Page, Ref,
    StateStore, Store, UInt256, connect, connect_async,
)

class Balance(Entity):
    holder: Key[Address]
    amount: UInt256
    label: str | None = None

class Swap(Event, indexes=[("payer", "_block"), "amount"]):
    buy: Key[bool]
    payer: Annotated[Address, Ref(Balance)]
    amount: BigInt
    route: Annotated[list[Address], Ref("balance")] | None = None
    fees: list[UInt256 | None] = field(default_factory=list)

class Wrong(Balance, indexes=5): ...  # wrong

swap = Swap(buy=True, payer="0x", amount=-1, route=["0x"])
assert_type(swap.amount, int)
assert_type(swap.route, list[str] | None)
assert_type(swap.fees, list[int | None])
Swap(buy=True, payer="0x", amount=1, route=[1])  # wrong

def on_block(state: BlockState, amounts: list[int]) -> None:
    assert_type(state.get(Balance, "0x"), Balance | None)

def blocking() -> StateStore:
    with connect("memory://", [Balance]) as store:
        assert_type(store, Store)
        assert_type(store.get_as_of(Balance, "0x", 1), Balance | None)
        assert_type(store.list_current(Balance), Page[Balance])
        store.process([(Block(1), [1])], on_block)
        store.process([(Block(1), "text")], on_block)  # wrong
        row = assert_type(store.get_current(Balance, "0x"), Balance | None)
        print(row.amount)  # wrong
        if row:
            assert_type(row.amount, int)
            print(row.amuont)  # wrong
            row.amount = 1  # wrong
    return store

async def awaited() -> AsyncStateStore:
    async with connect_async("memory://", [Balance]) as store:
        assert_type(store, AsyncStore)
        assert_type(await store.get_as_of(Balance, "0x", 1), Balance | None)
        assert_type(await store.list_current(Balance), Page[Balance])
        assert_type(await store.get_many(Balance, ["0x"]), list[Balance | None])
        assert_type(await (await store.at()).get(Balance, "0x"), Balance | None)
        assert_type(store.scan(Balance), AsyncIterator[Balance])
        await store.apply_block(1)  # wrong
        if row := assert_type(await store.get_current(Balance, "0x"), Balance | None):
            print(row.amuont)  # wrong
    return store

async def through_the_protocols(store: StateStore, twin: AsyncStateStore) -> StateStore:
    assert_type(store.get_current(Balance, "0x"), Balance | None)
    assert_type(await twin.get_current(Balance, "0x"), Balance | None)
    return twin  # wrong

Balance(holder="0x", amount=1)
Balance(holder="0x", amount=1, lable="")  # wrong
Balance(holder="0x", amount="1")  # wrong
Balance(holder="0x")  # wrong
"""


def run(folder, *command):
    # Left to itself, pyright's launcher goes online to look for a newer release.
    env = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    command = [sys.executable, "-m", *command, "program.py"]
    return subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True).stdout


def mypy(folder):
    output = run(folder, "mypy", "--strict")
    return {int(n): text for n, text in re.findall(r"program\.py:(\d+): error: (.*)", output)}


def pyright(folder):
    report = json.loads(run(folder, "pyright", "--outputjson", "--pythonpath", sys.executable))
    return {d["range"]["start"]["line"] + 1: d["message"] for d in report["generalDiagnostics"]}


@pytest.mark.parametrize("checker", [mypy, pyright])
def test_a_checker_knows_each_rows_type_and_flags_exactly_the_mistakes(checker, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    wrong = {n for n, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")}
    errors = checker(tmp_path)
    assert {n: text for n, text in errors.items() if n not in wrong} == {}
    assert errors.keys() == wrong
