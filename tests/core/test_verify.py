"""`verify` finds damage done by hand, and nothing in a sound store, even a busy one."""

import sqlite3
from contextlib import closing

import pytest

from state_store import Block, Entity, Key, connect
from tests.support.sample_store import TABLES, fill

DAMAGE = {
    "overlaps": "UPDATE state__tally SET _upper = _upper + 1 WHERE _lower = 10",
    "and is live": 'DROP INDEX "state__tally$_live"; '
    "UPDATE state__tally SET _upper = NULL WHERE _lower = 10",
    "where nothing is written": "UPDATE state__tally SET _upper = 29 + id WHERE _lower = 30;"
    "DELETE FROM state__tally WHERE _lower = 10",
    "above the tip": "INSERT INTO state__tally VALUES (7, 31, NULL, 0)",
    "recorded above the tip": "INSERT INTO state___blocks (number) VALUES (40)",
    "not covered": "UPDATE state___head SET head = json_set(head, '$.covered.tally[0][1]', 20)",
    "no block record": "DELETE FROM state___blocks WHERE number = 12",
    "tip's block": "UPDATE state___blocks SET hash = NULL WHERE number = 30",
    "below it has": "UPDATE state___blocks SET timestamp = 1 WHERE number = 12",
    "cannot have": "UPDATE state__position SET margin = 5 WHERE margin IS NOT NULL",
    "journal disagree": "DELETE FROM state__tally WHERE id = 1",
    "bundle 1 counts": "UPDATE state___bundles SET writes = writes + 1",
}


@pytest.mark.parametrize("problem", DAMAGE)
def test_damage_is_named(path, problem):
    with connect(path, TABLES) as store:
        fill(store, 30)
        assert store.verify() == []
        with closing(sqlite3.connect(path)) as database:
            database.executescript(DAMAGE[problem])
    with connect(path, read_only=True) as store:
        assert problem in "\n".join(store.verify())


def test_a_store_that_changes_between_pages_is_sound(path):
    class Cell(Entity):
        id: Key[int]

    def blocks(first, last):
        return ((Block(n), [Cell(id=n * k % 7) for k in range(7)]) for n in range(first, last + 1))

    with connect(path, [Cell], retention=1000, finality_depth=1) as store:
        store.migrate()
        store.apply_blocks(blocks(1, 2500))

        def churn(what, rows):
            tip = store.revert_to(store.tip() - 3).tip
            store.apply_blocks(blocks(tip + 1, tip + 10))
            store.write_block(Block(tip - 50), [Cell(id=9)])
            store.prune(300)

        assert store.verify(churn) == []
        assert store.verify() == []
