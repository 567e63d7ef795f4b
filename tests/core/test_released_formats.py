"""A store of each released format opens, whole. Never change these files; add one with each release
of a new format.

`N.db` is synthetic. It has every kind of table and value, a revert, a floor, a gap, a stale cursor
and a job. `N.json` is what its release read from it.
"""

import shutil
from pathlib import Path

import pytest

from state_store import Block, connect, to_dict
from state_store.jobs import Jobs
from tests.support.sample_store import (
    TABLES,
    Position,
    address,
    contents,
    exact_json,
    position,
    update,
)

FORMATS = Path(__file__).parents[1] / "formats"


def everything(store):
    found = contents(store)
    found["feed"] = [repr(item) for item in store.subscribe(after=0, timeout=0)]
    found["jobs"] = [[job.id, job.state, job.table] for job in Jobs(store).list()]
    found["history"] = [
        [to_dict(row), lower, upper]
        for row, lower, upper in store.history(store.entities["tally"], 0, last=12)
    ]
    return found


@pytest.fixture(params=sorted(file.stem for file in FORMATS.glob("*.db")))
def version(request, path):
    shutil.copyfile(FORMATS / f"{request.param}.db", path)
    return request.param


@pytest.mark.parametrize("way", ["read-only", "writable", "migrated"])
def test_a_released_store_reads_as_it_did(version, path, way):
    with connect(path, read_only=way == "read-only") as store:
        if way == "migrated":
            store.migrate()
        assert store.verify() == []
        assert everything(store) == exact_json((FORMATS / f"{version}.json").read_text())
    assert (path.read_bytes() == (FORMATS / f"{version}.db").read_bytes()) == (way != "migrated")


def test_a_released_store_takes_its_declarations_a_revert_and_new_blocks(version, path):
    with connect(path, TABLES) as store:
        store.migrate()
        store.revert_to(update(10)[0].hash)
        store.apply_block(Block(11), [position(11, 4)])
        assert store.get_as_of(Position, (address(1), "m\0é4"), 11) == position(11, 4)
        assert store.verify() == []
