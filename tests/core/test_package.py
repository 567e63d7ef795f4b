"""The package as a whole: what it imports, and its use inside an event loop."""

import asyncio
import subprocess
import sys

import pytest

from examples.erc20 import ALICE, Balance, on_block, synthetic
from state_store import Block, connect


def test_importing_the_package_loads_no_driver_no_sqlalchemy_and_no_arrow():
    program = "import sys, state_store; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    loaded = {name.partition(".")[0] for name in modules}
    drivers = {"sqlite3", "aiosqlite", "libsql_client", "psycopg", "pymongo"}
    assert loaded & {*drivers, "sqlalchemy", "pyarrow"} == set()
    assert {name for name in loaded if name.startswith("state_store")} == {"state_store"}


@pytest.mark.parametrize("backend", ["memory", "sqlite"])
def test_the_blocking_api_works_inside_a_running_event_loop(backend, path):
    async def notebook_cell():
        with connect(path if backend == "sqlite" else "memory://", [Balance]) as store:
            store.migrate()
            assert store.process(synthetic("first", 1, 5), on_block) == 5
            assert store.apply_blocks([(Block(6), [])]) == 1
            with store.block(Block(7)) as state:
                state.delete(Balance, ALICE)
            assert store.rewind({1: store.get_block(1).hash}.get).tip == 1
            return list(store.scan(Balance))

    assert asyncio.run(notebook_cell()) == [Balance(holder=ALICE, amount=1_000_000)]
